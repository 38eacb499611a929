//! Counts once the traffic that several exporters report.
//!
//! Matching every flow would cost too much. Instead each exporter's lowest flow keys in an hour are known: one for
//! each device, and a sample across devices. Where two exporters see a device, the keys of the one that saw less
//! are looked for at the other. If enough are found the two are in series, and a device gets the larger of their
//! totals. Exporters that are not in series add up.

use std::collections::BTreeSet;

use flowseer_decoding::Address;
use flowseer_schemas::Hour;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::reports::Reports;
use super::{ClosedHour, Traffic};
use crate::device::Device;
use crate::exporters::Rules;
use crate::partial::Share;
use crate::tally::Counter;

/// One key in this many has to be found. An edge router whose traffic is spread over four cores still passes.
const SERIES_ONE_IN: u32 = 5;
/// A device's exporters are compared with this many of its largest.
const LARGEST: usize = 16;

/// Whether an exporter with this share of the key's device has that flow, if its lowest keys tell.
fn has(reports: &Reports, (exporter, share): &(Address, Share), key: &(u64, Device)) -> Option<bool> {
    if key.0 <= share.lowest_key {
        return Some(key.0 == share.lowest_key);
    }
    reports.samples.get(exporter)?.tells(key)
}

/// The pairs of exporters that are in series, the lower address first.
fn series(reports: &Reports) -> BTreeSet<(Address, Address)> {
    let mut sampled = HashMap::<(&Device, Address), Vec<u64>>::default();
    for (&exporter, sample) in &reports.samples {
        sample.keys().for_each(|(key, device)| sampled.entry((device, exporter)).or_default().push(*key));
    }
    let mut trials = HashMap::<(Address, Address), (u32, u32)>::default();
    for (device, shares) in reports.iter().filter(|(_, shares)| shares.len() > 1) {
        let mut shares = shares.to_vec();
        shares.sort_by_key(|(_, share)| std::cmp::Reverse(share.unscaled));
        for (place, (smaller, share)) in shares.iter().enumerate().skip(1) {
            let keys = sampled
                .get(&(device, *smaller))
                .map_or(std::slice::from_ref(&share.lowest_key), Vec::as_slice);
            for larger in shares.iter().take(place.min(LARGEST)) {
                for found in keys.iter().filter_map(|&key| has(reports, larger, &(key, device.clone()))) {
                    let (tried, shared) = trials.entry(pair(*smaller, larger.0)).or_default();
                    (*tried, *shared) = (*tried + 1, *shared + u32::from(found));
                }
            }
        }
    }
    trials
        .into_iter()
        .filter(|&(_, (tried, shared))| shared * SERIES_ONE_IN >= tried)
        .map(|(pair, _)| pair)
        .collect()
}

fn pair(one: Address, other: Address) -> (Address, Address) {
    (one.min(other), one.max(other))
}

/// The most bytes of any exporters of which no two are in series. It starts from each of the largest in turn.
fn largest_parallel_total(
    mut totals: Vec<(Address, u64)>,
    mut in_series: impl FnMut(Address, Address) -> bool,
) -> u64 {
    totals.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
    let starting_from = |&(first, mut total): &(Address, u64)| {
        let mut chosen = vec![first];
        for &(exporter, bytes) in &totals {
            if exporter != first && !chosen.iter().take(LARGEST).any(|&other| in_series(exporter, other)) {
                chosen.push(exporter);
                total = total.saturating_add(bytes);
            }
        }
        total
    };
    totals.iter().take(LARGEST).map(starting_from).max().unwrap_or(0)
}

/// An hour's reports so far. Exporters report a long flow at different times, so revisions need them too.
#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    reports: Reports,
    removed: HashMap<Device, u64>,
}

impl Ledger {
    pub fn forget(&mut self, device: &Device) {
        self.reports.forget(device);
        self.removed.remove(device);
    }

    /// Enters new reports for `hour`, and adds to `closed` what they add to each device's volume.
    pub fn enter(&mut self, hour: Hour, new: Reports, rules: &mut Rules, closed: &mut ClosedHour) {
        let first_new = closed.traffic.len();
        closed.traffic.extend(new.iter().map(|(device, shares)| {
            let mut traffic = Traffic::default();
            shares
                .iter()
                .for_each(|(_, share)| traffic.add(Traffic { bytes: share.bytes, sent: share.sent }));
            (device.clone(), hour, traffic)
        }));
        self.reports.merge(new);
        if !self.reports.has_overlap() {
            return;
        }
        let series = series(&self.reports);
        let mut in_series =
            |one: Address, other: Address| match (rules.of(one).layer.clone(), &rules.of(other).layer) {
                (Some(declared), Some(other)) => declared != *other,
                _ => series.contains(&pair(one, other)),
            };
        for (device, _, traffic) in &mut closed.traffic[first_new..] {
            let shares @ [_, _, ..] = self.reports.of(device) else { continue };
            let totals = Vec::from_iter(shares.iter().map(|&(exporter, share)| (exporter, share.bytes)));
            let reported = totals.iter().fold(0, |sum: u64, &(_, bytes)| sum.saturating_add(bytes));
            let duplicates = reported - largest_parallel_total(totals, &mut in_series);
            // What has been published is never taken back.
            let more =
                duplicates.saturating_sub(self.removed.get(device).copied().unwrap_or(0)).min(traffic.bytes);
            if more > 0 {
                *self.removed.entry(device.clone()).or_default() += more;
                traffic.bytes -= more;
                closed.left_out.add(Counter::DuplicateBytes, more);
            }
        }
    }
}
