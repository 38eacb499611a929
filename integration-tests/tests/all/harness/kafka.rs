use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use flowseer_evaluation::synthetic::Export;
use flowseer_schemas::messages::{Counters, DeviceForecast, Load, Rate, Threshold};
use flowseer_schemas::raw::Heartbeat;
use flowseer_schemas::topics::Topic;
use flowseer_schemas::{FiveMinutes, Hour, SHARDS, Second};
use flowseer_state::devices::HistoryPosition;
use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders, OwnedMessage};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde::de::DeserializeOwned;

use super::outputs::Outputs;
use super::{Process, Sandbox, needs, wait_until};

const TIMEOUT: Duration = Duration::from_secs(30);

/// A prefix of its own on the broker that `scripts/with-kafka` started.
pub struct Kafka {
    pub brokers: String,
    pub prefix: String,
    pub input: String,
    producer: BaseProducer,
}

fn producer(brokers: &str, codec: &str) -> BaseProducer {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("enable.idempotence", "true").set("compression.type", codec);
    config
        .set("message.timeout.ms", "0")
        .set("delivery.report.only.error", "true")
        .set("reconnect.backoff.max.ms", "500");
    config.create().unwrap()
}

impl Kafka {
    pub fn for_sandbox(sandbox: &mut Sandbox) -> Option<Self> {
        let brokers =
            needs("the Kafka that ./just test starts", std::env::var("FLOWSEER_KAFKA__BROKERS").ok())?;
        Some(Self::at(&brokers, sandbox))
    }

    pub fn at(brokers: &str, sandbox: &mut Sandbox) -> Self {
        static TAKEN: AtomicU32 = AtomicU32::new(0);
        let prefix = format!("test-{}-{}", std::process::id(), TAKEN.fetch_add(1, Ordering::Relaxed));
        sandbox.set("kafka.prefix", &prefix).set("kafka.brokers", brokers);
        Self {
            brokers: brokers.to_owned(),
            input: Topic::Flows.name(&prefix),
            prefix,
            producer: producer(brokers, "none"),
        }
    }

    /// Makes the input a topic of another program, which compresses with `codec`.
    pub fn with_foreign_topic(mut self, sandbox: &mut Sandbox, partitions: i32, codec: &str) -> Self {
        (self.input, self.producer) = (format!("{}-theirs", self.prefix), producer(&self.brokers, codec));
        sandbox.set("kafka.flows_topic", &self.input);
        self.create(&self.input, partitions);
        self
    }

    pub fn create(&self, topic: &str, partitions: i32) {
        self.create_with(topic, partitions, &[]);
    }

    pub fn create_with(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let new = NewTopic {
            config: settings.to_vec(),
            ..NewTopic::new(topic, partitions, TopicReplication::Fixed(1))
        };
        block_on(self.admin().create_topics([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
        wait_until("the topic is there", || self.partitions_of(topic) == partitions);
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.client().create().unwrap()
    }

    pub fn name(&self, topic: Topic) -> String {
        if topic == Topic::Flows { self.input.clone() } else { topic.name(&self.prefix) }
    }

    pub fn client(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("reconnect.backoff.max.ms", "500");
        config
    }

    pub fn send(&self, partition: i32, key: &str, value: &[u8], headers: &[(&str, &str)]) {
        let headers = headers
            .iter()
            .fold(OwnedHeaders::new(), |all, &(key, value)| all.insert(Header { key, value: Some(value) }));
        let mut record =
            BaseRecord::to(&self.input).partition(partition).key(key).payload(value).headers(headers);
        while let Err((error, unsent)) = self.producer.send(record) {
            assert_eq!(error, KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull));
            self.producer.poll(Duration::from_millis(10));
            record = unsent;
        }
    }

    pub fn send_to(&self, topic: &str, partition: i32, key: Option<&str>, value: &[u8]) {
        self.producer
            .send(BaseRecord { key, ..BaseRecord::to(topic).partition(partition).payload(value) })
            .unwrap();
    }

    /// Closes every window that input up to now can have opened, and waits until the hours are published.
    pub fn close_all(&self, run: &mut Process) {
        let last_hour = super::now().hour();
        let later = super::now() + 2 * Hour::MILLIS;
        let heartbeat = serde_json::to_vec(&Heartbeat::Recorded { at: later }).unwrap();
        for partition in 0..self.partitions(Topic::Flows) {
            let headers = OwnedHeaders::new().insert(Header { key: "heartbeat", value: Some("1") });
            let record = BaseRecord::<(), _>::to(&self.input).partition(partition).payload(&heartbeat);
            self.producer.send(record.headers(headers).timestamp(later.0)).unwrap();
        }
        self.flush();
        wait_until("the last hour is closed", || {
            run.assert_running();
            std::thread::sleep(Duration::from_millis(200));
            self.values::<DeviceForecast>(Topic::DeviceForecasts)
                .iter()
                .any(|forecast| forecast.origin > last_hour)
        });
    }

    /// As `collect` would write it, to the partition that Kafka's Java client would choose.
    pub fn datagram(&self, export: &Export, partitions: u32) {
        let key = export.exporter.to_string();
        self.send(
            java_partition(key.as_bytes(), partitions),
            &key,
            &export.payload,
            &[("received", &export.received.0.to_string())],
        );
    }

    pub fn heartbeat(&self, heartbeat: &Heartbeat, partitions: u32) {
        let json = serde_json::to_vec(heartbeat).unwrap();
        (0..partitions).for_each(|partition| self.send(partition as i32, "", &json, &[("heartbeat", "1")]));
    }

    /// Deletes a partition's messages before `offset`, as retention would.
    pub fn delete_before(&self, topic: Topic, partition: i32, offset: Offset) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.name(topic), partition, offset).unwrap();
        block_on(self.admin().delete_records(&list, &AdminOptions::new())).unwrap();
    }

    /// The totals of the counters topic.
    pub fn counters(&self) -> BTreeMap<String, u64> {
        let latest: BTreeMap<_, _> = self
            .values::<Counters>(Topic::Counters)
            .into_iter()
            .map(|of| ((of.role, of.slot), of.counters))
            .collect();
        let mut totals = BTreeMap::new();
        latest.into_values().flatten().for_each(|(name, amount)| *totals.entry(name).or_default() += amount);
        totals
    }

    pub fn flush(&self) {
        self.producer.flush(TIMEOUT).unwrap();
    }

    pub fn partitions(&self, topic: Topic) -> i32 {
        self.partitions_of(&self.name(topic))
    }

    pub fn partitions_of(&self, topic: &str) -> i32 {
        self.producer.client().fetch_metadata(Some(topic), TIMEOUT).unwrap().topics()[0].partitions().len()
            as i32
    }

    pub fn setting(&self, topic: Topic, name: &str) -> String {
        let answer = block_on(
            self.admin()
                .describe_configs([&ResourceSpecifier::Topic(&self.name(topic))], &AdminOptions::new()),
        );
        answer.unwrap().remove(0).unwrap().get(name).unwrap().value.clone().unwrap()
    }

    /// A `read_committed` reader of these topics, from `start` on.
    pub fn reader(&self, topics: &[Topic], start: Offset) -> BaseConsumer {
        self.reader_of(&Vec::from_iter(topics.iter().map(|&topic| self.name(topic))), start)
    }

    fn reader_of(&self, topics: &[String], start: Offset) -> BaseConsumer {
        let mut list = TopicPartitionList::new();
        for topic in topics {
            (0..self.partitions_of(topic))
                .for_each(|partition| list.add_partition_offset(topic, partition, start).unwrap());
        }
        let mut config = self.client();
        config
            .set("group.id", "test-reader")
            .set("enable.auto.commit", "false")
            .set("isolation.level", "read_committed");
        config
            .set("enable.partition.eof", "true")
            .set("fetch.queue.backoff.ms", "10")
            .set("fetch.wait.max.ms", "50");
        let consumer: BaseConsumer = config.set("auto.offset.reset", "earliest").create().unwrap();
        consumer.assign(&list).unwrap();
        consumer
    }

    pub fn scan(&self, topic: Topic, start: Offset, visit: impl FnMut(OwnedMessage)) {
        self.scan_named(&self.name(topic), start, visit);
    }

    pub fn scan_named(&self, topic: &str, start: Offset, mut visit: impl FnMut(OwnedMessage)) {
        let mut unfinished = self.partitions_of(topic);
        let consumer = self.reader_of(&[topic.to_owned()], start);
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
            anomalies: self.values(Topic::Anomalies),
            gaps: self.values(Topic::Gaps),
        }
        .without_loads()
    }

    pub fn last_second(&self) -> Option<Second> {
        self.values_from::<Rate>(Topic::Rates, Offset::OffsetTail(50)).pop().map(|rate| rate.second)
    }

    pub fn last_load_origin(&self) -> Option<FiveMinutes> {
        self.values_from::<Load>(Topic::Loads, Offset::OffsetTail(50)).pop().map(|load| load.as_of)
    }

    pub fn last_hour(&self) -> Option<Hour> {
        self.values::<Threshold>(Topic::Thresholds).iter().map(|threshold| threshold.hour).max()
    }

    /// The thresholds tell only of the first shard's worker.
    pub fn wait_for_all_shards(&self, received: Second) {
        wait_until("every shard has closed its hours", || {
            let mut closed = BTreeMap::new();
            self.scan(Topic::DeviceState, Offset::Beginning, |message| {
                if message.key().unwrap().ends_with(b"/position#0") {
                    let position: HistoryPosition =
                        flowseer_state::decode(message.payload().unwrap()).unwrap();
                    closed.insert(message.partition(), position.last_closed);
                }
            });
            closed.values().filter(|&&hour| hour >= Some((received - 120).hour() - 1)).count() == SHARDS
        });
    }

    /// Waits until the roles have closed all that input up to `received` lets them.
    pub fn wait_for(&self, run: &mut Process, received: Second) {
        wait_until(&format!("everything before {received} is closed"), || {
            run.assert_running();
            std::thread::sleep(Duration::from_millis(200));
            self.last_second() >= Some(received - 1) && self.last_hour() >= Some((received - 120).hour() - 1)
        });
    }
}

/// MurmurHash2 with the seed that Kafka's Java client uses.
pub fn java_partition(key: &[u8], partitions: u32) -> i32 {
    let mix = |value: u32| value.wrapping_mul(0x5bd1_e995);
    let (words, tail) = key.as_chunks();
    let mut hash = words.iter().fold(0x9747_b28c ^ key.len() as u32, |hash, &word| {
        let word = mix(u32::from_le_bytes(word));
        mix(hash) ^ mix(word ^ word >> 24)
    });
    if !tail.is_empty() {
        hash = mix(hash ^ tail.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte)));
    }
    hash = mix(hash ^ hash >> 13);
    (((hash ^ hash >> 15) & 0x7fff_ffff) % partitions) as i32
}
