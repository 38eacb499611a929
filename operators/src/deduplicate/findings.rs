//! What was found of the overlaps of an hour, for people to read. No volume depends on it.

use std::cmp::Reverse;

use flowseer_schemas::messages::Overlap;
use flowseer_state::devices::{PairTotal, PairTotals};
use flowseer_state::sums::{Point, Side};

const MAX_LISTED: usize = 100;
const MIN_ALIKE_DEVICES: u64 = 8;

/// One exporter's points are told apart by their process, which is otherwise only noise.
fn name(point: Point, other: Point) -> String {
    let mut name = point.exporter.specified().map_or("(unnamed)".to_owned(), |exporter| exporter.to_string());
    if point.exporter == other.exporter && point.process != other.process {
        name += &format!(" process {}.{}", point.process >> 32, point.process as u32);
    }
    if point.side == Side::Egress {
        name += " egress";
    }
    name
}

/// From all shards' totals.
pub fn overlaps<'a>(shards: impl Iterator<Item = &'a PairTotals>) -> Vec<Overlap> {
    let mut all = PairTotals::new();
    for (pair, more) in shards.flatten() {
        let sum = all.entry(*pair).or_default();
        sum.bytes = sum.bytes.saturating_add(more.bytes);
        sum.duplicate_bytes = sum.duplicate_bytes.saturating_add(more.duplicate_bytes);
        sum.devices += more.devices;
        sum.alike_devices += more.alike_devices;
    }
    let describe = |((point, with), total): ((Point, Point), PairTotal)| {
        let PairTotal { bytes, duplicate_bytes, devices, alike_devices } = total;
        let suspected =
            duplicate_bytes == 0 && alike_devices >= MIN_ALIKE_DEVICES && 5 * alike_devices >= 4 * devices;
        (duplicate_bytes > 0 || suspected).then(|| Overlap {
            point: name(point, with),
            with: name(with, point),
            bytes,
            duplicate_bytes,
            suspected,
        })
    };
    let mut overlaps = Vec::from_iter(all.into_iter().filter_map(describe));
    overlaps.sort_by_key(|overlap| Reverse((overlap.suspected, overlap.duplicate_bytes)));
    overlaps.truncate(MAX_LISTED);
    overlaps
}
