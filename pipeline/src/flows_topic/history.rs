//! Reads one partition of a flows topic from a receive time on, without joining a group.
//!
//! Produced history carries today's Kafka timestamps, so the broker's index by time is of no use. Receive times
//! rise through a partition, give or take late messages, so the offset is found by bisection.

use anyhow::{Result, ensure};
use flowseer_schemas::Millis;
use rdkafka::consumer::Consumer;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use super::reader::{FlowsReader, newest_time};
use flowseer_kafka::{Cluster, REQUEST_TIMEOUT, Read, Reader, offset_list, timed_out};

pub const GROUP: &str = "backtest";
/// A place is judged by the newest of this many messages, so a late one cannot make it look early.
const PROBED_MESSAGES: i64 = 32;

pub struct History {
    reader: Reader,
    topic: String,
    partition: i32,
    pub position: i64,
    /// Where the partition ended when it was opened.
    pub end: i64,
    /// The receive time at which it starts, if that is after the time asked for.
    pub starts_late: Option<Millis>,
    /// Whether messages from the time asked for may have been deleted.
    pub is_cut: bool,
}

impl History {
    pub fn open(
        cluster: &Cluster,
        topic: &str,
        partition: u32,
        since: Millis,
        flows: &mut FlowsReader,
    ) -> Result<Self> {
        let reader = cluster.reader(GROUP, topic, [].into_iter())?;
        let partition = partition as i32;
        let (first, end) = reader.consumer().fetch_watermarks(topic, partition, REQUEST_TIMEOUT)?;
        let mut history = Self {
            reader,
            topic: topic.to_owned(),
            partition,
            position: first,
            end,
            starts_late: None,
            is_cut: false,
        };
        let mut early = first;
        let mut late = end;
        while late - early > PROBED_MESSAGES {
            let middle = early.midpoint(late);
            match history.times_from(middle, flows)?.into_iter().max() {
                Some(time) if time < since => early = middle,
                _ => late = middle,
            }
        }
        let start = history.times_from(early, flows)?.first().copied();
        history.starts_late = start.filter(|&start| start > since);
        history.is_cut = early == first && first > 0 && start.is_none_or(|start| start > since);
        history.seek(early)?;
        Ok(history)
    }

    fn seek(&mut self, offset: i64) -> Result<()> {
        self.position = offset;
        Ok(self
            .reader
            .consumer()
            .assign(&offset_list(&self.topic, [(self.partition, Offset::Offset(offset))].into_iter())?)?)
    }

    fn times_from(&mut self, offset: i64, flows: &mut FlowsReader) -> Result<Vec<Millis>> {
        self.seek(offset)?;
        let mut times = Vec::new();
        // Rubbish tells no time, so the search goes on for a while past it.
        for _ in 0..32 * PROBED_MESSAGES {
            let Some(message) = self.next()?.filter(|_| times.len() < PROBED_MESSAGES as usize) else {
                break;
            };
            times.extend(flows.read(&message).ok().and_then(newest_time));
        }
        Ok(times)
    }

    /// None at the end.
    pub fn next(&mut self) -> Result<Option<BorrowedMessage<'_>>> {
        if self.position >= self.end {
            return Ok(None);
        }
        let Read::Message(message) = self.reader.next(4 * REQUEST_TIMEOUT)?.ok_or_else(timed_out)? else {
            self.position = self.end;
            return Ok(None);
        };
        // Transactions leave holes too, and only the broker can tell those from a deletion.
        if message.offset() > self.position + PROBED_MESSAGES {
            let (first, _) =
                self.reader.consumer().fetch_watermarks(&self.topic, self.partition, REQUEST_TIMEOUT)?;
            ensure!(
                first <= self.position,
                "retention deleted messages of {}, partition {}, while they were being read; run this again",
                self.topic,
                self.partition
            );
        }
        self.position = message.offset() + 1;
        Ok(Some(message).filter(|message| message.offset() < self.end))
    }
}
