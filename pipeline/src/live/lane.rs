//! What the two lanes have in common.

use anyhow::{Context, Result, ensure};
use flowseer_operators::partial::Partial;
use flowseer_schemas::stored;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde::de::DeserializeOwned;

use super::dead_letters::DeadLetters;
use crate::kafka::worker::{Outbox, Stamp, StoredSettings};

/// A backlog is committed in transactions of about this many messages; one hour is never divided.
pub const MESSAGES_PER_TRANSACTION: usize = 20_000;

/// Marks sums, in this release and all later ones. Those of format version 1 may also have no key.
pub const SUMS_KEY: &[u8] = b"sums";

/// Reads the partial sums in a lane's input.
pub struct SumsReader {
    settings: StoredSettings,
    dead_letters: DeadLetters,
}

impl SumsReader {
    pub fn new(settings: StoredSettings) -> Self {
        Self { settings, dead_letters: DeadLetters::default() }
    }

    /// None for a message that is not flowseer's, which is set aside. Sums that this worker cannot use are an error,
    /// since going on without them would publish wrong numbers.
    pub fn read<Row: DeserializeOwned>(
        &mut self,
        message: &BorrowedMessage<'_>,
        outbox: &mut Outbox,
    ) -> Result<Option<Partial<Row>>> {
        let payload = message.payload().unwrap_or_default();
        let place = || format!("{}, offset {}", message.topic(), message.offset());
        if let Some((&version, body)) =
            payload.split_first().filter(|(version, _)| **version > stored::VERSION)
        {
            let has_our_stamp =
                postcard::from_bytes::<Stamp>(body).is_ok_and(|stamp| stamp.1 == self.settings.stamp().1);
            ensure!(
                message.key() != Some(SUMS_KEY) && !has_our_stamp,
                "{}: a newer release wrote these sums, in format version {version}, and this one reads version {}. \
                 Upgrade this worker too; it carries on from here, and nothing is lost",
                place(),
                stored::VERSION
            );
        }
        let reason = match stored::decode::<(Stamp, Partial<Row>)>(payload) {
            Ok((stamp, partial)) if partial.report.partition < partial.report.partitions => {
                self.settings.check(stamp).with_context(place)?;
                return Ok(Some(partial));
            }
            _ => "it is not a partial sum of flowseer's",
        };
        outbox.set_aside(self.dead_letters.of_message(message, reason));
        Ok(None)
    }
}
