//! Kafka clients with the settings that the promises depend on.

pub mod flows;
pub mod incoming;
pub mod producer;
pub mod state;
mod topics;
pub mod worker;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::config::KafkaConfig;

/// How long one request to the cluster may take, retries included.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Cluster {
    pub config: KafkaConfig,
    brokers: usize,
}

impl Cluster {
    pub fn connect(config: &KafkaConfig) -> Result<Self> {
        let mut cluster = Self { config: config.clone(), brokers: 0 };
        let probe: BaseConsumer = cluster.client().create()?;
        let metadata = probe.fetch_metadata(None, config.connect_timeout).map_err(|error| {
            let cause = error.rdkafka_error_code().map_or_else(|| error.to_string(), |code| code.to_string());
            anyhow!("cannot reach Kafka at {} (setting `kafka.brokers`): {cause}", config.brokers)
        })?;
        cluster.brokers = metadata.brokers().len();
        Ok(cluster)
    }

    fn client(&self) -> ClientConfig {
        let mut client = ClientConfig::new();
        client
            .set("bootstrap.servers", &self.config.brokers)
            .set("client.id", "flowseer")
            // A topic that the broker made up would have neither our compaction nor our retention.
            .set("allow.auto.create.topics", "false");
        client
    }

    fn consumer(&self, group: &str) -> ClientConfig {
        let mut consumer = self.client();
        consumer
            .set("group.id", format!("{}.{group}", self.config.prefix))
            .set("isolation.level", "read_committed")
            .set("enable.auto.commit", "false")
            .set("auto.offset.reset", "earliest")
            // The default of a second stalls a replay whenever the prefetch queue has been full.
            .set("fetch.queue.backoff.ms", "10")
            .set("fetch.wait.max.ms", "100");
        consumer
    }

    /// Reads the last so many messages of every partition.
    fn read_tails(
        &self,
        topic: &str,
        messages: i64,
        mut visit: impl FnMut(&BorrowedMessage<'_>),
    ) -> Result<()> {
        let partitions = topics::partition_count(
            self.client().create::<BaseConsumer>()?.client(),
            topic,
            REQUEST_TIMEOUT,
        )?;
        let tails: Vec<_> =
            (0..partitions as i32).map(|partition| (partition, Offset::OffsetTail(messages))).collect();
        // A busy partition may never be read to its end.
        self.read_to_end(topic, &tails, 2 * messages, |message| {
            visit(message);
            Ok(())
        })
    }

    /// Reads partitions from the given offsets to their ends, outside any group.
    fn read_to_end(
        &self,
        topic: &str,
        from: &[(i32, Offset)],
        most_per_partition: i64,
        mut visit: impl FnMut(&BorrowedMessage<'_>) -> Result<()>,
    ) -> Result<()> {
        let reader: BaseConsumer = self.consumer("reader").set("enable.partition.eof", "true").create()?;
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
                Some(Err(error)) if is_permanent(&error) => return Err(error.into()),
                _ if last_heard.elapsed() > REQUEST_TIMEOUT => return Err(timed_out().into()),
                _ => {}
            }
        }
        close(reader);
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

/// Whether trying again cannot help.
fn is_permanent(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    let code = match error {
        KafkaError::Transaction(error) => Some(error.code()),
        other => other.rdkafka_error_code(),
    };
    code.is_none_or(|code| {
        matches!(
            code,
            TopicAuthorizationFailed
                | GroupAuthorizationFailed
                | ClusterAuthorizationFailed
                | TransactionalIdAuthorizationFailed
                | InvalidTransactionTimeout
                | InvalidSessionTimeout
                | MessageSizeTooLarge
                | UnsupportedFeature
        )
    })
}

/// Dropping a consumer waits for the broker, for ever if that is gone. This waits a few seconds at most.
fn close(consumer: impl Send + 'static) {
    let (closed, wait) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || drop((consumer, closed)));
    let _ = wait.recv_timeout(Duration::from_secs(3));
}
