use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use flowseer_schemas::messages::{Rate, Threshold};
use flowseer_schemas::topics::Topic;
use flowseer_schemas::{Hour, Second};
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, OwnedHeaders, OwnedMessage};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde::de::DeserializeOwned;

use super::outputs::Outputs;
use super::{Process, Sandbox, needs, wait_until};

const TIMEOUT: Duration = Duration::from_secs(30);

/// A prefix of its own on the broker that `scripts/with-kafka` started.
pub struct Kafka {
    brokers: String,
    prefix: String,
    producer: BaseProducer,
}

impl Kafka {
    pub fn for_sandbox(sandbox: &mut Sandbox) -> Option<Self> {
        static TAKEN: AtomicU32 = AtomicU32::new(0);
        let brokers =
            needs("the Kafka that ./just test starts", std::env::var("FLOWSEER_KAFKA__BROKERS").ok())?;
        let prefix = format!("test-{}-{}", std::process::id(), TAKEN.fetch_add(1, Ordering::Relaxed));
        sandbox.set("kafka.prefix", &prefix);
        let producer = ClientConfig::new()
            .set("bootstrap.servers", &brokers)
            .set("enable.idempotence", "true")
            .create()
            .unwrap();
        Some(Self { brokers, prefix, producer })
    }

    fn client(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers);
        config
    }

    pub fn send(&self, partition: i32, key: &str, value: &[u8], headers: &[(&str, &str)]) {
        let headers = headers
            .iter()
            .fold(OwnedHeaders::new(), |all, &(key, value)| all.insert(Header { key, value: Some(value) }));
        let topic = Topic::Flows.name(&self.prefix);
        self.producer
            .send(BaseRecord::to(&topic).partition(partition).key(key).payload(value).headers(headers))
            .unwrap();
    }

    pub fn flush(&self) {
        self.producer.flush(TIMEOUT).unwrap();
    }

    pub fn partitions(&self, topic: Topic) -> i32 {
        let metadata =
            self.producer.client().fetch_metadata(Some(&topic.name(&self.prefix)), TIMEOUT).unwrap();
        metadata.topics()[0].partitions().len() as i32
    }

    pub fn setting(&self, topic: Topic, name: &str) -> String {
        let admin: AdminClient<_> = self.client().create().unwrap();
        let topic = topic.name(&self.prefix);
        let answer = futures::executor::block_on(
            admin.describe_configs([&ResourceSpecifier::Topic(&topic)], &AdminOptions::new()),
        );
        answer.unwrap().remove(0).unwrap().get(name).unwrap().value.clone().unwrap()
    }

    /// Visits what a `read_committed` reader sees from `start` on.
    pub fn scan(&self, topic: Topic, start: Offset, mut visit: impl FnMut(OwnedMessage)) {
        let (mut unfinished, mut list) = (self.partitions(topic), TopicPartitionList::new());
        (0..unfinished).for_each(|partition| {
            list.add_partition_offset(&topic.name(&self.prefix), partition, start).unwrap()
        });
        let mut config = self.client();
        config
            .set("group.id", "test-reader")
            .set("enable.auto.commit", "false")
            .set("isolation.level", "read_committed");
        config
            .set("enable.partition.eof", "true")
            .set("fetch.queue.backoff.ms", "10")
            .set("fetch.wait.max.ms", "10");
        let consumer: BaseConsumer = config.set("auto.offset.reset", "earliest").create().unwrap();
        consumer.assign(&list).unwrap();
        let mut finished = std::collections::HashSet::new();
        while unfinished > 0 {
            match consumer.poll(TIMEOUT).unwrap() {
                Ok(message) => visit(message.detach()),
                Err(KafkaError::PartitionEOF(partition)) => {
                    unfinished -= i32::from(finished.insert(partition))
                }
                Err(error) => eprintln!("reading {topic:?}: {error}"),
            }
        }
    }

    pub fn messages(&self, topic: Topic) -> Vec<OwnedMessage> {
        let mut messages = Vec::new();
        self.scan(topic, Offset::Beginning, |message| messages.push(message));
        messages
    }

    fn values_from<T: DeserializeOwned>(&self, topic: Topic, start: Offset) -> Vec<T> {
        let mut values = Vec::new();
        self.scan(topic, start, |message| {
            values.extend(message.payload().map(|json| serde_json::from_slice(json).unwrap()))
        });
        values
    }

    pub fn values<T: DeserializeOwned>(&self, topic: Topic) -> Vec<T> {
        self.values_from(topic, Offset::Beginning)
    }

    pub fn outputs(&self) -> Outputs {
        Outputs {
            volumes: self.values(Topic::Volumes),
            thresholds: self.values(Topic::Thresholds),
            device_forecasts: self.values(Topic::DeviceForecasts),
            rates: self.values(Topic::Rates),
            rate_forecasts: self.values(Topic::RateForecasts),
            gaps: self.values(Topic::Gaps),
        }
    }

    pub fn last_second(&self) -> Option<Second> {
        self.values_from::<Rate>(Topic::Rates, Offset::OffsetTail(50)).pop().map(|rate| rate.second)
    }

    pub fn last_hour(&self) -> Option<Hour> {
        self.values::<Threshold>(Topic::Thresholds).iter().map(|threshold| threshold.hour).max()
    }

    /// Waits until the lanes have closed all that input up to `received` lets them.
    pub fn wait_for(&self, run: &mut Process, received: Second) {
        wait_until(&format!("everything before {received} is closed"), || {
            run.assert_running();
            std::thread::sleep(Duration::from_millis(200));
            self.last_second() >= Some(received - 1) && self.last_hour() >= Some((received - 120).hour() - 1)
        });
    }
}
