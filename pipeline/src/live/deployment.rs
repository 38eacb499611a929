//! Models that are rolled out while the pipeline runs.
//!
//! `flowseer deploy` writes them, in pieces, into a lane's own input. So whichever worker has the lane gets them,
//! and keeps them in the state for its successors. They take over once all windows that the input before them
//! closes are done, which is the same point however the input is read.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use flowseer_operators::tally::Counter;
use flowseer_schemas::contract::Task;
use flowseer_schemas::stored::{self, CHUNK_BYTES, Changes, State};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use crate::kafka::failure::StartOver;
use crate::kafka::producer::Outgoing;
use crate::kafka::rights::Right;
use crate::kafka::state::{StateTopic, read_committed};
use crate::kafka::worker::{Outbox, Wiring};
use crate::kafka::{Cluster, continuity};
use crate::models::{Files, MAX_BYTES, Models};

const MESSAGE_KEY: &[u8] = b"models";
const IN_FORCE: &str = "models/in-force";
const ARRIVING: &str = "models/arriving";

#[derive(Serialize, Deserialize)]
struct Piece {
    offset: usize,
    is_last: bool,
    bytes: Vec<u8>,
}

pub fn lane(task: Task) -> Wiring {
    match task {
        Task::Devices => super::devices::WIRING,
        Task::Rates => super::rates::WIRING,
    }
}

/// No files take the lane back to its configured models.
pub fn messages(task: Task, files: &Files) -> Result<Vec<Outgoing>> {
    let whole = stored::encode(files)?;
    let piece = |offset: usize| {
        let bytes = whole[offset..whole.len().min(offset + CHUNK_BYTES)].to_vec();
        let value = stored::encode(&Piece { offset, is_last: offset + bytes.len() == whole.len(), bytes })?;
        Ok(Outgoing::new(lane(task).input, Some(MESSAGE_KEY.to_vec()), Some(value)))
    };
    (0..whole.len()).step_by(CHUNK_BYTES).map(piece).collect()
}

/// The models of the last deployment, whether or not the lane has read it yet. No files if none are deployed.
pub fn latest(cluster: &Cluster, task: Task) -> Result<Files> {
    let Wiring { name, input, state, .. } = lane(task);
    let [input, state] = [input, state].map(|topic| cluster.config.topic(topic));
    let exists = |topic| match cluster.partitions(topic) {
        Err(KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopicOrPartition)) => Ok(false),
        found => found.map(|_| true).with_context(|| format!("cannot read {topic}")),
    };
    let wanted = |entry: &str| entry == IN_FORCE || entry == ARRIVING || continuity::is_entry(entry);
    let stored =
        exists(&state)?.then(|| StateTopic::load(cluster, name, state.clone(), wanted)).transpose()?;
    let stored = stored.map(|(_, stored)| stored).unwrap_or_default();
    let mut files = stored::get(&stored, IN_FORCE)?;
    let mut arriving: Arriving = stored::get(&stored, ARRIVING)?;
    let mut take_whole = |arriving: &mut Arriving| {
        if let Some(Ok(whole)) = arriving.is_whole.then(|| stored::decode(&std::mem::take(arriving).bytes)) {
            files = whole;
        }
    };
    take_whole(&mut arriving);
    // `train --deployed` is documented to need only the state.
    if exists(&input).unwrap_or(false)
        && cluster.rights_on(&input)?.is_none_or(|rights| rights.contains(&Right::Read))
    {
        let unread = continuity::stored_offset(&stored, &input, 0)?.map_or(Offset::Beginning, Offset::Offset);
        read_committed(cluster, name, &input, unread, |message| {
            if message.key() == Some(MESSAGE_KEY)
                && arriving.add(message.payload().unwrap_or_default()).is_ok()
            {
                take_whole(&mut arriving);
            }
            Ok(())
        })?;
    }
    Ok(files)
}

#[derive(Default, Serialize, Deserialize)]
struct Arriving {
    bytes: Vec<u8>,
    is_whole: bool,
}

impl Arriving {
    fn add(&mut self, payload: &[u8]) -> Result<()> {
        let Piece { offset, is_last, bytes } = stored::decode(payload)?;
        ensure!(offset == 0 || offset == self.bytes.len(), "a piece of them is missing");
        ensure!(offset <= MAX_BYTES, "they take more than {MAX_BYTES} bytes");
        self.bytes.truncate(offset);
        self.bytes.extend(bytes);
        self.is_whole = is_last;
        Ok(())
    }
}

/// Loads the files and puts them to work, or else changes nothing.
type Install<'a> = &'a mut dyn FnMut(&Models, &Files) -> Result<()>;

pub struct Deployment {
    task: Task,
    models: Arc<Models>,
    configured: Files,
    in_force: Files,
    arriving: Arriving,
    in_force_changed: bool,
    arriving_changed: bool,
    uncounted_refusals: u64,
    /// It passed its trial, and failed on real input.
    condemned: Option<Files>,
}

impl Deployment {
    pub fn new(task: Task, models: Arc<Models>) -> Result<Self> {
        let configured = models.read(None, task)?;
        Ok(Self {
            task,
            models,
            configured,
            in_force: Files::default(),
            arriving: Arriving::default(),
            in_force_changed: false,
            arriving_changed: false,
            uncounted_refusals: 0,
            condemned: None,
        })
    }

    pub fn configured(&self) -> &Files {
        &self.configured
    }

    fn switch(&mut self, files: Files, install: Install<'_>) -> Result<()> {
        ensure!(self.condemned.as_ref() != Some(&files), "they have failed on real input");
        if files != self.in_force {
            install(&self.models, if files.0.is_empty() { &self.configured } else { &files })?;
            self.in_force = files;
        }
        Ok(())
    }

    fn refuse(&mut self, successors: &str, error: &anyhow::Error) {
        warn!(
            "{}: the deployed models are refused, and the {successors} ones go on: {error:#}",
            self.task.name()
        );
        self.uncounted_refusals += 1;
    }

    pub fn restore(&mut self, state: &State, install: Install<'_>) -> Result<()> {
        let stored = stored::get(state, IN_FORCE)?;
        (self.arriving, self.arriving_changed) = (stored::get(state, ARRIVING)?, false);
        // Models that only fail to load stay stored, since the cause may be this worker's settings or its GPU.
        (self.in_force_changed, self.uncounted_refusals) = (self.condemned.as_ref() == Some(&stored), 0);
        if let Err(error) = self.switch(stored, install) {
            self.refuse("configured", &error);
            self.switch(Files::default(), install)?;
        }
        Ok(())
    }

    /// Returns whether the message was a piece of a deployment.
    pub fn accept(&mut self, message: &BorrowedMessage<'_>) -> bool {
        if message.key() != Some(MESSAGE_KEY) {
            return false;
        }
        self.arriving_changed = true;
        if let Err(error) = self.arriving.add(message.payload().unwrap_or_default()) {
            self.arriving = Arriving::default();
            self.refuse("old", &error);
        }
        true
    }

    pub fn is_waiting(&self) -> bool {
        self.arriving.is_whole
    }

    /// To be called whenever the lane has no window left to close.
    pub fn take_over(&mut self, outbox: &mut Outbox, install: Install<'_>) {
        if self.is_waiting() {
            let files = stored::decode(&std::mem::take(&mut self.arriving).bytes);
            (self.arriving_changed, outbox.urgent) = (true, true);
            match files.map_err(anyhow::Error::from).and_then(|files| self.switch(files, install)) {
                Ok(()) => {
                    let source = if self.in_force.0.is_empty() { "configured" } else { "deployed" };
                    info!("{}: the {source} models take over", self.task.name());
                    self.in_force_changed = true;
                }
                Err(error) => self.refuse("old", &error),
            }
        }
        if self.uncounted_refusals > 0 {
            outbox.observed.tally.add(Counter::RefusedModels, std::mem::take(&mut self.uncounted_refusals));
            outbox.urgent = true;
        }
    }

    /// A deployed model that fails at work is dropped, and the lane starts over without it.
    pub fn blame(&mut self, error: flowseer_operators::Error) -> anyhow::Error {
        if matches!(error, flowseer_operators::Error::Model { .. }) && !self.in_force.0.is_empty() {
            self.condemned = Some(self.in_force.clone());
            return anyhow::Error::from(error).context(StartOver);
        }
        error.into()
    }

    pub fn save(&mut self, changes: &mut Changes) -> Result<()> {
        if std::mem::take(&mut self.in_force_changed) {
            changes.put(IN_FORCE, &self.in_force)?;
        }
        if std::mem::take(&mut self.arriving_changed) {
            changes.put(ARRIVING, &self.arriving)?;
        }
        Ok(())
    }
}
