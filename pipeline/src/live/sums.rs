//! The messages that carry partial sums from `aggregate` to the two stages.

use anyhow::{Context, Result, ensure};
use flowseer_kafka::producer::Outgoing;
use flowseer_operators::aggregate::Aggregated;
use flowseer_schemas::topics::Topic;
use flowseer_state::Stored;
use flowseer_state::sums::{
    DeviceSums, MESSAGE_KEY, PointSums, RateCounts, Stamp, Stamped, StreamCounts, WatermarkUpdate,
};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::dead_letters::{DeadLetters, set_aside};
use super::host::Outbox;
use super::settings::StoredSettings;

/// A stage commits a backlog in transactions of about this many messages; one hour is never divided.
pub const MESSAGES_PER_TRANSACTION: usize = 20_000;
/// At under 100 bytes a value, a message stays below a broker's default limit.
const VALUES_PER_MESSAGE: usize = 9_000;

/// Only the last message for a shard carries the watermarks, so no window closes before all its sums are in.
pub fn send(stamp: Stamp, aggregated: &mut Aggregated, outbox: &mut Outbox) -> Result<()> {
    let is_partial = outbox.is_partial;
    let mut push = |topic, partition, value| {
        let message = Outgoing::new(topic, Some(MESSAGE_KEY.to_vec()), Some(value));
        outbox.messages.push(Outgoing { partition: Some(partition), ..message });
    };
    for RateCounts { streams, update } in aggregated.rate_counts() {
        let no_news = WatermarkUpdate {
            partition: update.partition,
            partitions: update.partitions,
            ..Default::default()
        };
        let pieces = streams.iter().flat_map(|StreamCounts { stream, counts }| {
            counts.chunks(VALUES_PER_MESSAGE).map(|counts| {
                (counts.len(), StreamCounts { stream: stream.clone(), counts: counts.to_vec() })
            })
        });
        let (full, last) = pack(pieces);
        for (streams, update) in
            full.into_iter().map(|streams| (streams, no_news.clone())).chain([(last, update)])
        {
            push(
                Topic::RateCounts,
                0,
                flowseer_state::encode(&Stamped(stamp, RateCounts { streams, update }))?,
            );
        }
    }
    if is_partial {
        return Ok(());
    }
    for (shard, sums) in (0..).zip(aggregated.device_sums()) {
        let (full, points) = pack(sums.points.into_iter().flat_map(cut));
        let outages = sums
            .outages
            .chunks(VALUES_PER_MESSAGE)
            .map(|outages| DeviceSums { outages: outages.to_vec(), ..DeviceSums::default() });
        let full = full.into_iter().map(|points| DeviceSums { points, ..DeviceSums::default() });
        for sums in full.chain(outages).chain([DeviceSums { points, outages: Vec::new(), ..sums }]) {
            push(Topic::DeviceSums, shard, flowseer_state::encode(&Stamped(stamp, sums))?);
        }
    }
    Ok(())
}

/// Into pieces that fit a message, each with its number of values.
fn cut(mut sums: PointSums) -> Vec<(usize, PointSums)> {
    let size = |sums: &PointSums| sums.devices.len() + sums.sample.len();
    let mut pieces = Vec::new();
    while size(&sums) > VALUES_PER_MESSAGE {
        let devices = sums.devices.split_off(sums.devices.len().saturating_sub(VALUES_PER_MESSAGE));
        let sample =
            sums.sample.split_off(sums.sample.len().saturating_sub(VALUES_PER_MESSAGE - devices.len()));
        pieces.push((VALUES_PER_MESSAGE, PointSums { devices, sample, ..sums }));
    }
    pieces.push((size(&sums), sums));
    pieces
}

/// Gathers pieces into the messages that are full, and the last one.
fn pack<T>(pieces: impl Iterator<Item = (usize, T)>) -> (Vec<Vec<T>>, Vec<T>) {
    let mut full = Vec::new();
    let mut last = Vec::new();
    let mut size = 0;
    for (values, piece) in pieces {
        if size + values > VALUES_PER_MESSAGE {
            full.push(std::mem::take(&mut last));
            size = 0;
        }
        last.push(piece);
        size += values + 1;
    }
    (full, last)
}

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
        let payload = message.payload().unwrap_or_default();
        let readable = <Stamped<T>>::VERSION;
        if let Some((&version, body)) = payload.split_first().filter(|(version, _)| **version > readable) {
            let has_our_stamp =
                postcard::from_bytes::<Stamp>(body).is_ok_and(|stamp| stamp.1 == self.settings.stamp().1);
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
        self.check(message, flowseer_state::decode(payload).ok().filter(is_sound), outbox)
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
