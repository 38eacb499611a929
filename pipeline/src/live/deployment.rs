//! Models on their way to a running pipeline.
//!
//! `flowseer deploy` writes them, in pieces, into the first partition of a role's own input. So whichever worker has
//! that partition gets them, and keeps them in the state for its successors. They take over once all windows that the
//! input before them closes are done, which is the same point however the input is read.

use anyhow::{Context, Result, ensure};
use flowseer_kafka::producer::Outgoing;
use flowseer_kafka::rights::Right;
use flowseer_kafka::state::{CHUNK_BYTES, StateTopic, read_committed};
use flowseer_kafka::worker::{FormerState, Wiring};
use flowseer_kafka::{Cluster, continuity};
use flowseer_operators::tally::Counter;
use flowseer_schemas::contract::Task;
use flowseer_state::models::{ARRIVING, Arriving, Files, IN_FORCE, MESSAGE_KEY, Piece, SCHEDULE, Schedule};
use flowseer_state::{Changes, State};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use tracing::{info, warn};

use super::host::Outbox;
use super::wiring;
use crate::models::MAX_BYTES;

/// No files take the role back to its configured models.
pub fn messages(task: Task, files: &Files) -> Result<Vec<Outgoing>> {
    let whole = flowseer_state::encode(files)?;
    let piece = |offset: usize| {
        let bytes = whole[offset..whole.len().min(offset + CHUNK_BYTES)].to_vec();
        let value =
            flowseer_state::encode(&Piece { offset, is_last: offset + bytes.len() == whole.len(), bytes })?;
        let message = Outgoing::new(wiring::of_task(task).input, Some(MESSAGE_KEY.to_vec()), Some(value));
        Ok(Outgoing { partition: Some(0), ..message })
    };
    (0..whole.len()).step_by(CHUNK_BYTES).map(piece).collect()
}

/// Puts the pieces of deployments together, and counts those that are refused.
pub struct Inbox {
    task: Task,
    arriving: Arriving,
    has_changed: bool,
    uncounted_refusals: u64,
}

impl Inbox {
    pub fn restore(task: Task, state: &State) -> Result<Self> {
        Ok(Self {
            task,
            arriving: flowseer_state::get(state, ARRIVING)?,
            has_changed: false,
            uncounted_refusals: 0,
        })
    }

    /// Returns whether the message was a piece of a deployment.
    pub fn accept(&mut self, message: &BorrowedMessage<'_>) -> bool {
        if message.key() != Some(MESSAGE_KEY) {
            return false;
        }
        self.has_changed = true;
        if let Err(error) = self.add(message.payload().unwrap_or_default()) {
            self.arriving = Arriving::default();
            self.refuse("old", &error);
        }
        true
    }

    fn add(&mut self, payload: &[u8]) -> Result<()> {
        let Piece { offset, is_last, bytes } = flowseer_state::decode(payload)?;
        ensure!(offset == 0 || offset == self.arriving.bytes.len(), "a piece of them is missing");
        ensure!(offset <= MAX_BYTES, "they take more than {MAX_BYTES} bytes");
        self.arriving.bytes.truncate(offset);
        self.arriving.bytes.extend(bytes);
        self.arriving.is_whole = is_last;
        Ok(())
    }

    pub fn is_whole(&self) -> bool {
        self.arriving.is_whole
    }

    fn take(&mut self) -> Option<Result<Files>> {
        self.is_whole().then(|| Ok(flowseer_state::decode(&std::mem::take(&mut self.arriving).bytes)?))
    }

    /// Hands a deployment that is whole to `install`, which changes nothing if it fails.
    pub fn deliver(&mut self, install: impl FnOnce(Files) -> Result<()>) {
        let Some(files) = self.take() else { return };
        self.has_changed = true;
        let source =
            if files.as_ref().is_ok_and(|files| files.0.is_empty()) { "configured" } else { "deployed" };
        match files.and_then(install) {
            Ok(()) => info!("{}: the {source} models take over", self.task.name()),
            Err(error) => self.refuse("old", &error),
        }
    }

    pub fn refuse(&mut self, successors: &str, error: &anyhow::Error) {
        warn!(
            "{}: the deployed models are refused, and the {successors} ones go on: {error:#}",
            self.task.name()
        );
        self.uncounted_refusals += 1;
    }

    /// Asks for a commit if a deployment has been delivered or refused.
    pub fn report(&mut self, outbox: &mut Outbox) {
        outbox.urgent |= self.uncounted_refusals > 0 || (self.has_changed && self.arriving.bytes.is_empty());
        outbox.observed.tally.add(Counter::RefusedModels, std::mem::take(&mut self.uncounted_refusals));
    }

    pub fn save(&mut self, changes: &mut Changes) -> Result<()> {
        if std::mem::take(&mut self.has_changed) {
            changes.put(ARRIVING, &self.arriving)?;
        }
        Ok(())
    }
}

/// The models of the last deployment, whether or not the role has read it yet. No files if none are deployed.
pub fn latest(cluster: &Cluster, task: Task) -> Result<Files> {
    let wiring = wiring::of_task(task);
    let Wiring { name, input, state: state_topic, .. } = wiring;
    let wanted = |entry: &str| entry.starts_with("models/") || continuity::is_entry(entry);
    let state_topic = cluster.config.topic(state_topic);
    let state = match cluster.partitions(&state_topic) {
        Err(KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopicOrPartition)) => State::new(),
        found => {
            found.with_context(|| format!("cannot read {state_topic}"))?;
            StateTopic::load(cluster, name, state_topic, &[0], wanted)?.1
        }
    };
    let mut files = Files::default();
    if FormerState::may_exist(cluster, &wiring, &state, &[0])? {
        let former = FormerState::load(cluster, &wiring, &state, &[0], wanted)?;
        let former_input = input.former_name(&cluster.config.prefix).unwrap_or_default();
        follow(cluster, task, &former.state, &former_input, &mut files)?;
    }
    follow(cluster, task, &state, &cluster.config.topic(input), &mut files)?;
    Ok(files)
}

/// Replaces `files` with those in the state, and then with each deployment that is still unread in `input`.
fn follow(cluster: &Cluster, task: Task, state: &State, input: &str, files: &mut Files) -> Result<()> {
    if state.contains_key(IN_FORCE) {
        *files = flowseer_state::get(state, IN_FORCE)?;
    }
    if state.contains_key(SCHEDULE) {
        let Schedule { current, mut upcoming } = flowseer_state::get(state, SCHEDULE)?;
        *files = upcoming.pop().map_or(current.files, |(_, files)| files);
    }
    let mut inbox = Inbox::restore(task, state)?;
    let mut take_whole =
        |inbox: &mut Inbox| inbox.take().into_iter().flatten().for_each(|whole| *files = whole);
    take_whole(&mut inbox);
    // `train --deployed` is documented to need only the state.
    if cluster.has_topic(input).unwrap_or(false)
        && cluster.rights_on(input)?.is_none_or(|rights| rights.contains(&Right::Read))
    {
        let unread = continuity::stored_offset(state, input, 0)?.map_or(Offset::Beginning, Offset::Offset);
        read_committed(cluster, task.name(), input, [(0, unread)], |message| {
            if message.key() == Some(MESSAGE_KEY) && inbox.add(message.payload().unwrap_or_default()).is_ok()
            {
                take_whole(&mut inbox);
            }
            Ok(())
        })?;
    }
    Ok(())
}
