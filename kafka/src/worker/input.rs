//! The partitions that a worker owns, and where it is in them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use flowseer_schemas::topics::Topic;
use flowseer_state::worker::{CoveredOffset, InputId};
use flowseer_state::{Changes, State};
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use tracing::warn;

use super::CHECK_INTERVAL;
use super::member::Member;
use crate::admin::{TopicId, describe_topic};
use crate::state::StateTopic;
use crate::{Cluster, REQUEST_TIMEOUT, continuity, offset_list, partition_count, timed_out};

const NOTES_TIMEOUT: Duration = Duration::from_millis(500);
const ID_CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub struct Input<'a> {
    member: &'a Member,
    pub cluster: &'a Cluster,
    pub(super) topic: String,
    /// The next offset of each partition.
    pub(super) offsets: BTreeMap<i32, i64>,
    /// How far partial commits have covered each partition.
    pub(super) covered: BTreeMap<i32, i64>,
    /// The next commit is the last of this process.
    pub is_stopping: bool,
    partition_counts: BTreeMap<Topic, (u32, Instant)>,
    paused: BTreeSet<u32>,
    topic_id: Option<TopicId>,
    id_checked: Instant,
}

impl<'a> Input<'a> {
    pub(super) fn new(member: &'a Member, cluster: &'a Cluster, topic: Topic) -> Self {
        Self {
            member,
            cluster,
            paused: BTreeSet::new(),
            topic: cluster.config.topic(topic),
            offsets: BTreeMap::new(),
            covered: BTreeMap::new(),
            is_stopping: false,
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
        Ok(owned
            .iter()
            .try_for_each(|&partition| changes.put(continuity::id_key(partition), &InputId(self.topic_id)))?)
    }

    /// The client reads on in a topic that is created anew under it, if that has grown past the old offsets.
    pub(super) fn confirm_identity(&mut self) -> Result<()> {
        if self.id_checked.elapsed() > ID_CHECK_INTERVAL
            && let Some(found) = describe_topic(self.member.asker().client(), &self.topic, ID_CHECK_INTERVAL)
        {
            continuity::require_same_id(&self.topic, self.topic_id, found.id)?;
            self.id_checked = Instant::now();
        }
        Ok(())
    }

    /// Finds where to go on reading. Returns the partitions that retention has cut, each with the messages lost.
    pub(super) fn find_offsets(&mut self, state: &State, owned: &[u32]) -> Result<Vec<(u32, u64)>> {
        let mut cut = Vec::new();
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
            }
            // On a first start too, the partitions may have been cut at different times.
            if offset < start || (saved.is_none() && start > 0 && start < end) {
                cut.push((partition, (start - offset) as u64));
            }
            self.offsets.insert(partition as i32, offset.max(start));
            let CoveredOffset(covered) = flowseer_state::get(state, &CoveredOffset::key(partition as i32))?;
            self.covered.insert(partition as i32, covered);
        }
        Ok(cut)
    }

    pub(super) fn start_reading(&self, broadcast: Option<&str>) -> Result<()> {
        let mut list = offset_list(
            &self.topic,
            self.offsets.iter().map(|(&partition, &offset)| (partition, Offset::Offset(offset))),
        )?;
        broadcast.map_or(Ok(()), |topic| list.add_partition_offset(topic, 0, Offset::Beginning))?;
        self.member.assign(&list)?;
        // A pause outlasts the assignment in which it was made.
        Ok(self.member.resume(&list)?)
    }

    /// Whether a predecessor's [partial commit](super::Outbox::is_partial) has covered this message.
    pub fn is_read_again(&self, partition: u32, offset: i64) -> bool {
        self.covered.get(&(partition as i32)).is_some_and(|&covered| offset < covered)
    }

    /// How many partitions a topic has, owned or not. While Kafka is away, that is the last answer.
    pub fn partition_count(&mut self, topic: Topic) -> KafkaResult<u32> {
        self.recent_partition_count(topic, CHECK_INTERVAL)
    }

    /// As [`Self::partition_count`], from an answer that is no older than this.
    pub fn recent_partition_count(&mut self, topic: Topic, max_age: Duration) -> KafkaResult<u32> {
        let ask = |timeout| {
            partition_count(self.member.asker().client(), &self.cluster.config.topic(topic), timeout)
        };
        let count = match self.partition_counts.get(&topic) {
            Some(&(count, asked)) if asked.elapsed() < max_age => return Ok(count),
            Some(&(count, _)) => ask(CHECK_INTERVAL).unwrap_or(count),
            None => ask(REQUEST_TIMEOUT)?,
        };
        self.partition_counts.insert(topic, (count, Instant::now()));
        Ok(count)
    }

    /// How many messages wait in each of `partitions`. It asks the broker, since an empty poll may also mean a slow
    /// or absent one.
    fn lags(&self, partitions: impl Iterator<Item = i32>) -> KafkaResult<Vec<(i32, i64)>> {
        let ends = self.member.asker().offsets_for_times(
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
                _ => Err(timed_out()),
            }
        };
        ends.elements().into_iter().map(lag).collect()
    }

    /// False while the broker does not say so.
    pub fn is_read_to_end(&self, partition: u32) -> bool {
        self.lags([partition as i32].into_iter()).is_ok_and(|lags| lags == [(partition as i32, 0)])
    }

    /// How many messages wait in each of the owned partitions.
    pub(super) fn own_lags(&self) -> KafkaResult<Vec<(i32, i64)>> {
        self.lags(self.offsets.keys().copied())
    }

    /// The latest [note](super::Role::note) of each of `partitions`, whoever owns it. None if the
    /// group cannot tell just now.
    pub fn notes(&self, partitions: impl Iterator<Item = u32>) -> Option<BTreeMap<u32, String>> {
        let wanted =
            offset_list(&self.topic, partitions.map(|partition| (partition as i32, Offset::Invalid))).ok()?;
        let committed = self.member.committed_offsets(wanted, NOTES_TIMEOUT).ok()?;
        let note = |entry: &rdkafka::topic_partition_list::TopicPartitionListElem<'_>| {
            entry.error().ok()?;
            Some((entry.partition() as u32, entry.metadata().to_owned()))
        };
        committed.elements().iter().map(note).collect()
    }

    /// None while the broker does not say.
    pub fn end_offset(&self, partition: u32) -> Option<i64> {
        Some(self.member.asker().fetch_watermarks(&self.topic, partition as i32, CHECK_INTERVAL).ok()?.1)
    }

    pub fn is_paused(&self, partition: u32) -> bool {
        self.paused.contains(&partition)
    }

    /// No message of a paused partition is read, not even one that has been fetched.
    pub fn set_paused(&mut self, partition: u32, paused: bool) -> KafkaResult<()> {
        let has_changed = if paused { self.paused.insert(partition) } else { self.paused.remove(&partition) };
        if !has_changed {
            return Ok(());
        }
        let list = offset_list(&self.topic, [(partition as i32, Offset::Invalid)].into_iter())?;
        if paused { self.member.pause(&list) } else { self.member.resume(&list) }
    }
}
