//! Drives one role with exactly-once semantics.
//!
//! ```text
//! join the group ─▶ fence the predecessor ─▶ load state ─▶ read ─▶ work ─▶ commit ─┐
//!       ▲                                                    ▲─────────────────────┤
//!       └────────────────────── a rebalance, or any failure ───────────────────────┘
//! ```
//!
//! A commit holds the outputs, the state changes and the input offsets. After a failure nothing in
//! memory is trusted, since the commit may or may not have happened: the state topic says which.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use flowseer_schemas::stored::{self, Changes, State};
use flowseer_schemas::topics::Topic;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, ConsumerGroupMetadata, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::Producer;
use rdkafka::{ClientContext, Message, Offset};
use tracing::{info, warn};

use super::producer::{Mode, Outgoing, Sender};
use super::state::StateTopic;
use super::topics::partition_count;
use super::{Cluster, REQUEST_TIMEOUT, close, is_permanent, offset_list};
use crate::config::KafkaConfig;
use crate::observed::Observed;
use crate::service::Service;

/// How long a dead worker keeps its partitions.
const SESSION_TIMEOUT_MS: &str = "10000";
/// Input that has led to no output yet is committed this often, which bounds what a restart reads again.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);
const METADATA_INTERVAL: Duration = Duration::from_secs(5);
const LANE_READ_LIMIT: Duration = Duration::from_millis(100);
const MAX_READ_BYTES: usize = 64 << 20;

/// What the next transaction will hold.
#[derive(Default)]
pub struct Outbox {
    pub messages: Vec<Outgoing>,
    pub observed: Observed,
}

pub struct Wiring {
    pub name: &'static str,
    pub input: Topic,
    pub state: Topic,
    pub outputs: &'static [Topic],
    /// Whether to gather input for the whole commit interval, or to work as soon as there is some.
    pub lingers: bool,
    /// Whether workers divide the partitions. Otherwise the owner of the first takes all.
    pub shares_input: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    Done,
    /// More is ready. It is committed before any more is read, which keeps a backlog out of memory.
    More,
}

pub trait Role: Send {
    fn wiring(&self) -> Wiring;
    /// Forgets everything, and carries on from `state`.
    fn restore(&mut self, state: &State, partitions: &[u32]) -> Result<()>;
    fn accept(&mut self, message: &BorrowedMessage<'_>, outbox: &mut Outbox) -> Result<()>;
    fn work(&mut self, input: &mut Input<'_>, outbox: &mut Outbox) -> Result<Work>;
    /// Always called right after `work`.
    fn save(&mut self, changes: &mut Changes) -> Result<()>;
    /// The offset of the first message that is in neither the output nor the state, if it has accepted any such.
    fn first_unfinished(&self, _partition: u32) -> Option<i64> {
        None
    }
}

#[derive(Default)]
struct Rebalances(AtomicU64);

impl ClientContext for Rebalances {}

impl ConsumerContext for Rebalances {
    fn post_rebalance(&self, _: &BaseConsumer<Self>, _: &Rebalance<'_>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

type Member = BaseConsumer<Rebalances>;

fn rebalances(member: &Member) -> u64 {
    member.context().0.load(Ordering::Relaxed)
}

/// The partitions that a worker owns.
pub struct Input<'a> {
    member: &'a Member,
    sender: &'a Sender,
    config: &'a KafkaConfig,
    topic: String,
    /// The next offset of each partition that has been read from.
    offsets: BTreeMap<i32, i64>,
    partition_counts: BTreeMap<Topic, (u32, Instant)>,
}

impl Input<'_> {
    /// How many partitions a topic has, owned or not.
    pub fn partition_count(&mut self, topic: Topic) -> KafkaResult<u32> {
        if let Some(&(count, _)) =
            self.partition_counts.get(&topic).filter(|(_, asked)| asked.elapsed() < METADATA_INTERVAL)
        {
            return Ok(count);
        }
        let count =
            partition_count(self.sender.producer.client(), &self.config.topic(topic), REQUEST_TIMEOUT)?;
        self.partition_counts.insert(topic, (count, Instant::now()));
        Ok(count)
    }

    /// Asks the broker, since an empty poll may also mean a slow or absent one.
    pub fn is_read_to_end(&self, partition: u32) -> KafkaResult<bool> {
        let partition = partition as i32;
        let (start, end) =
            self.sender.producer.client().fetch_watermarks(&self.topic, partition, REQUEST_TIMEOUT)?;
        // The position also passes transaction markers, which no message tells of.
        let position = self
            .member
            .position()?
            .find_partition(&self.topic, partition)
            .and_then(|entry| entry.offset().to_raw());
        Ok(position.max(self.offsets.get(&partition).copied()).max(Some(start)) >= Some(end))
    }

    pub fn set_paused(&self, partition: u32, paused: bool) -> KafkaResult<()> {
        let list = offset_list(&self.topic, [(partition as i32, Offset::Invalid)].into_iter())?;
        if paused { self.member.pause(&list) } else { self.member.resume(&list) }
    }
}

pub struct Worker<'a> {
    pub cluster: &'a Cluster,
    /// Hears what each transaction counted, once it is committed.
    pub service: &'a Service,
}

impl Worker<'_> {
    /// Returns at shutdown, or with a failure that starting over cannot mend.
    pub fn run(&self, role: &mut dyn Role) -> Result<()> {
        let Wiring { name, input, .. } = role.wiring();
        while !self.service.shutdown.requested() {
            let member: Member = self
                .cluster
                .consumer(name)
                .set("session.timeout.ms", SESSION_TIMEOUT_MS)
                .set("heartbeat.interval.ms", "1000")
                .set("partition.assignment.strategy", "range")
                .set("topic.metadata.refresh.interval.ms", "10000")
                .create_with_context(Rebalances::default())?;
            member.subscribe(&[&self.cluster.config.topic(input)])?;
            let result = self.serve(&member, role);
            close(member);
            match result {
                Err(error)
                    if error.downcast_ref::<KafkaError>().is_some_and(|error| !is_permanent(error)) =>
                {
                    warn!("{name}: {error:#}; starting over from the last commit");
                    self.service.shutdown.sleep(Duration::from_secs(1));
                }
                other => return other.context(name),
            }
        }
        Ok(())
    }

    fn serve(&self, member: &Member, role: &mut dyn Role) -> Result<()> {
        while !self.service.shutdown.requested() {
            let owned: Vec<u32> =
                member.assignment()?.elements().iter().map(|entry| entry.partition() as u32).collect();
            if owned.is_empty() {
                // A message can be dropped here: owning starts by seeking to the stored offsets.
                poll(member, Duration::from_millis(100))?;
            } else if role.wiring().shares_input {
                self.own(member, role, &owned)?;
            } else if owned.contains(&0) {
                let all = partition_count(
                    member.client(),
                    &self.cluster.config.topic(role.wiring().input),
                    REQUEST_TIMEOUT,
                )?;
                self.own(member, role, &Vec::from_iter(0..all))?;
            } else {
                member.unassign()?;
            }
        }
        Ok(())
    }

    /// Works on `owned` until the next rebalance or shutdown.
    fn own(&self, member: &Member, role: &mut dyn Role, owned: &[u32]) -> Result<()> {
        let (wiring, config, generation) = (role.wiring(), &self.cluster.config, rebalances(member));
        // Offsets are committed under this generation, so the broker refuses them once the group has moved on.
        let group = member.group_metadata().context("the consumer has no group")?;
        let first = owned.iter().min().unwrap_or(&0);
        let sender = Sender::new(
            self.cluster,
            Mode::Transactional { id: &format!("{}.{}.{first}", config.prefix, wiring.name) },
        )?;
        sender.producer.init_transactions(2 * REQUEST_TIMEOUT)?;

        let (mut store, state) = StateTopic::load(self.cluster, config.topic(wiring.state))?;
        role.restore(&state, owned)
            .with_context(|| format!("cannot carry on from {}", config.topic(wiring.state)))?;
        let mut input = seek(member, &sender, config, config.topic(wiring.input), &state, owned)?;
        drop(state);
        info!("{}: working on partitions {owned:?} of {}", wiring.name, input.topic);

        let (mut outbox, mut work) = (Outbox::default(), Work::More);
        let (mut committed_offsets, mut committed_at) = (input.offsets.clone(), Instant::now());
        loop {
            let stopping = self.service.shutdown.requested();
            if work == Work::Done && !stopping {
                self.read(&mut input, role, &mut outbox, generation)?;
            }
            if rebalances(member) != generation {
                return Ok(());
            }
            work = role.work(&mut input, &mut outbox)?;
            let checkpoint = input.offsets != committed_offsets
                && (stopping || committed_at.elapsed() > CHECKPOINT_INTERVAL);
            if checkpoint || !outbox.messages.is_empty() {
                let mut changes = Changes::default();
                role.save(&mut changes)?;
                let finished = |(&partition, &read): (&i32, &i64)| {
                    (partition, role.first_unfinished(partition as u32).unwrap_or(read))
                };
                let offsets: Vec<_> = input.offsets.iter().map(finished).collect();
                self.commit(&input, &offsets, &group, &mut store, std::mem::take(&mut outbox), changes)?;
                (committed_offsets, committed_at) = (input.offsets.clone(), Instant::now());
            }
            if stopping {
                return Ok(());
            }
        }
    }

    fn read(
        &self,
        input: &mut Input<'_>,
        role: &mut dyn Role,
        outbox: &mut Outbox,
        generation: u64,
    ) -> Result<()> {
        let lingers = role.wiring().lingers;
        let deadline =
            Instant::now() + if lingers { self.cluster.config.commit_interval } else { LANE_READ_LIMIT };
        let mut bytes = 0;
        while let Some(left) =
            deadline.checked_duration_since(Instant::now()).filter(|_| bytes < MAX_READ_BYTES)
        {
            let hurry = !lingers && bytes > 0;
            let message = poll(input.member, if hurry { Duration::ZERO } else { left.min(LANE_READ_LIMIT) })?;
            if rebalances(input.member) != generation
                || (message.is_none() && (hurry || self.service.shutdown.requested()))
            {
                break;
            }
            if let Some(message) = message {
                role.accept(&message, outbox)?;
                input.offsets.insert(message.partition(), message.offset() + 1);
                bytes += message.payload_len();
            }
        }
        Ok(())
    }

    fn commit(
        &self,
        input: &Input<'_>,
        offsets: &[(i32, i64)],
        group: &ConsumerGroupMetadata,
        store: &mut StateTopic,
        outbox: Outbox,
        mut changes: Changes,
    ) -> Result<()> {
        // A group's offsets expire while it is stopped, so the state keeps its own.
        for (partition, offset) in offsets {
            changes.put(format!("{partition}/offset"), &(&input.topic, offset))?;
        }
        let (sender, mut names) = (input.sender, BTreeMap::new());
        sender.producer.begin_transaction()?;
        for message in outbox.messages {
            let topic =
                names.entry(message.topic).or_insert_with(|| self.cluster.config.topic(message.topic));
            sender.send_to(topic, message)?;
        }
        store.write(sender, changes)?;
        // The state is in the log before the group vouches for us, so a successor waits for our outcome.
        sender.drain()?;
        let offsets = offset_list(
            &input.topic,
            offsets.iter().map(|&(partition, offset)| (partition, Offset::Offset(offset))),
        )?;
        sender.producer.send_offsets_to_transaction(&offsets, group, REQUEST_TIMEOUT)?;
        sender.producer.commit_transaction(REQUEST_TIMEOUT)?;
        self.service.record(&outbox.observed);
        Ok(())
    }
}

/// The client mends lost connections by itself, so those errors are only logged.
fn poll(member: &Member, timeout: Duration) -> KafkaResult<Option<BorrowedMessage<'_>>> {
    match member.poll(timeout).transpose() {
        Err(error @ KafkaError::MessageConsumption(_)) if !is_permanent(&error) => {
            warn!("{error}");
            Ok(None)
        }
        other => other,
    }
}

fn seek<'a>(
    member: &'a Member,
    sender: &'a Sender,
    config: &'a KafkaConfig,
    topic: String,
    state: &State,
    owned: &[u32],
) -> Result<Input<'a>> {
    let mut offsets = BTreeMap::new();
    for &partition in owned {
        let (start, _) =
            sender.producer.client().fetch_watermarks(&topic, partition as i32, REQUEST_TIMEOUT)?;
        let saved: Option<(String, i64)> =
            state.get(&format!("{partition}/offset")).map(|bytes| stored::decode(bytes)).transpose()?;
        let (saved_topic, offset) = saved.unwrap_or_else(|| (topic.clone(), start));
        ensure!(
            saved_topic == topic,
            "the stored state is that of the topic {saved_topic}; use another `kafka.prefix` for {topic}"
        );
        if offset < start {
            warn!(
                "retention has deleted {} unread messages of {topic}, partition {partition}",
                start - offset
            );
        }
        offsets.insert(partition as i32, offset);
    }
    let list =
        offset_list(&topic, offsets.iter().map(|(&partition, &offset)| (partition, Offset::Offset(offset))))?;
    member.assign(&list)?;
    // A pause outlasts the assignment in which it was made.
    member.resume(&list)?;
    Ok(Input { member, sender, config, topic, offsets, partition_counts: BTreeMap::new() })
}
