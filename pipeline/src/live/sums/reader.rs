//! Reads a stage's input: sums, and the history that `produce` has put among them.

use anyhow::{Context, Result, ensure};
use flowseer_kafka::headers_of;
use flowseer_state::Stored;
use flowseer_state::sums::{
    CountDetails, DETAILS_HEADER, HISTORY_KEY, MESSAGE_KEY, RateCounts, Stamp, Stamped, WatermarkUpdate,
};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use crate::live::dead_letters::{DeadLetters, set_aside};
use crate::live::host::Outbox;
use crate::live::settings::StoredSettings;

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
    pub fn read<T>(
        &mut self,
        message: &BorrowedMessage<'_>,
        outbox: &mut Outbox,
        updates: fn(&T) -> &[WatermarkUpdate],
    ) -> Result<Option<T>>
    where
        Stamped<T>: Stored,
    {
        let decoded = self.decode(message, updates)?;
        self.check(message, decoded, outbox)
    }

    fn decode<T>(
        &self,
        message: &BorrowedMessage<'_>,
        updates: fn(&T) -> &[WatermarkUpdate],
    ) -> Result<Option<Stamped<T>>>
    where
        Stamped<T>: Stored,
    {
        let payload = message.payload().unwrap_or_default();
        let readable = <Stamped<T>>::VERSION;
        if let Some((&version, body)) = payload.split_first().filter(|(version, _)| **version > readable) {
            let has_our_stamp = postcard::from_bytes::<Stamp>(body)
                .is_ok_and(|stamp| stamp.1 == self.settings.stamps().own.1);
            ensure!(
                message.key() != Some(MESSAGE_KEY) && !has_our_stamp,
                "{}: a newer release wrote these sums, in format version {version}, and this one reads version {readable}. \
                 Upgrade this worker too; it carries on from here, and nothing is lost",
                place(message),
            );
        }
        let is_sound = |Stamped(_, sums): &Stamped<T>| {
            updates(sums).iter().all(|update| update.partition < update.partitions)
        };
        Ok(flowseer_state::decode(payload).ok().filter(is_sound))
    }

    /// As [`Self::read`], for the rate stage.
    pub fn read_counts(
        &mut self,
        message: &BorrowedMessage<'_>,
        outbox: &mut Outbox,
    ) -> Result<Option<(RateCounts, CountDetails)>> {
        let decoded = self.decode(message, |counts: &RateCounts| std::slice::from_ref(&counts.update))?;
        let with_details = |Stamped(stamp, counts)| {
            let Stamped(stamp, details) = match headers_of(message)
                .find(|(name, _)| *name == DETAILS_HEADER.as_bytes())
            {
                Some((_, details)) => {
                    flowseer_state::decode(details.unwrap_or_default()).with_context(|| place(message))?
                }
                None => Stamped(
                    stamp,
                    CountDetails { counted: self.settings.streams_of_version_1(stamp), samples: Vec::new() },
                ),
            };
            anyhow::Ok(Stamped(stamp, (counts, details)))
        };
        let decoded = decoded.map(with_details).transpose()?;
        self.check(message, decoded, outbox)
    }

    /// Returns whether the message was history. `take` says whether it had room for it.
    pub fn read_history<T: Stored>(
        &mut self,
        message: &BorrowedMessage<'_>,
        outbox: &mut Outbox,
        take: impl FnOnce(T) -> flowseer_operators::Result<bool>,
    ) -> Result<bool> {
        if message.key() != Some(HISTORY_KEY) {
            return Ok(false);
        }
        let refusal = match flowseer_state::decode(message.payload().unwrap_or_default()) {
            Ok(history) => {
                (!take(history)?).then(|| "too much history is waiting for the next close".to_owned())
            }
            Err(error) => Some(format!("it is not history of flowseer's: {error}")),
        };
        refusal
            .into_iter()
            .for_each(|reason| set_aside(outbox, self.dead_letters.of_message(message, &reason)));
        Ok(true)
    }

    /// As [`Self::read`], for what the caller has made of the message.
    pub fn check<T>(
        &mut self,
        message: &BorrowedMessage<'_>,
        decoded: Option<Stamped<T>>,
        outbox: &mut Outbox,
    ) -> Result<Option<T>> {
        let Some(Stamped(stamp, sums)) = decoded else {
            set_aside(outbox, self.dead_letters.of_message(message, "it is not a partial sum of flowseer's"));
            return Ok(None);
        };
        self.settings.check(stamp).with_context(|| place(message))?;
        Ok(Some(sums))
    }
}

fn place(message: &BorrowedMessage<'_>) -> String {
    format!("{}, partition {}, offset {}", message.topic(), message.partition(), message.offset())
}
