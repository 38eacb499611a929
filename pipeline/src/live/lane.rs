//! What the two lanes have in common.

use anyhow::{Context, Result};
use flowseer_operators::partial::Partial;
use flowseer_schemas::stored;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde::de::DeserializeOwned;

use crate::kafka::worker::StoredSettings;

/// A backlog is committed in transactions of about this many messages; one hour is never divided.
pub const MESSAGES_PER_TRANSACTION: usize = 20_000;

pub fn partial<Row: DeserializeOwned>(
    message: &BorrowedMessage<'_>,
    settings: &StoredSettings,
) -> Result<Partial<Row>> {
    let read = || {
        let (stamp, partial) = stored::decode(message.payload().unwrap_or_default())?;
        settings.check(stamp).map(|()| partial)
    };
    read().with_context(|| format!("{}, offset {}", message.topic(), message.offset()))
}
