//! Creates the topics that are missing, each with the clean-up that its content needs.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use flowseer_schemas::topics::Topic;
use rdkafka::ClientContext;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use tracing::info;

use super::{Cluster, REQUEST_TIMEOUT};

const MAX_DEFAULT_REPLICAS: usize = 3;

pub fn partition_count(
    client: &Client<impl ClientContext>,
    topic: &str,
    timeout: Duration,
) -> KafkaResult<u32> {
    let metadata = client.fetch_metadata(Some(topic), timeout)?;
    match metadata.topics().first().map(|topic| (topic.error(), topic.partitions().len())) {
        Some((None, partitions @ 1..)) => Ok(partitions as u32),
        Some((Some(error), _)) => Err(KafkaError::MetadataFetch(error.into())),
        _ => Err(KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopicOrPartition)),
    }
}

fn is_state(topic: Topic) -> bool {
    matches!(topic, Topic::RelayState | Topic::AggregateState | Topic::DeviceState | Topic::RateState)
}

/// A lane's input is one partition, which is what makes one worker its owner.
fn needs_one_partition(topic: Topic) -> bool {
    is_state(topic) || matches!(topic, Topic::DeviceSums | Topic::RateCounts)
}

impl Cluster {
    pub fn create_topics(&self, topics: &[Topic]) -> Result<()> {
        let admin: AdminClient<_> = self.client().create()?;
        let missing = |error: &KafkaError| {
            error.rdkafka_error_code() == Some(RDKafkaErrorCode::UnknownTopicOrPartition)
        };
        for &topic in topics {
            let name = self.config.topic(topic);
            let mut found = partition_count(admin.inner(), &name, REQUEST_TIMEOUT);
            if found.as_ref().is_err_and(missing) {
                ensure!(
                    topic != Topic::Flows || self.config.flows_topic.is_none(),
                    "the topic {name} (setting `kafka.flows_topic`) does not exist"
                );
                self.create(&admin, topic, &name)?;
                // Brokers learn of a new topic a moment after the controller has made it.
                let created = Instant::now();
                while found.is_err() && created.elapsed() < REQUEST_TIMEOUT {
                    std::thread::sleep(Duration::from_millis(20));
                    found = partition_count(admin.inner(), &name, REQUEST_TIMEOUT);
                }
            }
            match found {
                Ok(partitions @ 2..) if needs_one_partition(topic) => {
                    bail!("the topic {name} must have 1 partition, not {partitions}")
                }
                Ok(_) => {}
                Err(error) => bail!("cannot use the topic {name}: {error}"),
            }
        }
        Ok(())
    }

    fn create(&self, admin: &AdminClient<impl ClientContext>, topic: Topic, name: &str) -> Result<()> {
        let partitions =
            if matches!(topic, Topic::Flows | Topic::Relayed | Topic::Volumes | Topic::DeviceForecasts) {
                self.config.partitions
            } else {
                1
            };
        let replicas = self.config.replicas.unwrap_or(self.brokers.min(MAX_DEFAULT_REPLICAS) as i32);
        let retention = self.config.retention.as_millis().to_string();
        let mut new = NewTopic::new(name, partitions, TopicReplication::Fixed(replicas));
        // With one copy in sync, an acknowledged write would not survive that broker.
        new = new.set("min.insync.replicas", if replicas >= 3 { "2" } else { "1" });
        new = match topic {
            // Only closed segments are compacted, and a starting worker reads all that is not.
            _ if is_state(topic) => new
                .set("cleanup.policy", "compact")
                .set("segment.ms", "600000")
                .set("segment.bytes", "67108864"),
            Topic::DeviceForecasts => new
                .set("cleanup.policy", "compact")
                .set("segment.ms", "3600000")
                .set("min.compaction.lag.ms", "3600000"),
            _ => new.set("cleanup.policy", "delete").set("retention.ms", &retention),
        };
        let options = AdminOptions::new().operation_timeout(Some(REQUEST_TIMEOUT));
        match futures::executor::block_on(admin.create_topics([&new], &options))?.pop() {
            Some(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) => {}
            Some(Err((_, error))) => bail!("cannot create the topic {name}: {error}"),
            _ => info!("created the topic {name}"),
        }
        Ok(())
    }
}
