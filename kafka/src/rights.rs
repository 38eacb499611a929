//! Asks the cluster what this client may do, without doing it.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rdkafka::Offset;
use rdkafka::bindings::rd_kafka_AclOperation_t::{RD_KAFKA_ACL_OPERATION_READ, RD_KAFKA_ACL_OPERATION_WRITE};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::Producer;

use crate::admin::describe_topic;
use crate::failure::{code, is_unauthorised};
use crate::producer::{Mode, Sender};
use crate::{Closing, Cluster, REQUEST_TIMEOUT, offset_list};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Read,
    Write,
}

fn is_refusal(error: &KafkaError) -> bool {
    code(error).is_some_and(is_unauthorised)
}

fn advise(outcome: KafkaResult<()>, failed: &str, grant: String) -> Result<()> {
    outcome.map_err(|error| if is_refusal(&error) { anyhow!(grant) } else { anyhow!("{failed}: {error}") })
}

impl Cluster {
    /// None if the cluster does not tell, as for a topic that does not exist.
    pub fn rights_on(&self, topic: &str) -> Result<Option<Vec<Right>>> {
        if self.partitions(topic).is_err_and(|error| is_refusal(&error)) {
            return Ok(Some(Vec::new()));
        }
        let client: BaseConsumer = self.client(&[]).create()?;
        let granted =
            describe_topic(client.client(), topic, REQUEST_TIMEOUT).and_then(|topic| topic.operations);
        let known =
            [(RD_KAFKA_ACL_OPERATION_READ, Right::Read), (RD_KAFKA_ACL_OPERATION_WRITE, Right::Write)];
        Ok(granted.map(|granted| {
            known.iter().filter(|(code, _)| granted.contains(code)).map(|&(_, right)| right).collect()
        }))
    }

    /// Looks at the group's offsets, and does not join it.
    pub fn try_group(&self, group: &str, topic: &str) -> Result<()> {
        let consumer = Closing::new(self.consumer(group, &[]).create::<BaseConsumer>()?);
        let wanted = offset_list(topic, [(0, Offset::Invalid)].into_iter())?;
        let started = Instant::now();
        let mut offsets = consumer.committed_offsets(wanted.clone(), REQUEST_TIMEOUT);
        // A new cluster sets up its coordinators when they are first asked for.
        while offsets.is_err() && started.elapsed() < REQUEST_TIMEOUT {
            std::thread::sleep(Duration::from_millis(200));
            offsets = consumer.committed_offsets(wanted.clone(), REQUEST_TIMEOUT);
        }
        // A refusal only makes the request time out, and is told in the client's queue.
        let mut told = std::iter::from_fn(|| consumer.poll(Duration::from_millis(10))?.err());
        advise(
            offsets.map(drop).map_err(|error| told.find(is_refusal).unwrap_or(error)),
            &format!("cannot see its group{}", self.coordinator_hint()),
            format!("grant Read on the group {}.{group}", self.config.prefix),
        )
    }

    /// Under an id that no worker has, since starting a producer fences whoever had its id.
    pub fn try_transactions(&self, role: &str) -> Result<()> {
        let start = format!("{}.{role}.", self.config.prefix);
        let sender =
            Sender::new(self, Mode::Transactional { id: &format!("{start}check"), is_large: false })?;
        let started = sender.producer.init_transactions(REQUEST_TIMEOUT);
        advise(
            started,
            &format!("cannot start a transactional producer{}", self.coordinator_hint()),
            format!("grant Write on the transactional ids that start with {start}"),
        )
    }
}
