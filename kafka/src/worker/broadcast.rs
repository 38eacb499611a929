//! A compacted topic that all workers of a role write and read, within their transactions.
//!
//! Each assignment reads it from the start. Values are cut into chunks as state is, and each chunk begins with a byte
//! that says whether it is the last.

use std::collections::HashMap;

use flowseer_state::Changes;
use rdkafka::Message;
use rdkafka::error::KafkaResult;
use rdkafka::message::BorrowedMessage;

use crate::producer::{Record, Sender};
use crate::state::{CHUNK_BYTES, chunk_of};

pub struct Broadcast {
    pub topic: String,
    /// Values of which only the first chunks have been read.
    arriving: HashMap<String, Vec<u8>>,
}

impl Broadcast {
    pub fn new(topic: String) -> Self {
        Self { topic, arriving: HashMap::new() }
    }

    pub fn write(&self, sender: &Sender, changes: Changes) -> KafkaResult<()> {
        for (entry, value) in changes.0 {
            let chunks = value.as_deref().unwrap_or_default().chunks(CHUNK_BYTES);
            let count = chunks.len();
            for (index, chunk) in chunks.enumerate() {
                let key = format!("{entry}#{index}");
                let payload = [&[u8::from(index + 1 == count)], chunk].concat();
                sender.send(Record::to(&self.topic).key(key.as_bytes()).payload(&payload[..]))?;
            }
        }
        Ok(())
    }

    /// Returns the entry that the message completes. Compaction can leave the tail of an old value, which is skipped.
    pub fn read<'a>(&mut self, message: &'a BorrowedMessage<'_>) -> Option<(&'a str, Vec<u8>)> {
        let (entry, index) = chunk_of(message)?;
        let (&is_last, chunk) = message.payload()?.split_first()?;
        let mut value = self.arriving.remove(entry).filter(|_| index > 0).unwrap_or_default();
        if Some(value.len()) != index.checked_mul(CHUNK_BYTES) {
            return None;
        }
        value.extend_from_slice(chunk);
        if is_last == 0 {
            self.arriving.insert(entry.to_owned(), value);
            return None;
        }
        Some((entry, value))
    }
}
