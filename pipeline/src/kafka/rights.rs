//! Asks the cluster what this client may do, without doing it.

use std::ffi::CString;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rdkafka::Offset;
use rdkafka::bindings::rd_kafka_AclOperation_t::{RD_KAFKA_ACL_OPERATION_READ, RD_KAFKA_ACL_OPERATION_WRITE};
use rdkafka::bindings::*;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::Producer;

use super::failure::{code, is_unauthorised};
use super::producer::{Mode, Sender};
use super::{Closing, Cluster, REQUEST_TIMEOUT, offset_list};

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
        let (client, name) = (self.client(&[]).create::<BaseConsumer>()?, CString::new(topic)?);
        let (native, mut names, mut count) = (client.client().native_ptr(), [name.as_ptr()], 0);
        // SAFETY: rdkafka does not wrap this request. All that is made here is destroyed here, and what the event
        // owns is copied before that. The library answers a request within its time-out, with an error if need be.
        unsafe {
            let (queue, topics) =
                (rd_kafka_queue_new(native), rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), 1));
            let options =
                rd_kafka_AdminOptions_new(native, rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
            rd_kafka_error_destroy(rd_kafka_AdminOptions_set_include_authorized_operations(options, 1));
            rd_kafka_DescribeTopics(native, topics, options, queue);
            let event = rd_kafka_queue_poll(queue, -1);
            let mut operations = None;
            if let Some(result) = rd_kafka_event_DescribeTopics_result(event).as_ref()
                && let Some(&description) =
                    rd_kafka_DescribeTopics_result_topics(result, &mut count).as_ref().filter(|_| count == 1)
                && rd_kafka_TopicDescription_error(description).is_null()
                && let first = rd_kafka_TopicDescription_authorized_operations(description, &mut count)
                && !first.is_null()
            {
                operations = Some(std::slice::from_raw_parts(first, count).to_vec());
            }
            rd_kafka_event_destroy(event);
            rd_kafka_AdminOptions_destroy(options);
            rd_kafka_TopicCollection_destroy(topics);
            rd_kafka_queue_destroy(queue);
            let known =
                [(RD_KAFKA_ACL_OPERATION_READ, Right::Read), (RD_KAFKA_ACL_OPERATION_WRITE, Right::Write)];
            Ok(operations.map(|granted| {
                known.iter().filter(|(code, _)| granted.contains(code)).map(|&(_, right)| right).collect()
            }))
        }
    }

    /// Looks at the group's offsets, and does not join it.
    pub fn try_group(&self, group: &str, topic: &str) -> Result<()> {
        let consumer = Closing::new(self.consumer(group, &[]).create::<BaseConsumer>()?);
        let (wanted, started) = (offset_list(topic, [(0, Offset::Invalid)].into_iter())?, Instant::now());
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
            "cannot see its group",
            format!("grant Read on the group {}.{group}", self.config.prefix),
        )
    }

    /// Under an id that no worker has, since starting a producer fences whoever had its id.
    pub fn try_transactions(&self, role: &str) -> Result<()> {
        let start = format!("{}.{role}.", self.config.prefix);
        let sender = Sender::new(self, Mode::Transactional { id: &format!("{start}check"), is_lane: false })?;
        let started = sender.producer.init_transactions(REQUEST_TIMEOUT);
        advise(
            started,
            "cannot start a transactional producer",
            format!("grant Write on the transactional ids that start with {start}"),
        )
    }
}
