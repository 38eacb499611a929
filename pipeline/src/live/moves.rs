//! Exporters that move to another partition, because partitions were added to the flows topic.
//!
//! Their templates and running totals stay behind in the old partition's state. So for a day after such a change, a
//! partition holds back the first message of an exporter that is new to it. Once all other partitions have committed
//! what they received before that message, it takes over what they know of the exporter, and goes on.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::Result;
use flowseer_decoding::datagram::{Datagram, Delivery, needs_templates};
use flowseer_decoding::message::Format;
use flowseer_decoding::{Counts, Flow};
use flowseer_kafka::state::StateTopic;
use flowseer_kafka::worker::Input;
use flowseer_operators::aggregate::{Aggregator, Message, OtherPartition};
use flowseer_schemas::topics::Topic;
use flowseer_schemas::{Address, Hour, Millis, Second};
use flowseer_state::aggregate::Partitioning;
use flowseer_state::{Changes, State};

use super::alignment::Progress;
use super::wiring::AGGREGATE;
use crate::clock;

/// Templates and running totals are kept for about as long.
const MOVES_MILLIS: i64 = 25 * Hour::MILLIS;
/// An exporter that a partition has not heard for this long may have been elsewhere.
const ABSENCE_MILLIS: i64 = 300_000;
/// A writer needs longer than this to learn of a new partition and have a message read from it.
const MAX_COUNT_AGE: Duration = Duration::from_millis(50);
const SNAPSHOT_LIFE: Duration = Duration::from_secs(30);
/// For each partition. Beyond it, those that are absent are forgotten, and further ones are not followed.
const MAX_EXPORTERS: usize = 100_000;

enum Content {
    Datagram(Address, Vec<u8>, Delivery),
    Flows(Vec<Flow>, Format),
}

pub struct Held {
    pub offset: i64,
    received: Millis,
    /// The other partitions have to get this far.
    pub due: Millis,
    exporters: Vec<Address>,
    content: Content,
}

impl Held {
    pub fn message(&self) -> Message<'_> {
        match &self.content {
            Content::Datagram(exporter, payload, delivery) => Message::Datagram(Datagram {
                exporter: *exporter,
                received: self.received,
                payload,
                delivery: *delivery,
            }),
            Content::Flows(flows, format) => Message::Flows(flows, *format),
        }
    }
}

#[derive(Default)]
struct Partition {
    /// None until it is known how many partitions the pipeline began with.
    partitioning: Option<Partitioning>,
    is_saved: bool,
    heard: HashMap<Address, Millis>,
    held: Option<Held>,
}

impl Partition {
    /// Notes the exporter, and returns whether it is new or has been absent.
    fn hear(&mut self, exporter: Address, received: Millis) -> bool {
        if let Some(heard) = self.heard.get_mut(&exporter) {
            return received - std::mem::replace(heard, received.max(*heard)) > ABSENCE_MILLIS;
        }
        if self.heard.len() == MAX_EXPORTERS {
            return false;
        }
        self.heard.insert(exporter, received);
        true
    }
}

/// The stored state of all partitions, which one worker's partitions share while exporters move.
struct Snapshot {
    loaded: Instant,
    /// Each with the receive time before which it has all its messages.
    partitions: BTreeMap<u32, (Millis, OtherPartition)>,
}

impl Snapshot {
    /// Returns false, and does nothing, unless it has all that the other partitions received before `received`.
    fn hand_over(
        &mut self,
        to: u32,
        exporters: &[Address],
        received: Millis,
        aggregator: &mut Aggregator,
    ) -> Result<bool> {
        if self
            .partitions
            .iter()
            .any(|(&number, (complete_until, _))| number != to && *complete_until < received)
        {
            return Ok(false);
        }
        for (_, (_, other)) in self.partitions.iter_mut().filter(|(number, _)| **number != to) {
            exporters.iter().try_for_each(|&exporter| aggregator.inherit(to, exporter, other))?;
        }
        Ok(true)
    }
}

pub struct Moves {
    input: Topic,
    partitions: BTreeMap<u32, Partition>,
    snapshot: Option<Snapshot>,
}

fn key(partition: u32) -> String {
    format!("{partition}/partitioning")
}

fn load(input: &Input<'_>, slots: &[u32], wanted: impl Fn(&str) -> bool) -> Result<State> {
    let topic = input.cluster.config.topic(AGGREGATE.state);
    Ok(StateTopic::load(input.cluster, AGGREGATE.name, topic, slots, wanted)?.1)
}

impl Moves {
    pub fn restore(input: Topic, state: &State, owned: &[u32], aggregator: &Aggregator) -> Result<Self> {
        let mut partitions = BTreeMap::new();
        for &number in owned {
            let partitioning =
                state.get(&key(number)).map(|bytes| flowseer_state::decode(bytes)).transpose()?;
            let mut partition = Partition { partitioning, is_saved: true, ..Partition::default() };
            aggregator.last_heard(number).for_each(|(exporter, heard)| _ = partition.hear(exporter, heard));
            partitions.insert(number, partition);
        }
        Ok(Self { input, partitions, snapshot: None })
    }

    /// Partitions without state learn from the first one whether they were there from the start.
    pub fn begin(&mut self, input: &mut Input<'_>) -> Result<()> {
        if self.partitions.values().all(|partition| partition.partitioning.is_some()) {
            return Ok(());
        }
        let of_first = match self.partitions.get(&0) {
            Some(first) => first.partitioning,
            None => load(input, &[0], |entry| entry == key(0))?
                .values()
                .next()
                .map(|bytes| flowseer_state::decode(bytes))
                .transpose()?,
        };
        let first = of_first
            .map_or(input.partition_count(self.input)?, |partitioning: Partitioning| partitioning.first);
        for partition in self.partitions.values_mut().filter(|partition| partition.partitioning.is_none()) {
            partition.partitioning = Some(Partitioning { first, last: first, moves_until: None });
            partition.is_saved = false;
        }
        Ok(())
    }

    /// Returns false if the message is held back. The partition then has to be paused until [`Self::release`].
    pub fn admit(
        &mut self,
        (number, offset): (u32, i64),
        message: Message<'_>,
        input: &mut Input<'_>,
        aggregator: &mut Aggregator,
    ) -> Result<bool> {
        let Some(partition) = self.partitions.get_mut(&number) else { return Ok(true) };
        let mut newcomers = Vec::new();
        let mut hear = |exporter, received| {
            newcomers.extend(partition.hear(exporter, received).then_some((exporter, received)))
        };
        match message {
            Message::Datagram(datagram) if needs_templates(datagram.payload) => {
                hear(datagram.exporter, datagram.received)
            }
            Message::Flows(flows, _) => {
                flows
                    .iter()
                    .filter(|flow| flow.counts != Counts::Delta)
                    .for_each(|flow| hear(flow.exporter, flow.received));
            }
            _ => {}
        }
        let Some(received) = newcomers.iter().map(|&(_, received)| received).max() else { return Ok(true) };
        // A collector whose clock is ahead must not make the partition wait for that time.
        let due = received.min(clock::now());
        let exporters = Vec::from_iter(newcomers.into_iter().map(|(exporter, _)| exporter));

        let count = input.recent_partition_count(self.input, MAX_COUNT_AGE)?;
        let partitioning = partition.partitioning.get_or_insert_default();
        if std::mem::replace(&mut partitioning.last, count) != count {
            partitioning.moves_until = Some(clock::now() + MOVES_MILLIS);
            partition.is_saved = false;
            self.snapshot = None;
        }
        if Some(due) >= partitioning.moves_until {
            return Ok(true);
        }
        if self
            .snapshot
            .as_mut()
            .map_or(Ok(false), |snapshot| snapshot.hand_over(number, &exporters, due, aggregator))?
        {
            return Ok(true);
        }
        let content = match message {
            Message::Datagram(datagram) => {
                Content::Datagram(datagram.exporter, datagram.payload.to_vec(), datagram.delivery)
            }
            Message::Flows(flows, format) => Content::Flows(flows.to_vec(), format),
            Message::Heartbeat(_) => return Ok(true),
        };
        partition.held = Some(Held { offset, received, due, exporters, content });
        Ok(false)
    }

    pub fn held(&self, partition: u32) -> Option<&Held> {
        self.partitions.get(&partition)?.held.as_ref()
    }

    /// Hands back the partition's held message, once its exporters have what they left behind.
    pub fn release(
        &mut self,
        number: u32,
        input: &mut Input<'_>,
        aggregator: &mut Aggregator,
    ) -> Result<Option<Held>> {
        let Some(partition) = self.partitions.get_mut(&number) else { return Ok(None) };
        let now = aggregator.watermark(number).map(Second::start);
        self.snapshot.take_if(|snapshot| snapshot.loaded.elapsed() > SNAPSHOT_LIFE);
        if partition.heard.len() == MAX_EXPORTERS {
            partition.heard.retain(|_, &mut heard| Some(heard + ABSENCE_MILLIS) > now);
        }
        let Some(Held { due, exporters, .. }) = &partition.held else { return Ok(None) };
        if self
            .snapshot
            .as_mut()
            .map_or(Ok(false), |snapshot| snapshot.hand_over(number, exporters, *due, aggregator))?
        {
            return Ok(partition.held.take());
        }
        let all = Vec::from_iter(0..input.partition_count(self.input)?);
        let Some(notes) = input.notes(all.iter().copied()) else { return Ok(None) };
        let until = BTreeMap::from_iter(
            notes.into_iter().map(|(other, note)| (other, committed_until(input, other, &note, *due))),
        );
        if until.iter().any(|(&other, until)| other != number && until < due) {
            return Ok(None);
        }
        self.snapshot = None;
        let state = load(input, &all, |_| true)?;
        let restore = |(other, until)| anyhow::Ok((other, (until, OtherPartition::restore(&state, other)?)));
        let snapshot = Snapshot {
            loaded: Instant::now(),
            partitions: until.into_iter().map(restore).collect::<Result<_>>()?,
        };
        self.snapshot.insert(snapshot).hand_over(number, exporters, *due, aggregator)?;
        Ok(partition.held.take())
    }

    pub fn save(&mut self, changes: &mut Changes) -> Result<()> {
        for (&number, partition) in &mut self.partitions {
            if let Some(partitioning) = partition.partitioning.filter(|_| !partition.is_saved) {
                changes.put(key(number), &partitioning)?;
                partition.is_saved = true;
            }
        }
        Ok(())
    }
}

/// The receive time before which a partition has committed all its messages, by its note.
fn committed_until(input: &Input<'_>, partition: u32, note: &str, due: Millis) -> Millis {
    match Progress::from_note(note) {
        Progress::At(watermark) => watermark.start() - 1,
        // Of two partitions that wait for each other, the one with the earlier message goes first.
        Progress::Held(own) => own,
        // It may yet get messages of any later time, as when a recording is being produced.
        Progress::Idle { end } if input.end_offset(partition) == Some(end) => due,
        Progress::Idle { .. } | Progress::Unknown => Millis::ALL.start,
    }
}
