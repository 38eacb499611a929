//! The partitions that a worker owns, and where it is in them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use flowseer_operators::tally::Counter;
use flowseer_schemas::stored::{self, State};
use flowseer_schemas::topics::Topic;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use tracing::warn;

use super::member::Member;
use super::{CHECK_INTERVAL, Outbox, Role};
use crate::config::KafkaConfig;
use crate::kafka::topics::partition_count;
use crate::kafka::{REQUEST_TIMEOUT, offset_list};
use crate::service::metrics::METRICS;

const NOTES_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Input<'a> {
    member: &'a Member,
    config: &'a KafkaConfig,
    pub(super) topic: String,
    /// The next offset of each partition.
    pub(super) offsets: BTreeMap<i32, i64>,
    partition_counts: BTreeMap<Topic, (u32, Instant)>,
}

pub(super) fn offset_key(partition: i32) -> String {
    format!("{partition}/offset")
}

impl<'a> Input<'a> {
    pub(super) fn new(member: &'a Member, config: &'a KafkaConfig, topic: Topic) -> Self {
        Self {
            member,
            config,
            topic: config.topic(topic),
            offsets: BTreeMap::new(),
            partition_counts: BTreeMap::new(),
        }
    }

    /// Starts reading at the stored offsets, and tells the role of what retention has deleted.
    pub(super) fn seek(
        &mut self,
        state: &State,
        owned: &[u32],
        role: &mut dyn Role,
        outbox: &mut Outbox,
    ) -> Result<()> {
        let (topic, mut new) = (&self.topic, Vec::new());
        for &partition in owned {
            let (start, end) = self.member.fetch_watermarks(topic, partition as i32, REQUEST_TIMEOUT)?;
            let saved: Option<(String, i64)> =
                state.get(&offset_key(partition as i32)).map(|bytes| stored::decode(bytes)).transpose()?;
            let offset = saved.as_ref().map_or(start, |&(_, offset)| offset);
            if let Some((saved_topic, _)) = &saved {
                ensure!(
                    saved_topic == topic,
                    "the stored state is that of the topic {saved_topic}; use another `kafka.prefix` for {topic}"
                );
            }
            ensure!(
                offset <= end,
                "partition {partition} of {topic} ends at offset {end}, and {offset} messages have been read from it: it was \
                 created anew or has lost data. Start afresh with another `kafka.prefix`"
            );
            if offset < start {
                warn!(
                    "retention has deleted {} unread messages of {topic}, partition {partition}; that time is a gap",
                    start - offset
                );
                outbox.observed.tally.add(Counter::LostMessages, (start - offset) as u64);
            }
            // On a first start too, the partitions may have been cut at different times.
            if offset < start || (saved.is_none() && start > 0 && start < end) {
                role.lose(partition);
            }
            new.extend(saved.is_none().then_some((partition as i32, Offset::Invalid)));
            self.offsets.insert(partition as i32, offset.max(start));
        }
        if !new.is_empty() {
            let committed =
                self.member.committed_offsets(offset_list(topic, new.into_iter())?, REQUEST_TIMEOUT)?;
            ensure!(
                committed.elements().iter().all(|entry| !matches!(entry.offset(), Offset::Offset(1..))),
                "{topic} has been read before, but its state is gone, so all would be published a second time. Start \
                 afresh with another `kafka.prefix`"
            );
        }
        let list = offset_list(
            topic,
            self.offsets.iter().map(|(&partition, &offset)| (partition, Offset::Offset(offset))),
        )?;
        self.member.assign(&list)?;
        // A pause outlasts the assignment in which it was made.
        Ok(self.member.resume(&list)?)
    }

    /// How many partitions a topic has, owned or not. While Kafka is away, that is the last answer.
    pub fn partition_count(&mut self, topic: Topic) -> KafkaResult<u32> {
        let ask = |timeout| partition_count(self.member.client(), &self.config.topic(topic), timeout);
        let count = match self.partition_counts.get(&topic) {
            Some(&(count, asked)) if asked.elapsed() < CHECK_INTERVAL => return Ok(count),
            Some(&(count, _)) => ask(CHECK_INTERVAL).unwrap_or(count),
            None => ask(REQUEST_TIMEOUT)?,
        };
        self.partition_counts.insert(topic, (count, Instant::now()));
        Ok(count)
    }

    /// How many messages wait in each of `partitions`. It asks the broker, since an empty poll may also mean a slow
    /// or absent one.
    fn lags(&self, partitions: impl Iterator<Item = i32>) -> KafkaResult<Vec<(i32, i64)>> {
        let ends = self.member.offsets_for_times(
            offset_list(&self.topic, partitions.map(|partition| (partition, Offset::End)))?,
            CHECK_INTERVAL,
        )?;
        // The position also passes transaction markers, which no message tells of.
        let positions = self.member.position()?;
        let lag = |end: rdkafka::topic_partition_list::TopicPartitionListElem<'_>| {
            end.error()?;
            let position = positions
                .find_partition(&self.topic, end.partition())
                .and_then(|entry| entry.offset().to_raw());
            let read = position.max(self.offsets.get(&end.partition()).copied()).unwrap_or(0);
            match end.offset() {
                Offset::Offset(offset) => Ok((end.partition(), (offset - read).max(0))),
                _ => Err(crate::kafka::timed_out()),
            }
        };
        ends.elements().into_iter().map(lag).collect()
    }

    /// False while the broker does not say so.
    pub fn is_read_to_end(&self, partition: u32) -> bool {
        self.lags([partition as i32].into_iter()).is_ok_and(|lags| lags == [(partition as i32, 0)])
    }

    /// Returns whether the broker answered.
    pub(super) fn measure_lag(&self, role: &str) -> bool {
        let lags = self.lags(self.offsets.keys().copied());
        for (partition, lag) in lags.iter().flatten() {
            METRICS.lag.with_label_values(&[role, &partition.to_string()]).set(*lag as f64);
        }
        lags.is_ok()
    }

    /// The latest [`Role::note`] of each of `partitions`, or none if the group cannot tell just now.
    pub fn notes(&self, partitions: impl Iterator<Item = u32>) -> Option<Vec<String>> {
        let wanted =
            offset_list(&self.topic, partitions.map(|partition| (partition as i32, Offset::Invalid))).ok()?;
        let committed = self.member.committed_offsets(wanted, NOTES_TIMEOUT).ok()?;
        committed
            .elements()
            .iter()
            .map(|entry| entry.error().ok().map(|()| entry.metadata().to_owned()))
            .collect()
    }

    pub fn set_paused(&self, partition: u32, paused: bool) -> KafkaResult<()> {
        let list = offset_list(&self.topic, [(partition as i32, Offset::Invalid)].into_iter())?;
        if paused { self.member.pause(&list) } else { self.member.resume(&list) }
    }
}
