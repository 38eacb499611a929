//! Creates the topics that are missing, each with the clean-up that its content needs, and checks the others.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use flowseer_schemas::topics::{Cleanup, Partitions, Topic};
use futures::executor::block_on;
use rdkafka::ClientContext;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::{Client, DefaultClientContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use tracing::{info, warn};

use crate::compaction::TOMBSTONE_RETENTION;
use crate::{Cluster, REQUEST_TIMEOUT};

const MAX_DEFAULT_REPLICAS: usize = 3;

pub(super) type Admin = AdminClient<DefaultClientContext>;

#[derive(Debug, thiserror::Error)]
#[error("Kafka refused to create these topics; have them created:\n{0}")]
pub struct CreationRefused(String);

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

pub(super) fn options() -> AdminOptions {
    AdminOptions::new().operation_timeout(Some(REQUEST_TIMEOUT)).request_timeout(Some(2 * REQUEST_TIMEOUT))
}

impl Cluster {
    pub fn create_topics(&self, topics: &[Topic]) -> Result<()> {
        self.prepare(topics, false).map(drop)
    }

    /// Fails as [`Self::create_topics`] would. Returns the topics that it would create.
    pub fn inspect_topics(&self, topics: &[Topic]) -> Result<Vec<String>> {
        self.prepare(topics, true)
    }

    fn prepare(&self, topics: &[Topic], is_trial: bool) -> Result<Vec<String>> {
        let (admin, mut refused, mut missing): (Admin, _, _) =
            (self.client(&[]).create()?, Vec::new(), Vec::new());
        let mut unfit = Vec::new();
        for &topic in topics {
            let name = self.config.topic(topic);
            let mut found = partition_count(admin.inner(), &name, REQUEST_TIMEOUT);
            if found == Err(KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopicOrPartition)) {
                ensure!(
                    topic != Topic::Flows || self.config.flows_topic.is_none(),
                    "the topic {name} (setting `kafka.flows_topic`) does not exist"
                );
                if let Err(needed) = self.create(&admin, topic, &name, is_trial)? {
                    refused.push(needed);
                    continue;
                }
                missing.push(name.clone());
                if is_trial {
                    continue;
                }
                // Brokers learn of a new topic a moment after the controller has made it.
                let created = Instant::now();
                while found.is_err() && created.elapsed() < REQUEST_TIMEOUT {
                    std::thread::sleep(Duration::from_millis(20));
                    found = partition_count(admin.inner(), &name, REQUEST_TIMEOUT);
                }
            } else if found.is_ok() && topic.cleanup().is_compaction() {
                match self.check_compaction(&admin, topic, is_trial) {
                    Err(error) if is_trial => unfit.push(format!("{error:#}")),
                    outcome => outcome?,
                }
            }
            let found = found.with_context(|| format!("cannot use the topic {name}"))?;
            if let Partitions::Exactly(needed) = topic.partitions() {
                let plural = if needed == 1 { "" } else { "s" };
                ensure!(
                    found == needed,
                    "the topic {name} must have {needed} partition{plural}, not {found}"
                );
            }
        }
        ensure!(refused.is_empty(), CreationRefused(refused.join("\n")));
        ensure!(unfit.is_empty(), unfit.join("\n"));
        Ok(missing)
    }

    /// The inner error has the options with which kafka-topics.sh would create the topic.
    fn create(&self, admin: &Admin, topic: Topic, name: &str, is_trial: bool) -> Result<Result<(), String>> {
        let partitions = match topic.partitions() {
            Partitions::Configured => self.config.partitions,
            Partitions::One => 1,
            Partitions::Exactly(needed) => needed as i32,
        };
        let replicas = self.config.replicas.unwrap_or(self.brokers.min(MAX_DEFAULT_REPLICAS) as i32);
        let retention = match topic.cleanup() {
            Cleanup::Series => self.config.series_retention.max(self.config.retention),
            _ => self.config.retention,
        };
        let retention = retention.as_millis().to_string();
        let mut config = match topic.cleanup() {
            // A starting worker reads all that is not compacted yet, and only closed segments are.
            Cleanup::State | Cleanup::Totals => {
                vec![("cleanup.policy", "compact"), ("segment.ms", "600000"), ("segment.bytes", "67108864")]
            }
            Cleanup::Latest => vec![
                ("cleanup.policy", "compact"),
                ("segment.ms", "3600000"),
                ("min.compaction.lag.ms", "3600000"),
            ],
            Cleanup::Delete | Cleanup::Series => {
                vec![("cleanup.policy", "delete"), ("retention.ms", &*retention)]
            }
        };
        config.extend(topic.cleanup().is_compaction().then_some(TOMBSTONE_RETENTION));
        // With one copy in sync, an acknowledged write would not survive that broker.
        config.push(("min.insync.replicas", if replicas >= 3 { "2" } else { "1" }));
        config.push(("unclean.leader.election.enable", "false"));
        let new = NewTopic {
            name,
            num_partitions: partitions,
            replication: TopicReplication::Fixed(replicas),
            config,
        };
        match block_on(admin.create_topics([&new], &options().validate_only(is_trial)))?.pop() {
            Some(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) => {}
            Some(Err((_, cause @ (RDKafkaErrorCode::RequestTimedOut | RDKafkaErrorCode::NotController)))) => {
                return Err(KafkaError::AdminOp(cause).into());
            }
            Some(Err((_, cause))) => {
                let config: String =
                    new.config.iter().map(|(key, value)| format!(" --config {key}={value}")).collect();
                return Ok(Err(format!(
                    "--topic {name} --partitions {partitions} --replication-factor {replicas}{config}  # {cause}"
                )));
            }
            _ if is_trial => {}
            _ if self.config.replicas.is_none() && replicas == 2 => {
                warn!(
                    "created the topic {name} with 2 replicas, as only 2 brokers are up; `kafka.replicas` insists on more"
                );
            }
            _ => info!("created the topic {name}, with {replicas} replicas"),
        }
        Ok(Ok(()))
    }
}
