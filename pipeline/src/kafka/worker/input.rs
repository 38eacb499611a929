//! The partitions that a worker owns, and where it is in them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use flowseer_operators::tally::Counter;
use flowseer_schemas::stored::{Changes, State};
use flowseer_schemas::topics::Topic;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use tracing::warn;

use super::member::Member;
use super::{CHECK_INTERVAL, Outbox, Role};
use crate::config::KafkaConfig;
use crate::kafka::admin::{TopicId, describe_topic};
use crate::kafka::continuity::{self, TOPIC_ID_KEY};
use crate::kafka::state::StateTopic;
use crate::kafka::topics::partition_count;
use crate::kafka::{REQUEST_TIMEOUT, offset_list};
use crate::service::metrics::METRICS;

const NOTES_TIMEOUT: Duration = Duration::from_millis(500);
const ID_CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub struct Input<'a> {
    member: &'a Member,
    config: &'a KafkaConfig,
    pub(super) topic: String,
    /// The next offset of each partition.
    pub(super) offsets: BTreeMap<i32, i64>,
    partition_counts: BTreeMap<Topic, (u32, Instant)>,
    topic_id: Option<TopicId>,
    id_checked: Instant,
}

impl<'a> Input<'a> {
    pub(super) fn new(member: &'a Member, config: &'a KafkaConfig, topic: Topic) -> Self {
        Self {
            member,
            config,
            topic: config.topic(topic),
            offsets: BTreeMap::new(),
            partition_counts: BTreeMap::new(),
            topic_id: None,
            id_checked: Instant::now(),
        }
    }

    /// Refuses a topic that the stored offsets do not point into, and notes which one this is.
    pub(super) fn identify(
        &mut self,
        stored: (&StateTopic, &State),
        owned: &[u32],
        changes: &mut Changes,
    ) -> Result<()> {
        self.topic_id = continuity::verify(self.member, &self.topic, stored, owned)?;
        Ok(changes.put(TOPIC_ID_KEY, &self.topic_id)?)
    }

    /// The client reads on in a topic that is created anew under it, if that has grown past the old offsets.
    pub(super) fn confirm_identity(&mut self) -> Result<()> {
        if self.id_checked.elapsed() > ID_CHECK_INTERVAL
            && let Some(found) = describe_topic(self.member.client(), &self.topic, ID_CHECK_INTERVAL)
        {
            continuity::require_same_id(&self.topic, self.topic_id, found.id)?;
            self.id_checked = Instant::now();
        }
        Ok(())
    }

    /// Starts reading at the stored offsets, and tells the role of what retention has deleted.
    pub(super) fn seek(
        &mut self,
        state: &State,
        owned: &[u32],
        role: &mut dyn Role,
        outbox: &mut Outbox,
    ) -> Result<()> {
        let topic = &self.topic;
        for &partition in owned {
            let (start, end) = self.member.fetch_watermarks(topic, partition as i32, REQUEST_TIMEOUT)?;
            let saved = continuity::stored_offset(state, topic, partition as i32)?;
            let offset = saved.unwrap_or(start);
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
            self.offsets.insert(partition as i32, offset.max(start));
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
