//! Kafka clients with the settings that the promises depend on.

mod connect;
mod failure;
pub mod flows;
pub mod incoming;
pub mod producer;
mod state;
mod topics;
pub mod worker;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use self::failure::Failure;
use crate::config::KafkaConfig;

/// How long one request to the cluster may take, retries included.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Cluster {
    pub config: KafkaConfig,
    /// With secrets, so this type has no `Debug`.
    properties: BTreeMap<String, String>,
    brokers: usize,
}

impl Cluster {
    /// The user's settings come last. Those that the promises rest on have been refused among them.
    fn client(&self, own: &[(&str, &str)]) -> ClientConfig {
        let common = [
            ("bootstrap.servers", &*self.config.brokers),
            ("client.id", "flowseer"),
            // A topic that the broker made up would have neither our compaction nor our retention.
            ("allow.auto.create.topics", "false"),
            // The default lets ten seconds pass before a broker is found to be back.
            ("reconnect.backoff.max.ms", "1000"),
        ];
        let own = common.iter().chain(own).map(|&(key, value)| (key.to_owned(), value.to_owned()));
        own.chain(self.properties.clone()).collect()
    }

    fn consumer(&self, group: &str, own: &[(&str, &str)]) -> ClientConfig {
        let common = [
            ("group.id", &*format!("{}.{group}", self.config.prefix)),
            ("isolation.level", "read_committed"),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "earliest"),
            // The default of a second stalls a replay whenever the prefetch queue has been full.
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.wait.max.ms", "100"),
        ];
        self.client(&[&common[..], own].concat())
    }

    /// Reads the last so many messages of every partition.
    fn read_tails(
        &self,
        group: &str,
        topic: &str,
        messages: i64,
        mut visit: impl FnMut(&BorrowedMessage<'_>),
    ) -> Result<()> {
        let partitions = topics::partition_count(
            self.client(&[]).create::<BaseConsumer>()?.client(),
            topic,
            REQUEST_TIMEOUT,
        )?;
        let tails: Vec<_> =
            (0..partitions as i32).map(|partition| (partition, Offset::OffsetTail(messages))).collect();
        // A busy partition may never be read to its end.
        self.read_to_end(group, topic, &tails, 2 * messages, |message| {
            visit(message);
            Ok(())
        })
    }

    /// Reads partitions from the given offsets to their ends. The client needs a group's name, and does not join it.
    fn read_to_end(
        &self,
        group: &str,
        topic: &str,
        from: &[(i32, Offset)],
        most_per_partition: i64,
        mut visit: impl FnMut(&BorrowedMessage<'_>) -> Result<()>,
    ) -> Result<()> {
        let own = [("enable.partition.eof", "true"), ("max.partition.fetch.bytes", "16777216")];
        let reader = Closing::new(self.consumer(group, &own).create::<BaseConsumer>()?);
        reader.assign(&offset_list(topic, from.iter().copied())?)?;
        let mut unfinished: BTreeMap<i32, i64> =
            from.iter().map(|&(partition, _)| (partition, most_per_partition)).collect();
        let mut last_heard = Instant::now();
        while !unfinished.is_empty() {
            match reader.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => {
                    if let Some(left) = unfinished.get_mut(&message.partition()) {
                        visit(&message)?;
                        *left -= 1;
                    }
                    unfinished.retain(|_, left| *left > 0);
                    last_heard = Instant::now();
                }
                Some(Err(KafkaError::PartitionEOF(done))) => drop(unfinished.remove(&done)),
                Some(Err(error)) if Failure::of_kafka(&error) == Failure::Permanent => {
                    return Err(error.into());
                }
                _ if last_heard.elapsed() > REQUEST_TIMEOUT => return Err(timed_out().into()),
                _ => {}
            }
        }
        Ok(())
    }
}

fn offset_list(topic: &str, offsets: impl Iterator<Item = (i32, Offset)>) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(topic, partition, offset)?;
    }
    Ok(list)
}

fn timed_out() -> KafkaError {
    KafkaError::Global(RDKafkaErrorCode::OperationTimedOut)
}

/// Dropping a consumer waits for the broker, for ever if that is gone. Dropping this waits a few seconds at most.
struct Closing<C: Send + 'static>(Option<C>);

impl<C: Send> Closing<C> {
    fn new(consumer: C) -> Self {
        Self(Some(consumer))
    }
}

impl<C: Send> std::ops::Deref for Closing<C> {
    type Target = C;

    fn deref(&self) -> &C {
        self.0.as_ref().expect("it is there until dropped")
    }
}

impl<C: Send> Drop for Closing<C> {
    fn drop(&mut self) {
        let (consumer, (closed, wait)) = (self.0.take(), std::sync::mpsc::channel::<()>());
        std::thread::spawn(move || drop((consumer, closed)));
        let _ = wait.recv_timeout(Duration::from_secs(3));
    }
}
