//! A role's state in a compacted topic. An entry of any size is cut into messages that a broker accepts.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::Result;
use flowseer_schemas::Millis;
use flowseer_schemas::stored::{CHUNK_BYTES, Changes, State};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use tracing::warn;

use super::producer::{Record, Sender};
use super::{Cluster, REQUEST_TIMEOUT, Read, timed_out};

const LASTING_END: Duration = Duration::from_secs(5);
/// Longer than another worker's transaction can stay open, with the broker's delay in noticing.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(45);

pub struct StateTopic {
    name: String,
    /// How many messages each entry has now, so that those it no longer needs get tombstones.
    chunks: HashMap<String, usize>,
    /// The newest timestamp of its messages.
    pub last_written: Millis,
}

impl StateTopic {
    /// Keeps only the entries that are `wanted`.
    pub fn load(
        cluster: &Cluster,
        group: &str,
        name: String,
        wanted: fn(&str) -> bool,
    ) -> Result<(Self, State)> {
        let mut pieces = BTreeMap::<(String, usize), Vec<u8>>::new();
        let (mut last_written, mut strays) = (Millis(0), 0);
        read_committed(cluster, group, &name, Offset::Beginning, |message| {
            let key = message.key().and_then(|key| str::from_utf8(key).ok()?.rsplit_once('#'));
            let Some(key) = key.and_then(|(entry, index)| Some((entry.to_owned(), index.parse().ok()?)))
            else {
                strays += 1;
                return Ok(());
            };
            last_written = last_written.max(Millis(message.timestamp().to_millis().unwrap_or(0)));
            match message.payload().filter(|_| wanted(&key.0)) {
                Some(piece) => pieces.insert(key, piece.to_vec()),
                None => pieces.remove(&key),
            };
            Ok(())
        })?;
        if strays > 0 {
            warn!("{name} holds {strays} messages that are not flowseer's; they are left where they are");
        }
        let (mut state, mut chunks) = (State::new(), HashMap::new());
        for ((entry, index), piece) in pieces {
            chunks.insert(entry.clone(), index + 1);
            state.entry(entry).or_default().extend_from_slice(&piece);
        }
        Ok((Self { name, chunks, last_written }, state))
    }

    pub fn write(&mut self, sender: &Sender, changes: Changes) -> KafkaResult<()> {
        for (entry, value) in changes.0 {
            let pieces: Vec<&[u8]> = value.as_deref().unwrap_or_default().chunks(CHUNK_BYTES).collect();
            let before = self.chunks.remove(&entry).unwrap_or(0);
            for index in 0..before.max(pieces.len()) {
                let key = format!("{entry}#{index}");
                sender.send(Record {
                    payload: pieces.get(index).copied(),
                    ..Record::to(&self.name).key(key.as_bytes())
                })?;
            }
            if !pieces.is_empty() {
                self.chunks.insert(entry, pieces.len());
            }
        }
        Ok(())
    }
}

/// Reads partition 0 from `start` up to what was written before now. The end of the topic will not do for that: other workers keep moving it,
/// and a replica that lags shows it too early.
pub fn read_committed(
    cluster: &Cluster,
    group: &str,
    topic: &str,
    start: Offset,
    mut visit: impl FnMut(&BorrowedMessage<'_>) -> Result<()>,
) -> Result<()> {
    let (written, reader) = (
        wait_for_open_transactions(cluster, topic)?,
        cluster.reader(group, topic, [(0, start)].into_iter())?,
    );
    let (mut position, mut at_end, mut heard, mut answered_at) =
        (start.to_raw().unwrap_or(0).max(0), false, Instant::now(), None);
    while position < written {
        match reader.next(Duration::from_millis(100))? {
            Some(Read::Message(message)) => {
                visit(&message)?;
                (position, at_end, heard) = (message.offset() + 1, false, Instant::now());
                continue;
            }
            Some(Read::End(_)) => (at_end, heard) = (true, Instant::now()),
            // Compaction can take away the last offsets, so an end that stays is believed. An outage is as silent,
            // so the broker has to answer before and after.
            None if at_end && heard.elapsed() > LASTING_END => {
                if reader.0.fetch_watermarks(topic, 0, REQUEST_TIMEOUT)?.1 < written {
                    return Err(timed_out().into());
                }
                if answered_at.replace(position) == Some(position) {
                    break;
                }
                heard = Instant::now();
            }
            None if heard.elapsed() > REQUEST_TIMEOUT => return Err(timed_out().into()),
            None => {}
        }
        // This passes transaction markers, which no message tells of.
        position = reader
            .0
            .position()?
            .find_partition(topic, 0)
            .and_then(|entry| entry.offset().to_raw())
            .unwrap_or(0)
            .max(position);
    }
    Ok(())
}

/// Returns the offset up to which all transactions have ended.
/// A reader stops at the oldest open transaction, and would miss what was committed behind it.
fn wait_for_open_transactions(cluster: &Cluster, topic: &str) -> KafkaResult<i64> {
    let client = |isolation| cluster.client(&[("isolation.level", isolation)]).create::<BaseConsumer>();
    let (_, written) = client("read_uncommitted")?.fetch_watermarks(topic, 0, REQUEST_TIMEOUT)?;
    let (stable, started) = (client("read_committed")?, Instant::now());
    while stable.fetch_watermarks(topic, 0, REQUEST_TIMEOUT)?.1 < written {
        if started.elapsed() > SETTLE_TIMEOUT {
            return Err(timed_out());
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(written)
}
