//! The union of what several points saw of each device, in one window. For loads, a group takes the device's place.

use std::cmp::Reverse;
use std::hash::Hash;

use flowseer_state::devices::{Bytes, Channel, MatchTable, Matches, PairTotal, PairTotals};
use flowseer_state::sums::{DeviceBytes, NO_HASH, Point, RECEIVED, SENT, Side};

use super::average::average;
use super::layout::{LARGEST, Layout, pair};
use super::matching::{Index, PointSamples, Shared, record};
use super::view::{View, total_bytes};

/// For the size of a sampling error, which orders points and says whether their estimates agree.
const TYPICAL_PACKET_BYTES: f64 = 1_000.0;

/// Smaller volumes are too often the same by chance.
const MIN_TELLING_BYTES: u64 = 100_000;

/// One channel of one device that more than one point has seen, with the largest first.
type Traffic<'a, Owner> = ((&'a Owner, Channel), Vec<View>);

/// What points have reported for one window. The owner of a row is its device, or the part of a load.
pub struct Overlap<'a, Owner> {
    points: &'a [Point],
    /// In order of device. A row names its point by its place in `points`.
    rows: &'a [(Owner, u32, DeviceBytes)],
    index: Index<'a, Owner>,
}

impl<'a, Owner: Eq + Hash> Overlap<'a, Owner> {
    pub fn new(
        points: &'a [Point],
        rows: &'a [(Owner, u32, DeviceBytes)],
        samples: &'a PointSamples<Owner>,
    ) -> Self {
        Self { points, rows, index: Index::new(samples) }
    }

    /// The rows of each device that more than one point has seen.
    fn shared_devices(&self) -> impl Iterator<Item = &'a [(Owner, u32, DeviceBytes)]> + use<'a, Owner> {
        self.rows.chunk_by(|a, b| a.0 == b.0).filter(|rows| rows.len() > 1)
    }

    /// The channels of the device that these rows are of.
    fn traffic(&self, rows: &'a [(Owner, u32, DeviceBytes)]) -> impl Iterator<Item = Traffic<'a, Owner>> {
        let point = |place: u32| self.points[place as usize];
        let is_undirected = rows.iter().any(|&(_, place, _)| point(place).side == Side::Undirected);
        let channels: &[(Channel, &[usize])] = match is_undirected {
            true => &[(Channel::Both, &[SENT, RECEIVED])],
            false => &[(Channel::Sent, &[SENT]), (Channel::Received, &[RECEIVED])],
        };
        let traffic = move |&(channel, directions): &(Channel, &[usize])| {
            let mut views: Vec<View> = Vec::with_capacity(rows.len());
            for (_, place, seen) in rows {
                let point =
                    if is_undirected { Point::undirected(point(*place).exporter) } else { point(*place) };
                let bytes = directions
                    .iter()
                    .fold(0, |sum: u64, &direction| sum.saturating_add(seen.bytes[direction]));
                let lowest_hash =
                    directions.iter().fold(NO_HASH, |low, &direction| low.min(seen.lowest_hash[direction]));
                match views.iter_mut().find(|view| is_undirected && view.point == point) {
                    Some(view) => {
                        view.bytes = view.bytes.saturating_add(bytes);
                        view.lowest_hash = view.lowest_hash.min(lowest_hash);
                    }
                    None if bytes > 0 => {
                        views.push(View { point, bytes, variance: 0.0, least_bytes: 0, lowest_hash })
                    }
                    None => {}
                }
            }
            for view in &mut views {
                view.variance = view.bytes as f64
                    * f64::from(self.index.sampling_rate(view.point) - 1)
                    * TYPICAL_PACKET_BYTES;
                view.least_bytes =
                    view.bytes.saturating_sub((2.0 * view.variance.sqrt()) as u64).max(view.bytes / 4).max(1);
            }
            views.sort_by_key(|view| (Reverse(view.least_bytes), view.point));
            ((&rows[0].0, channel), views)
        };
        channels.iter().map(traffic)
    }

    fn shared_traffic(&self) -> impl Iterator<Item = Traffic<'a, Owner>> {
        self.shared_devices().flat_map(|rows| self.traffic(rows))
    }

    /// The first pass: each point against each larger one, on the devices that both have seen.
    pub fn compare_pairs(&self) -> MatchTable {
        let mut pairs = MatchTable::new();
        for (key, views) in self.shared_traffic() {
            for (place, smaller) in views.iter().enumerate() {
                let is_compared = |&(rank, larger): &(usize, &View)| {
                    rank < LARGEST || larger.point.exporter == smaller.point.exporter
                };
                for (_, larger) in views[..place].iter().enumerate().filter(is_compared) {
                    let matches = pairs.entry(pair(key.1, smaller.point, larger.point)).or_default();
                    compare(&self.index, key, smaller, &[*larger], matches);
                }
            }
        }
        pairs
    }

    /// The second pass: each point outside a device's base against those that count before it.
    pub fn compare_with_counted(&self, layout: &Layout) -> MatchTable {
        let mut overlaps = MatchTable::new();
        for (key, views) in self.shared_traffic() {
            for (view, counted) in layout.further_points(key.1, &views).1 {
                let matches = overlaps.entry((key.1, view.point, counted[0].point)).or_default();
                compare(&self.index, key, &view, &counted, matches);
            }
        }
        overlaps
    }

    /// The true bytes of each device that several points have seen, in order of device. `totals` notes what was
    /// left out.
    pub fn unions(
        &self,
        layout: &Layout,
        overlaps: &MatchTable,
        totals: &mut PairTotals,
    ) -> Vec<(&'a Owner, Bytes)> {
        let verdicts = Shared::of_all(overlaps);
        let mut union = |(key, views): Traffic<'a, Owner>| {
            let (base, further) = layout.further_points(key.1, &views);
            let shared = |one: &View, other: &View| {
                verdicts.get(&(key.1, one.point, other.point)).copied().unwrap_or(Shared::Nothing)
            };
            let mut bytes = 0;
            let mut copies = Vec::new();
            if let ([larger, smaller], []) = (&views[..], &further[..])
                && smaller.bytes >= MIN_TELLING_BYTES
                && layout.declared(larger.point, smaller.point).is_none()
            {
                let total = total_of(totals, larger, smaller);
                total.devices += 1;
                total.alike_devices += u64::from(larger.bytes.abs_diff(smaller.bytes) <= larger.bytes / 100);
            }
            for (view, counted) in &further {
                let is_declared =
                    counted.iter().any(|other| layout.declared(view.point, other.point) == Some(true));
                let own = match shared(view, &counted[0]) {
                    _ if is_declared => 0,
                    Shared::All => {
                        copies.push((*view, &counted[..]));
                        0
                    }
                    Shared::Nothing => view.bytes,
                    Shared::Share(share) => estimate_own_bytes(&self.index, key, view, counted, share),
                };
                bytes = own.saturating_add(bytes);
                let total = total_of(totals, view, &counted[0]);
                total.bytes = total.bytes.saturating_add(view.bytes);
                total.duplicate_bytes = total.duplicate_bytes.saturating_add(view.bytes - own);
            }
            bytes.saturating_add(average(&base, &copies, |one, other| shared(one, other) == Shared::All))
        };
        let mut unions = Vec::new();
        for rows in self.shared_devices() {
            let mut channels = self.traffic(rows).map(&mut union);
            let bytes = match (channels.next().unwrap_or(0), channels.next()) {
                (sent, Some(received)) => Bytes::Directed([sent, received]),
                (both, None) => Bytes::Undirected(both),
            };
            unions.push((&rows[0].0, bytes));
        }
        unions
    }
}

fn total_of<'a>(totals: &'a mut PairTotals, one: &View, other: &View) -> &'a mut PairTotal {
    totals.entry((one.point.max(other.point), one.point.min(other.point))).or_default()
}

fn compare<'a, Owner: Eq + Hash>(
    index: &Index<'a, Owner>,
    key: (&'a Owner, Channel),
    view: &View,
    others: &[View],
    matches: &mut Matches,
) {
    index.trials(key, view.point, others).for_each(|(flow, trial)| record(matches, flow, trial));
    if view.lowest_hash == NO_HASH {
        return;
    }
    // A hash below all of theirs cannot be among them. One above may be, and tells nothing.
    let is_found = others.iter().any(|other| other.lowest_hash == view.lowest_hash);
    matches.hashes_tried +=
        u64::from(is_found || others.iter().all(|other| other.lowest_hash > view.lowest_hash));
    matches.hashes_found += u64::from(is_found);
}

/// The heavy flows are matched outright. Of the other bytes, `share` is taken to have been counted.
fn estimate_own_bytes<'a, Owner: Eq + Hash>(
    index: &Index<'a, Owner>,
    key: (&'a Owner, Channel),
    view: &View,
    counted: &[View],
    share: f64,
) -> u64 {
    let mut rest = view.bytes as f64;
    let mut own = 0.0;
    for (flow, trial) in index.trials(key, view.point, counted) {
        if let Some(trial) = trial.filter(|trial| trial.is_certain) {
            rest -= flow.bytes() as f64;
            own += flow.bytes() as f64 * (1.0 - trial.found);
        }
    }
    // No more can have been counted than the others have.
    let least = view.bytes.saturating_sub(total_bytes(counted));
    ((own + rest.max(0.0) * (1.0 - share)).round() as u64).clamp(least, view.bytes)
}
