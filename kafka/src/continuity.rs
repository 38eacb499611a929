//! Whether a topic is still the one that the stored offsets point into.
//!
//! A topic that was deleted and created again, or mirrored from another cluster, has the same name and other messages
//! at those offsets. Reading on would skip some input or count some twice, without any error from Kafka.

use anyhow::{Result, bail, ensure};
use flowseer_state::State;
use flowseer_state::worker::{InputId, InputOffset};
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};

use crate::admin::{TopicId, describe_topic};
use crate::state::StateTopic;
use crate::topics::partition_count;
use crate::{Closing, Cluster, REQUEST_TIMEOUT, offset_list, timed_out};

const WAY_OUT: &str =
    "Start afresh with another `kafka.prefix`; `kafka.flows_topic` names the flows topic to go on with";

pub fn offset_key(partition: i32) -> String {
    format!("{partition}/offset")
}

pub fn id_key(partition: u32) -> String {
    format!("{partition}/input-id")
}

/// Whether [`verify`] reads this entry of the state.
pub fn is_entry(key: &str) -> bool {
    matches!(key.split_once('/'), Some((_, "offset" | "input-id")))
}

pub fn stored_offset(state: &State, topic: &str, partition: i32) -> Result<Option<i64>> {
    let Some(bytes) = state.get(&offset_key(partition)) else { return Ok(None) };
    let InputOffset { topic: stored_topic, offset } = flowseer_state::decode(bytes)?;
    ensure!(
        stored_topic == topic,
        "the stored state is that of the topic {stored_topic}; use another `kafka.prefix` for {topic}"
    );
    Ok(Some(offset))
}

pub fn require_same_id(topic: &str, before: Option<TopicId>, now: Option<TopicId>) -> Result<()> {
    ensure!(
        before.zip(now).is_none_or(|(before, now)| before == now),
        "{topic} is not the topic that the stored state was made from: it was created anew, or is a mirror. {WAY_OUT}"
    );
    Ok(())
}

/// Fails unless reading `partitions` can go on from the offsets in `state`. Returns the topic's id.
pub fn verify<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    topic: &str,
    (store, state): (&StateTopic, &State),
    partitions: &[u32],
) -> Result<Option<TopicId>> {
    let id = describe_topic(consumer.client(), topic, REQUEST_TIMEOUT).ok_or_else(timed_out)?.id;
    let offsets = partitions
        .iter()
        .map(|&partition| Ok((partition as i32, stored_offset(state, topic, partition as i32)?)));
    let offsets: Vec<_> = offsets.collect::<Result<_>>()?;

    for (partition, offset) in offsets {
        let InputId(stored_id) = flowseer_state::get(state, &id_key(partition as u32))?;
        require_same_id(topic, stored_id, id)?;
        let has_same_id = stored_id.is_some() && id.is_some();
        let only = |offset| offset_list(topic, [(partition, offset)].into_iter());
        let has_group_offset = || {
            let committed = consumer.committed_offsets(only(Offset::Invalid)?, REQUEST_TIMEOUT)?;
            anyhow::Ok(committed.elements().iter().any(|entry| matches!(entry.offset(), Offset::Offset(1..))))
        };
        let Some(offset) = offset else {
            ensure!(
                !has_group_offset()?,
                "{topic} has been read before, but its state is gone, so all would be published a second time. {WAY_OUT}"
            );
            continue;
        };
        let (_, end) = consumer.fetch_watermarks(topic, partition, REQUEST_TIMEOUT)?;
        ensure!(
            offset <= end,
            "partition {partition} of {topic} ends at offset {end}, and {offset} messages have been read from it: it was \
             created anew or has lost data. {WAY_OUT}"
        );
        // Without ids there are two signs. Kafka deletes a group's offsets with their topic, and a message cannot
        // have been read before it was written. Each alone can be innocent: offsets expire, and clocks differ.
        if !has_same_id && !has_group_offset()? {
            let newer = consumer
                .offsets_for_times(only(Offset::Offset(store.last_written.0 + 1))?, REQUEST_TIMEOUT)?;
            ensure!(
                !newer
                    .elements()
                    .iter()
                    .any(|entry| matches!(entry.offset(), Offset::Offset(first) if first < offset)),
                "{topic} holds messages that are newer than the stored state, at offsets that have been read: it was \
                 created anew. {WAY_OUT}"
            );
        }
    }
    Ok(id)
}

impl Cluster {
    /// As [`verify`], without joining the group.
    pub fn verify_input(
        &self,
        group: &str,
        topic: &str,
        stored: (&StateTopic, &State),
        partitions: &[u32],
    ) -> Result<()> {
        let consumer = Closing::new(self.consumer(group, &[]).create::<BaseConsumer>()?);
        match partition_count(consumer.client(), topic, REQUEST_TIMEOUT) {
            Ok(_) => verify(&consumer, topic, stored, partitions).map(drop),
            Err(error) if stored.1.keys().any(|key| is_entry(key)) => {
                bail!(
                    "the stored state was made from {topic}, which is gone or cannot be seen ({error}). {WAY_OUT}"
                )
            }
            Err(_) => Ok(()),
        }
    }
}
