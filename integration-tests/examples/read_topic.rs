//! A benchmark's peer: reads all partitions of a topic to their end, does nothing else, and prints the count.
//!
//! Usage: read_topic BROKERS TOPIC

use std::collections::BTreeSet;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

/// The same as flowseer's, so that the allocator is no part of the ratio.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const TIMEOUT: Duration = Duration::from_secs(30);

fn main() -> KafkaResult<()> {
    let [_, brokers, topic] = &Vec::from_iter(std::env::args())[..] else {
        panic!("usage: read_topic BROKERS TOPIC")
    };
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("group.id", "bench").set("enable.auto.commit", "false");
    let consumer: BaseConsumer =
        config.set("enable.partition.eof", "true").set("fetch.queue.backoff.ms", "10").create()?;
    let metadata = consumer.fetch_metadata(Some(topic), TIMEOUT)?;
    let mut unread = BTreeSet::new();
    let mut all = TopicPartitionList::new();
    for partition in metadata.topics()[0].partitions() {
        all.add_partition_offset(topic, partition.id(), Offset::Beginning)?;
        unread.insert(partition.id());
    }
    consumer.assign(&all)?;
    let mut messages = 0_u64;
    while !unread.is_empty() {
        match consumer.poll(TIMEOUT).expect("the broker answers") {
            Ok(_) => messages += 1,
            Err(KafkaError::PartitionEOF(partition)) => _ = unread.remove(&partition),
            Err(error) => return Err(error),
        }
    }
    println!("{messages}");
    Ok(())
}
