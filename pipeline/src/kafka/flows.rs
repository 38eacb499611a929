//! Reads and writes the messages of the flows topic.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, ensure};
use flowseer_operators::netflow::Datagram;
use flowseer_schemas::raw::{HEARTBEAT_HEADER, HEARTBEAT_VERSION, Heartbeat, RECEIVED_HEADER};
use flowseer_schemas::topics::Topic;
use flowseer_schemas::{Hour, Millis};
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};
use rdkafka::producer::Producer;
use rdkafka::{Message, Offset};

use super::Cluster;
use super::producer::{Record, Sender};
use super::topics::partition_count;

/// How many messages at the end of each partition are searched for the newest receive time.
const TAIL_MESSAGES: i64 = 1_000;
const MAX_HEARTBEAT_BYTES: usize = 512;

pub enum Raw<'a> {
    Datagram(Datagram<'a>),
    Heartbeat(Heartbeat),
}

fn header<'a>(message: &'a BorrowedMessage<'_>, name: &str) -> Option<&'a [u8]> {
    let headers = message.headers()?;
    // The library panics on a header name that is not UTF-8, unless it is asked to try.
    (0..headers.count()).filter_map(|index| headers.try_get(index)).find(|header| header.key == name)?.value
}

fn one_header(key: &str, value: &str) -> OwnedHeaders {
    OwnedHeaders::new_with_capacity(1).insert(Header { key, value: Some(value) })
}

impl<'a> Raw<'a> {
    /// The error is the reason for setting the message aside.
    pub fn parse(message: &'a BorrowedMessage<'_>, max_skew_millis: i64) -> Result<Self, String> {
        let payload = message.payload().ok_or("the message has no value")?;
        let written = message.timestamp().to_millis().map(Millis);
        let raw = match header(message, HEARTBEAT_HEADER) {
            Some(version) => Self::Heartbeat(heartbeat(version, payload)?),
            None => {
                let received = match header(message, RECEIVED_HEADER) {
                    Some(digits) => {
                        str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).map(Millis)
                    }
                    None => written,
                };
                let received = received.ok_or("the `received` header does not hold Unix milliseconds")?;
                Self::Datagram(Datagram { exporter: exporter(message.key())?.into(), received, payload })
            }
        };
        match raw.time() {
            // One such message would close every window up to its time.
            time if time - written.unwrap_or_else(crate::clock::now) > max_skew_millis => {
                Err(format!("its receive time, {time}, is ahead of its Kafka timestamp"))
            }
            time if time < Millis(0) => Err(format!("its receive time, {time}, is before 1970")),
            _ => Ok(raw),
        }
    }

    fn time(&self) -> Millis {
        match self {
            Self::Datagram(datagram) => datagram.received,
            Self::Heartbeat(heartbeat) => heartbeat.time(),
        }
    }
}

fn exporter(key: Option<&[u8]>) -> Result<IpAddr, &'static str> {
    let key = key.and_then(|key| str::from_utf8(key).ok()).unwrap_or_default();
    key.parse()
        .or_else(|_| key.parse().map(|socket: SocketAddr| socket.ip()))
        .map_err(|_| "its key is not the exporter's IP address")
}

fn heartbeat(version: &[u8], payload: &[u8]) -> Result<Heartbeat, String> {
    if version != HEARTBEAT_VERSION.as_bytes() || payload.len() > MAX_HEARTBEAT_BYTES {
        return Err(format!(
            "it is not a heartbeat of version {HEARTBEAT_VERSION} and at most {MAX_HEARTBEAT_BYTES} bytes"
        ));
    }
    match serde_json::from_slice(payload).map_err(|error| format!("the heartbeat is invalid: {error}"))? {
        Heartbeat::Live { from, to, .. } if !(0..=Hour::MILLIS).contains(&(to - from)) => {
            Err("a heartbeat must vouch for between no time and an hour".to_owned())
        }
        heartbeat => Ok(heartbeat),
    }
}

pub struct FlowsWriter {
    cluster: Cluster,
    topic: String,
    partitions: i32,
    sender: Sender,
}

impl FlowsWriter {
    pub fn open(cluster: &Cluster) -> Result<Self> {
        cluster.create_topics(&[Topic::Flows])?;
        let (topic, sender) = (cluster.config.topic(Topic::Flows), Sender::new(cluster, None)?);
        let partitions = partition_count(sender.producer.client(), &topic)? as i32;
        Ok(Self { cluster: cluster.clone(), topic, partitions, sender })
    }

    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// Time only moves forward in the topic: older flows would be late, or counted a second time.
    pub fn refuse_old_history(&self, first: Millis, first_payload: Option<&[u8]>) -> Result<()> {
        let tails: Vec<_> =
            (0..self.partitions).map(|partition| (partition, Offset::OffsetTail(TAIL_MESSAGES))).collect();
        let (mut newest, mut repeated) = (None, false);
        self.cluster.read_to_end(&self.topic, &tails, |message| {
            if let Ok(raw) = Raw::parse(message, Hour::MILLIS) {
                newest = newest.max(Some(raw.time()));
                repeated |= raw.time() == first && message.payload() == first_payload;
            }
            Ok(())
        })?;
        ensure!(
            newest <= Some(first) && !repeated,
            "{} already holds flows up to {}, and these start at {first}; use another `kafka.prefix` for them",
            self.topic,
            newest.unwrap_or(first),
        );
        Ok(())
    }

    pub fn datagram(&mut self, datagram: Datagram<'_>) -> Result<()> {
        let (key, headers) = (
            datagram.exporter.ip().to_string(),
            one_header(RECEIVED_HEADER, &datagram.received.0.to_string()),
        );
        self.send(Record::to(&self.topic).key(key.as_bytes()).payload(datagram.payload).headers(headers))
    }

    pub fn heartbeat(&mut self, heartbeat: &Heartbeat) -> Result<()> {
        let json = serde_json::to_vec(heartbeat)?;
        (0..self.partitions).try_for_each(|partition| {
            let headers = one_header(HEARTBEAT_HEADER, HEARTBEAT_VERSION);
            self.send(Record::to(&self.topic).partition(partition).payload(&json[..]).headers(headers))
        })
    }

    fn send(&self, record: Record<'_>) -> Result<()> {
        self.sender.send(record).with_context(|| format!("cannot write to {}", self.topic))
    }

    pub fn finish(&mut self) -> Result<()> {
        self.sender.drain().with_context(|| format!("cannot write to {}", self.topic))
    }
}
