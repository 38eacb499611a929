//! Requests of Kafka's admin protocol that librdkafka has and the rdkafka crate does not wrap.

use std::ffi::CString;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings::rd_kafka_admin_op_t::{
    RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, RD_KAFKA_ADMIN_OP_INCREMENTALALTERCONFIGS,
};
use rdkafka::bindings::*;
use rdkafka::client::Client;

/// Kafka gives each topic a new one when it is created, on whichever cluster (KIP-516).
pub type TopicId = (i64, i64);

pub struct TopicDescription {
    /// None on brokers that have no topic ids.
    pub id: Option<TopicId>,
    /// What this client may do. None if the broker does not tell.
    pub operations: Option<Vec<rd_kafka_AclOperation_t>>,
}

/// Sends one request, and reads its answer while that is alive.
fn request<T>(
    client: &Client<impl ClientContext>,
    kind: rd_kafka_admin_op_t,
    timeout: Duration,
    send: impl FnOnce(*mut rd_kafka_AdminOptions_t, *mut rd_kafka_queue_t),
    read: impl FnOnce(*mut rd_kafka_event_t) -> T,
) -> T {
    // SAFETY: all that is made here is destroyed here. The library answers every request within its time-out, with
    // an error if need be, so the event is not null.
    unsafe {
        let queue = rd_kafka_queue_new(client.native_ptr());
        let options = rd_kafka_AdminOptions_new(client.native_ptr(), kind);
        rd_kafka_AdminOptions_set_request_timeout(
            options,
            timeout.as_millis() as i32,
            std::ptr::null_mut(),
            0,
        );
        send(options, queue);
        let event = rd_kafka_queue_poll(queue, -1);
        let answer = read(event);
        rd_kafka_event_destroy(event);
        rd_kafka_AdminOptions_destroy(options);
        rd_kafka_queue_destroy(queue);
        answer
    }
}

/// None if the topic does not exist, may not be seen, or the broker does not answer.
pub fn describe_topic(
    client: &Client<impl ClientContext>,
    topic: &str,
    timeout: Duration,
) -> Option<TopicDescription> {
    let name = CString::new(topic).ok()?;
    // SAFETY: the library copies the names, and the collection is destroyed after the request has copied it.
    let send = |options, queue| unsafe {
        let topics = rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
        rd_kafka_error_destroy(rd_kafka_AdminOptions_set_include_authorized_operations(options, 1));
        rd_kafka_DescribeTopics(client.native_ptr(), topics, options, queue);
        rd_kafka_TopicCollection_destroy(topics);
    };
    // SAFETY: every pointer belongs to the event and is checked before use, and what it leads to is copied.
    let read = |event| unsafe {
        let mut count = 0;
        let result = rd_kafka_event_DescribeTopics_result(event).as_ref()?;
        let &topic =
            rd_kafka_DescribeTopics_result_topics(result, &mut count).as_ref().filter(|_| count == 1)?;
        if !rd_kafka_TopicDescription_error(topic).is_null() {
            return None;
        }
        let id = rd_kafka_TopicDescription_topic_id(topic);
        let id = (rd_kafka_Uuid_most_significant_bits(id), rd_kafka_Uuid_least_significant_bits(id));
        let first = rd_kafka_TopicDescription_authorized_operations(topic, &mut count);
        let operations = (!first.is_null()).then(|| std::slice::from_raw_parts(first, count).to_vec());
        Some(TopicDescription { id: (id != (0, 0)).then_some(id), operations })
    };
    request(client, RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, timeout, send, read)
}

/// Changes one setting of a topic, and leaves its others as they are. Returns whether the broker has done so.
pub fn set_topic_setting(
    client: &Client<impl ClientContext>,
    topic: &str,
    (key, value): (&str, &str),
    timeout: Duration,
) -> bool {
    let [Ok(topic), Ok(key), Ok(value)] = [topic, key, value].map(CString::new) else { return false };
    // SAFETY: the library copies the texts, and the resource is destroyed after the request has copied it.
    let send = |options: *mut _, queue| unsafe {
        let mut resource =
            rd_kafka_ConfigResource_new(rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, topic.as_ptr());
        let set = rd_kafka_AlterConfigOpType_t::RD_KAFKA_ALTER_CONFIG_OP_TYPE_SET;
        rd_kafka_error_destroy(rd_kafka_ConfigResource_add_incremental_config(
            resource,
            key.as_ptr(),
            set,
            value.as_ptr(),
        ));
        rd_kafka_IncrementalAlterConfigs(client.native_ptr(), &mut resource, 1, options, queue);
        rd_kafka_ConfigResource_destroy(resource);
    };
    // SAFETY: every pointer belongs to the event, and is checked before use.
    let read = |event| unsafe {
        let mut count = 0;
        let result = rd_kafka_event_IncrementalAlterConfigs_result(event).as_ref()?;
        let &resource = rd_kafka_IncrementalAlterConfigs_result_resources(result, &mut count)
            .as_ref()
            .filter(|_| count == 1)?;
        Some(rd_kafka_ConfigResource_error(resource) == rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR)
    };
    request(client, RD_KAFKA_ADMIN_OP_INCREMENTALALTERCONFIGS, timeout, send, read) == Some(true)
}
