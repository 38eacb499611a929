//! A worker's place in its role's consumer group, which assigns the partitions.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientContext, TopicPartitionList};
use tracing::warn;

use crate::kafka::failure::Failure;
use crate::kafka::{Closing, Cluster};

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Rebalances(AtomicU64);

impl ClientContext for Rebalances {}

impl ConsumerContext for Rebalances {
    fn post_rebalance(&self, _: &BaseConsumer<Self>, _: &Rebalance<'_>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

pub struct Member {
    consumer: Closing<BaseConsumer<Rebalances>>,
    /// How often a position has turned out not to be in the log.
    lost_positions: Cell<u64>,
    last_warning: Cell<Option<Instant>>,
}

impl Deref for Member {
    type Target = BaseConsumer<Rebalances>;

    fn deref(&self) -> &Self::Target {
        &self.consumer
    }
}

impl Member {
    pub fn join(cluster: &Cluster, group: &str, topic: &str) -> KafkaResult<Self> {
        let own = [
            // How long a dead worker keeps its partitions.
            ("session.timeout.ms", "10000"),
            ("heartbeat.interval.ms", "1000"),
            ("partition.assignment.strategy", "range"),
            ("topic.metadata.refresh.interval.ms", "5000"),
            // Anything else would skip deleted messages without a word.
            ("auto.offset.reset", "error"),
        ];
        let consumer: BaseConsumer<_> =
            cluster.consumer(group, &own).create_with_context(Rebalances::default())?;
        consumer.subscribe(&[topic])?;
        Ok(Self {
            consumer: Closing::new(consumer),
            lost_positions: Cell::new(0),
            last_warning: Cell::new(None),
        })
    }

    pub fn rebalances(&self) -> u64 {
        self.context().0.load(Ordering::Relaxed)
    }

    pub fn has_joined(&self) -> bool {
        self.rebalances() > 0
    }

    /// This changes whenever reading cannot go on where it was.
    pub fn disturbances(&self) -> u64 {
        self.rebalances() + self.lost_positions.get()
    }

    /// The partitions that it has been given. Fetching stops, until the stored offsets are known.
    pub fn take_assignment(&self) -> KafkaResult<Vec<u32>> {
        let owned: Vec<_> =
            self.assignment()?.elements().iter().map(|entry| entry.partition() as u32).collect();
        if !owned.is_empty() {
            self.assign(&TopicPartitionList::new())?;
        }
        Ok(owned)
    }

    /// The client mends lost connections by itself, so those errors are only logged.
    pub fn poll(&self, timeout: Duration) -> KafkaResult<Option<BorrowedMessage<'_>>> {
        match self.consumer.poll(timeout).transpose() {
            Err(KafkaError::MessageConsumption(
                RDKafkaErrorCode::AutoOffsetReset | RDKafkaErrorCode::LogTruncation,
            )) => {
                self.lost_positions.update(|count| count + 1);
            }
            Err(error @ KafkaError::MessageConsumption(_))
                if Failure::of_kafka(&error) == Failure::Retriable =>
            {
                if self.last_warning.get().is_none_or(|warned| warned.elapsed() > WARNING_INTERVAL) {
                    warn!("{error}");
                    self.last_warning.set(Some(Instant::now()));
                }
            }
            other => return other,
        }
        Ok(None)
    }
}
