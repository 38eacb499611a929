//! The internal topics of a stopped pipeline in format version 1, as a file.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use crate::harness::kafka::Kafka;

/// Each topic that one role writes for another, and the group that reads it.
const QUEUES: [(&str, &str); 3] =
    [("relayed", "aggregate"), ("device-sums", "devices"), ("rate-counts", "rates")];
const STATES: [&str; 4] = ["relay-state", "aggregate-state", "devices-state", "rates-state"];

type KeyAndValue = (Option<String>, Vec<u8>);

#[derive(Serialize, Deserialize)]
struct Topic {
    name: String,
    is_state: bool,
    /// For each partition: the offset up to which it has been read, and the keys and values from there on.
    partitions: Vec<(i64, Vec<KeyAndValue>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Snapshot(Vec<Topic>);

fn committed(kafka: &Kafka, group: &str, topic: &str, partition: i32) -> i64 {
    let consumer: BaseConsumer =
        kafka.client().set("group.id", format!("{}.{group}", kafka.prefix)).create().unwrap();
    let mut list = TopicPartitionList::new();
    list.add_partition(topic, partition);
    let offsets = consumer.committed_offsets(list, Duration::from_secs(30)).unwrap();
    offsets.elements()[0].offset().to_raw().unwrap().max(0)
}

impl Snapshot {
    pub fn take(kafka: &Kafka) -> Self {
        let mut topics = Vec::new();
        let all = QUEUES
            .map(|(name, group)| (name, Some(group)))
            .into_iter()
            .chain(STATES.map(|name| (name, None)));
        for (name, group) in all {
            let name = format!("{}.{name}.v1", kafka.prefix);
            let mut partitions = Vec::from_iter((0..kafka.partitions_of(&name)).map(|partition| {
                (group.map_or(0, |group| committed(kafka, group, &name, partition)), Vec::new())
            }));
            let mut compacted = BTreeMap::new();
            kafka.scan_named(&name, Offset::Beginning, |message| {
                let key = message.key().map(|key| str::from_utf8(key).unwrap().to_owned());
                let (read, unread) = &mut partitions[message.partition() as usize];
                match (group, message.payload()) {
                    (None, Some(value)) => drop(compacted.insert(key, value.to_vec())),
                    (None, None) => drop(compacted.remove(&key)),
                    (Some(_), value) => {
                        unread.extend((message.offset() >= *read).then(|| (key, value.unwrap().to_vec())))
                    }
                }
            });
            if let Some((_, entries)) = partitions.first_mut() {
                entries.extend(compacted);
                topics.push(Topic { name, is_state: group.is_none(), partitions });
            }
        }
        Self(topics)
    }

    pub fn write(&self, file: &Path) {
        std::fs::write(file, zstd::encode_all(&serde_json::to_vec(self).unwrap()[..], 19).unwrap()).unwrap();
    }

    pub fn read(file: &Path) -> Self {
        serde_json::from_slice(&zstd::decode_all(&std::fs::read(file).unwrap()[..]).unwrap()).unwrap()
    }

    /// Each message as its topic's name and its key, such as `devices-state/position#0`.
    pub fn keys(&self) -> Vec<String> {
        let of_topic = |topic: &Topic| {
            let messages = topic.partitions.iter().flat_map(|(_, messages)| messages);
            let name = topic.name.split('.').nth(1).unwrap();
            Vec::from_iter(messages.map(|(key, _)| format!("{name}/{}", key.as_deref().unwrap_or_default())))
        };
        self.0.iter().flat_map(of_topic).collect()
    }

    /// Creates the topics as version 1 did. What had been read is replaced by filler, to keep the offsets.
    pub fn restore(&self, kafka: &Kafka) {
        for Topic { name, is_state, partitions } in &self.0 {
            let settings = [("cleanup.policy", "compact"), ("delete.retention.ms", "3600000")];
            kafka.create_with(name, partitions.len() as i32, if *is_state { &settings } else { &[] });
            for (partition, (read, messages)) in (0..).zip(partitions) {
                (0..*read).for_each(|_| kafka.send_to(name, partition, None, b"filler"));
                messages
                    .iter()
                    .for_each(|(key, value)| kafka.send_to(name, partition, key.as_deref(), value));
            }
            kafka.flush();
        }
    }
}
