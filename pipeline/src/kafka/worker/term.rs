//! A worker's time with one set of partitions: from fencing its predecessors to the next rebalance.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use flowseer_schemas::Millis;
use flowseer_schemas::messages::Counters;
use flowseer_schemas::stored::{self, Changes};
use flowseer_schemas::topics::Topic;
use rdkafka::consumer::{Consumer, ConsumerGroupMetadata};
use rdkafka::error::KafkaResult;
use rdkafka::producer::Producer;
use rdkafka::{Message, Offset, TopicPartitionList};
use tracing::{info, warn};

use super::member::Member;
use super::{CHECK_INTERVAL, Input, Outbox, Role, Wiring, Work, Worker};
use crate::clock;
use crate::kafka::continuity::offset_key;
use crate::kafka::failure::{Failure, UnknownOutcome};
use crate::kafka::incoming::written;
use crate::kafka::producer::{Mode, Outgoing, Record, Sender};
use crate::kafka::rights::Right;
use crate::kafka::state::StateTopic;
use crate::kafka::{Cluster, REQUEST_TIMEOUT, timed_out};
use crate::service::metrics::METRICS;

/// Input that has led to no output yet is committed at the first of these, which bounds what a restart reads again.
/// While that would be less than the state to be written, it waits up to the second.
const CHECKPOINT_INTERVALS: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(300)];
const LANE_READ_LIMIT: Duration = Duration::from_millis(100);
const MAX_READ_BYTES: usize = 128 << 20;
/// Messages that were written this long ago are a backlog, of which a transaction takes up to a second's reading.
const BACKLOG_MILLIS: i64 = 3_000;
const BACKLOG_READ_LIMIT: Duration = Duration::from_secs(1);
/// Between two looks at the clock, which costs as much as a small message.
const BURST_MESSAGES: usize = 32;
const OFFSETS_TIMEOUT: Duration = Duration::from_secs(10);
const FENCED_AT_ONCE: usize = 16;

pub struct Term<'a> {
    worker: &'a Worker<'a>,
    wiring: Wiring,
    member: &'a Member,
    /// Offsets are committed under this generation, so the broker refuses them once the group has moved on.
    group: Arc<ConsumerGroupMetadata>,
    disturbances: u64,
    sender: Arc<Sender>,
    store: StateTopic,
    input: Input<'a>,
    outbox: Outbox,
    /// Under the lowest of its partitions, which no other worker has.
    counters: Counters,
    first_changes: Changes,
    unsaved_bytes: usize,
    last_commit: (Instant, usize),
}

/// A producer has the id of its worker's lowest partition. Starting one under each id ends whatever transaction a
/// predecessor has left open, and any later one. Returns the first.
fn fence(cluster: &Cluster, wiring: &Wiring, owned: &[u32]) -> Result<Sender> {
    let start = |partition: &u32| -> KafkaResult<Sender> {
        let id = format!("{}.{}.{partition}", cluster.config.prefix, wiring.name);
        let sender = Sender::new(cluster, Mode::Transactional { id: &id, is_lane: !wiring.shares_input })?;
        sender.producer.init_transactions(REQUEST_TIMEOUT).map(|()| sender)
    };
    let mut first = None;
    for partitions in owned[..if wiring.shares_input { owned.len() } else { 1 }].chunks(FENCED_AT_ONCE) {
        let started = std::thread::scope(|scope| {
            let threads: Vec<_> =
                partitions.iter().map(|partition| scope.spawn(move || start(partition))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|_| Err(timed_out())))
                .collect::<KafkaResult<Vec<_>>>()
        });
        let started =
            started.with_context(|| format!("cannot start transactions{}", cluster.coordinator_hint()))?;
        first = first.or(started.into_iter().next());
    }
    first.context("no partition is owned")
}

impl<'a> Term<'a> {
    /// Works on `owned`, which is in order, until the next rebalance or shutdown.
    pub fn serve(
        worker: &'a Worker<'a>,
        member: &'a Member,
        role: &mut dyn Role,
        owned: &[u32],
    ) -> Result<()> {
        let rebalances = member.rebalances();
        loop {
            let group = member.group_metadata().ok_or_else(timed_out)?;
            // A client that was thrown out just now has no generation, and the broker would not check its commits.
            // It has a rebalance waiting, though.
            member.assign(&TopicPartitionList::new())?;
            (0..8).try_for_each(|_| member.poll(Duration::ZERO).map(drop))?;
            if member.rebalances() != rebalances || worker.service.shutdown.requested() {
                return Ok(());
            }
            let mut term = Self::begin(worker, member, group, role, owned)?;
            term.run(role).inspect_err(|error| {
                if Failure::of(error) == Failure::Abortable {
                    // If this fails too, the next producer's start does it.
                    let _ = term.sender.producer.abort_transaction(CHECK_INTERVAL);
                }
            })?;
            if member.rebalances() != rebalances {
                return Ok(());
            }
        }
    }

    fn begin(
        worker: &'a Worker<'a>,
        member: &'a Member,
        group: ConsumerGroupMetadata,
        role: &mut dyn Role,
        owned: &[u32],
    ) -> Result<Self> {
        let (wiring, config, started) = (role.wiring(), &worker.cluster.config, Instant::now());
        let (sender, state_topic) = (fence(worker.cluster, &wiring, owned)?, config.topic(wiring.state));
        let (store, state) = StateTopic::load(worker.cluster, wiring.name, state_topic.clone(), |_| true)?;
        let (mut input, mut outbox) = (Input::new(member, config, wiring.input), Outbox::default());
        let mut first_changes =
            worker.settings.reconcile(&state, owned).map_err(|error| anyhow!("{state_topic} {error}"))?;
        input.identify((&store, &state), owned, &mut first_changes)?;
        role.restore(&state, owned, input.partition_count(wiring.input)?)
            .with_context(|| format!("cannot carry on from {state_topic}"))?;
        input.seek(&state, owned, role, &mut outbox)?;
        let counters = Counters {
            role: wiring.name.to_owned(),
            slot: owned[0],
            counters: stored::get(&state, &format!("{}/counters", owned[0]))?,
        };

        METRICS.load_seconds.with_label_values(&[wiring.name]).set(started.elapsed().as_secs_f64());
        worker.service.health.report(wiring.name, true);
        info!(
            "{}: working on partitions {owned:?} of {}, after {:.1?}",
            wiring.name,
            input.topic,
            started.elapsed()
        );
        let (disturbances, last_commit) = (member.disturbances(), (Instant::now(), 0));
        Ok(Self {
            worker,
            wiring,
            member,
            group: Arc::new(group),
            disturbances,
            sender: Arc::new(sender),
            store,
            input,
            outbox,
            counters,
            first_changes,
            unsaved_bytes: 0,
            last_commit,
        })
    }

    fn run(&mut self, role: &mut dyn Role) -> Result<()> {
        let (service, mut work, mut checked) = (self.worker.service, Work::More, Instant::now());
        loop {
            let stopping = service.shutdown.requested();
            if work == Work::Done && !stopping {
                self.read(role)?;
            }
            if self.member.disturbances() != self.disturbances {
                return Ok(());
            }
            work = role.work(&mut self.input, &mut self.outbox)?;
            let (committed_at, state_bytes) = self.last_commit;
            let due =
                committed_at.elapsed() > CHECKPOINT_INTERVALS[usize::from(self.unsaved_bytes < state_bytes)];
            if self.outbox.count() > 0 || self.outbox.urgent || (self.unsaved_bytes > 0 && (stopping || due))
            {
                self.commit(role)?;
            }
            if stopping {
                return Ok(());
            }
            if checked.elapsed() > CHECK_INTERVAL {
                service.health.report(self.wiring.name, self.input.measure_lag(self.wiring.name));
                checked = Instant::now();
            }
        }
    }

    fn read(&mut self, role: &mut dyn Role) -> Result<()> {
        let (lingers, started, before) = (self.wiring.lingers, Instant::now(), self.unsaved_bytes);
        let mut limit = if lingers { self.worker.cluster.config.commit_interval } else { LANE_READ_LIMIT };
        while let Some(left) = limit.checked_sub(started.elapsed()) {
            let hurry = !lingers && self.unsaved_bytes > before;
            let last =
                self.read_burst(role, if hurry { Duration::ZERO } else { left.min(LANE_READ_LIMIT) })?;
            if self.member.disturbances() != self.disturbances
                || self.unsaved_bytes - before >= MAX_READ_BYTES
                || role.is_at_barrier()
                || (last.is_none() && (hurry || self.worker.service.shutdown.requested()))
            {
                break;
            }
            // Nobody waits for a backlog's next tenth of a second, and a larger batch has fewer sums for its flows.
            if started.elapsed() >= limit
                && last.is_some_and(|last| clock::now() - last > BACKLOG_MILLIS)
                && role.has_room()
            {
                limit = BACKLOG_READ_LIMIT.min(limit + LANE_READ_LIMIT);
            }
        }
        Ok(())
    }

    /// Waits for one message, and takes those that are at hand behind it. Returns when the last was written.
    fn read_burst(&mut self, role: &mut dyn Role, mut patience: Duration) -> Result<Option<Millis>> {
        let mut last = None;
        for _ in 0..BURST_MESSAGES {
            let message = self.member.poll(std::mem::take(&mut patience))?;
            let Some(message) = message.filter(|_| self.member.disturbances() == self.disturbances) else {
                break;
            };
            role.accept(&message, &mut self.outbox)?;
            self.input.offsets.insert(message.partition(), message.offset() + 1);
            self.unsaved_bytes += 1 + message.payload_len();
            last = Some(written(&message));
            if role.is_at_barrier() {
                break;
            }
        }
        Ok(last)
    }

    fn commit(&mut self, role: &mut dyn Role) -> Result<()> {
        self.input.confirm_identity()?;
        let timer = METRICS.commit_seconds.with_label_values(&[self.wiring.name]).start_timer();
        let (mut changes, mut offsets) = (std::mem::take(&mut self.first_changes), TopicPartitionList::new());
        role.save(&mut changes)?;
        self.save_counters(&mut changes)?;
        for (&partition, &read) in &self.input.offsets {
            let offset = role.first_unfinished(partition as u32).unwrap_or(read);
            // A group's offsets expire while it is stopped, so the state keeps its own.
            changes.put(offset_key(partition), &(&self.input.topic, offset))?;
            let mut entry = offsets.add_partition(&self.input.topic, partition);
            entry.set_offset(Offset::Offset(offset))?;
            entry.set_metadata(role.note(partition as u32));
        }
        let state_bytes = changes.0.iter().filter_map(|(_, value)| value.as_ref()).map(Vec::len).sum();

        self.drop_letters_without_a_topic()?;
        let (sender, outbox, mut names) = (&self.sender, std::mem::take(&mut self.outbox), BTreeMap::new());
        sender.producer.begin_transaction()?;
        for (topic, write) in outbox.series {
            let topic = self.worker.cluster.config.topic(topic);
            write(&mut |key, payload| Ok(sender.send(Record { key, payload, ..Record::to(&topic) })?))?;
        }
        for message in outbox.messages {
            let topic =
                names.entry(message.topic).or_insert_with(|| self.worker.cluster.config.topic(message.topic));
            sender.send_to(topic, message)?;
        }
        self.store.write(sender, changes)?;
        // The state is in the log before the group vouches for us, so a successor waits for our outcome.
        sender.drain()?;
        self.send_offsets(offsets)?;
        sender.producer.commit_transaction(REQUEST_TIMEOUT).map_err(|error| {
            match Failure::of_kafka(&error) {
                Failure::Retriable => anyhow::Error::from(error).context(UnknownOutcome),
                _ => error.into(),
            }
        })?;
        timer.observe_duration();
        self.worker.service.record(&outbox.observed);
        (self.unsaved_bytes, self.last_commit) = (0, (Instant::now(), state_bytes));
        Ok(())
    }

    /// A lane rarely sets a message aside, and does not insist on the right to. The message stays in its input.
    fn drop_letters_without_a_topic(&mut self) -> Result<()> {
        let is_letter = |message: &Outgoing| message.topic == Topic::DeadLetters;
        if self.wiring.outputs.contains(&Topic::DeadLetters) || !self.outbox.messages.iter().any(is_letter) {
            return Ok(());
        }
        let topic = self.worker.cluster.config.topic(Topic::DeadLetters);
        if !self.worker.cluster.rights_on(&topic)?.is_some_and(|rights| rights.contains(&Right::Write)) {
            warn!(
                "{}: cannot write to {topic}, so what is set aside stays in {} only",
                self.wiring.name, self.input.topic
            );
            self.outbox.messages.retain(|message| !is_letter(message));
        }
        Ok(())
    }

    /// librdkafka ignores the time-out while it looks for the group's coordinator, and after a broker's restart it can
    /// look for ever. Such a call is left behind with its producer, which the next term fences. They end
    /// when a broker next comes or goes.
    fn send_offsets(&self, offsets: TopicPartitionList) -> Result<()> {
        let (sender, group, (reply, outcome)) = (self.sender.clone(), self.group.clone(), mpsc::channel());
        std::thread::spawn(move || {
            reply.send(sender.producer.send_offsets_to_transaction(&offsets, &group, OFFSETS_TIMEOUT)).is_ok()
        });
        let answer = outcome.recv_timeout(OFFSETS_TIMEOUT + CHECK_INTERVAL).map_err(|_| timed_out());
        Ok(answer.context("the client does not return from committing offsets, and is left behind")??)
    }

    /// A process's own counters miss what it committed without learning so. These are exact.
    fn save_counters(&mut self, changes: &mut Changes) -> Result<()> {
        if self.outbox.observed.tally.iter().next().is_none() {
            return Ok(());
        }
        for (counter, amount) in self.outbox.observed.tally.iter() {
            let total = self.counters.counters.entry(counter.name().to_owned()).or_default();
            *total = total.saturating_add(amount);
        }
        let Counters { role, slot, counters } = &self.counters;
        changes.put(format!("{slot}/counters"), counters)?;
        let (key, value) = (format!("{role}/{slot}").into(), serde_json::to_vec(&self.counters)?);
        self.outbox.messages.push(Outgoing::new(Topic::Counters, Some(key), Some(value)));
        Ok(())
    }
}
