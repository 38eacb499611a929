//! Cuts the sums of one commit into messages that a broker accepts.
//!
//! Only the last message for a stage or a shard carries the watermarks, so no window closes before all its sums are in.

use anyhow::Result;
use flowseer_kafka::producer::{Outgoing, headers};
use flowseer_operators::aggregate::Aggregated;
use flowseer_schemas::topics::Topic;
use flowseer_state::loads::{LoadSums, PointLoads, WindowSums};
use flowseer_state::sums::{
    CountDetails, DETAILS_HEADER, DeviceSums, MESSAGE_KEY, PointSums, RateCounts, Stamped, StreamCounts,
    WatermarkUpdate,
};
use flowseer_state::{Stored, encode};

use crate::live::host::Outbox;
use crate::live::settings::Stamps;

/// At under 100 bytes a value, a message stays below a broker's default limit.
const VALUES_PER_MESSAGE: usize = 9_000;
/// A second's sample takes up to 3 kB.
const SAMPLES_PER_MESSAGE: usize = 250;
/// An interface's name takes up to 300 bytes.
const NAMES_PER_MESSAGE: usize = 2_500;

/// A partial commit gets only the rate stage's.
pub fn send(
    Stamps { own: stamp, version_1 }: Stamps,
    aggregated: &mut Aggregated,
    outbox: &mut Outbox,
) -> Result<()> {
    for (counts, details) in aggregated.rate_counts().into_iter().flat_map(rate_messages) {
        let headers = headers(&[(DETAILS_HEADER, &encode(&Stamped(stamp, details))?)]);
        outbox
            .messages
            .push(Outgoing { headers, ..message(Topic::RateCounts, 0, &Stamped(version_1, counts))? });
    }
    if outbox.is_partial {
        return Ok(());
    }
    for (shard, sums) in (0..).zip(aggregated.device_sums()) {
        for sums in device_messages(sums) {
            outbox.messages.push(message(Topic::DeviceSums, shard, &Stamped(stamp, sums))?);
        }
    }
    for sums in load_messages(aggregated.load_sums()) {
        outbox.messages.push(message(Topic::LoadSums, 0, &Stamped(stamp, sums))?);
    }
    Ok(())
}

fn message(topic: Topic, partition: i32, sums: &impl Stored) -> Result<Outgoing> {
    Ok(Outgoing {
        partition: Some(partition),
        ..Outgoing::new(topic, Some(MESSAGE_KEY.to_vec()), Some(encode(sums)?))
    })
}

fn rate_messages(
    (RateCounts { streams, update }, mut details): (RateCounts, CountDetails),
) -> Vec<(RateCounts, CountDetails)> {
    let no_news =
        WatermarkUpdate { partition: update.partition, partitions: update.partitions, ..Default::default() };
    let earlier = |streams, samples| {
        (RateCounts { streams, update: no_news.clone() }, CountDetails { counted: Vec::new(), samples })
    };
    let pieces = streams.iter().flat_map(|StreamCounts { stream, counts }| {
        counts
            .chunks(VALUES_PER_MESSAGE)
            .map(|counts| (counts.len(), StreamCounts { stream: stream.clone(), counts: counts.to_vec() }))
    });
    let (full, last) = pack(pieces);
    let mut messages = Vec::from_iter(full.into_iter().map(|streams| earlier(streams, Vec::new())));
    while details.samples.len() > SAMPLES_PER_MESSAGE {
        messages.push(earlier(
            Vec::new(),
            details.samples.split_off(details.samples.len() - SAMPLES_PER_MESSAGE),
        ));
    }
    messages.push((RateCounts { streams: last, update }, details));
    messages
}

fn device_messages(sums: DeviceSums) -> Vec<DeviceSums> {
    let (full, points) = pack(sums.points.into_iter().flat_map(cut));
    let outages = sums
        .outages
        .chunks(VALUES_PER_MESSAGE)
        .map(|outages| DeviceSums { outages: outages.to_vec(), ..DeviceSums::default() });
    let full = full.into_iter().map(|points| DeviceSums { points, ..DeviceSums::default() });
    full.chain(outages).chain([DeviceSums { points, outages: Vec::new(), ..sums }]).collect()
}

fn load_messages(LoadSums { windows, names, outages, counted, updates }: LoadSums) -> Vec<LoadSums> {
    let cut = |mut sums: WindowSums| {
        let mut pieces = Vec::new();
        while let Some(first) = sums.loads.rows.keys().rev().nth(VALUES_PER_MESSAGE / 2).cloned() {
            let loads = PointLoads { rows: sums.loads.rows.split_off(&first), ..PointLoads::default() };
            pieces.push((loads.rows.len(), WindowSums { loads, ..sums }));
        }
        // A sampled flow is as large as two rows.
        pieces.push((sums.loads.rows.len() + 2 * sums.loads.sample.flows.len(), sums));
        pieces
    };
    let (full, windows) = pack(windows.into_iter().flat_map(cut));
    let empty = LoadSums::default;
    let mut messages = Vec::from_iter(full.into_iter().map(|windows| LoadSums { windows, ..empty() }));
    messages
        .extend(names.chunks(NAMES_PER_MESSAGE).map(|names| LoadSums { names: names.to_vec(), ..empty() }));
    messages.extend(
        outages.chunks(VALUES_PER_MESSAGE).map(|outages| LoadSums { outages: outages.to_vec(), ..empty() }),
    );
    messages.extend(counted.is_some().then(|| LoadSums { counted, ..empty() }));
    messages.push(LoadSums { windows, updates, ..empty() });
    messages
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
