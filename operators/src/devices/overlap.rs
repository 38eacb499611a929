//! Counts once the traffic that several exporters report.
//!
//! Matching every flow would cost too much. Instead each exporter's lowest flow keys in an hour are known: one for
//! each device, and a sample across devices. Where two exporters see a device, the keys of the one that saw less
//! are looked for at the other. If enough are found the two are in series, and a device gets the larger of their
//! totals. Exporters that are not in series add up.

use std::collections::{BTreeMap, BTreeSet};

use flowseer_decoding::Address;
use flowseer_schemas::Hour;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{ClosedHour, Traffic};
use crate::device::Device;
use crate::exporters::Rules;
use crate::partial::Share;
use crate::tally::Counter;

/// One key in this many has to be found. An edge router whose traffic is spread over four cores still passes.
const SERIES_ONE_IN: u32 = 5;
/// A device's exporters are compared with this many of its largest.
const LARGEST: usize = 16;
/// Past this, the exporters with the highest addresses have only their devices' own keys.
const MAX_SAMPLED_EXPORTERS: usize = 4_096;

/// What exporters have reported for one hour. The order of adding does not matter.
#[derive(Default, Serialize, Deserialize)]
pub struct Reports {
    shares: BTreeMap<(Device, Address), Share>,
    samples: BTreeMap<Address, BTreeSet<(u64, Device)>>,
}

impl Reports {
    pub fn add(&mut self, device: Device, exporter: Address, share: Share) {
        self.sample(exporter, (share.lowest_key, device.clone()));
        self.shares.entry((device, exporter)).and_modify(|known| known.merge(share)).or_insert(share);
    }

    pub fn len(&self) -> usize {
        self.shares.len()
    }

    pub fn holds(&self, device: &Device) -> bool {
        self.of(device).next().is_some()
    }

    fn sample(&mut self, exporter: Address, key: (u64, Device)) {
        let sample = self.samples.entry(exporter).or_default();
        if sample.len() < Share::SAMPLE_KEYS {
            sample.insert(key);
        } else if sample.last() > Some(&key) && sample.insert(key) {
            sample.pop_last();
        }
        if self.samples.len() > MAX_SAMPLED_EXPORTERS {
            self.samples.pop_last();
        }
    }

    fn of<'a>(&'a self, device: &Device) -> impl Iterator<Item = (Address, &'a Share)> + use<'a> {
        let all = (device.clone(), Address::default())..=(device.clone(), Address([0xff; 16]));
        self.shares.range(all).map(|((_, exporter), share)| (*exporter, share))
    }

    /// Whether `exporter` has this flow of `device`, if its lowest keys tell.
    fn has(&self, (exporter, share): (Address, &Share), key: &(u64, Device)) -> Option<bool> {
        if key.0 <= share.lowest_key {
            return Some(key.0 == share.lowest_key);
        }
        let sample = self.samples.get(&exporter)?;
        (sample.len() < Share::SAMPLE_KEYS || sample.last() >= Some(key)).then(|| sample.contains(key))
    }

    /// The pairs of exporters that are in series, the lower address first.
    fn series(&self) -> BTreeSet<(Address, Address)> {
        if self.samples.len() < 2 {
            return BTreeSet::new();
        }
        let mut sampled = HashMap::<(&Device, Address), Vec<u64>>::default();
        for (&exporter, sample) in &self.samples {
            sample.iter().for_each(|(key, device)| sampled.entry((device, exporter)).or_default().push(*key));
        }
        let mut trials = HashMap::<(Address, Address), (u32, u32)>::default();
        let (mut all, mut shares) = (self.shares.iter().peekable(), Vec::new());
        while let Some(((device, exporter), share)) = all.next() {
            shares.push((*exporter, share));
            if all.peek().is_some_and(|((next, _), _)| next == device) {
                continue;
            }
            shares.sort_by_key(|(_, share)| std::cmp::Reverse(share.unscaled));
            for (place, &(smaller, share)) in shares.iter().enumerate().skip(1) {
                let keys = sampled
                    .get(&(device, smaller))
                    .map_or(std::slice::from_ref(&share.lowest_key), Vec::as_slice);
                for &larger in shares.iter().take(place.min(LARGEST)) {
                    for found in keys.iter().filter_map(|&key| self.has(larger, &(key, device.clone()))) {
                        let (tried, shared) = trials.entry(pair(smaller, larger.0)).or_default();
                        (*tried, *shared) = (*tried + 1, *shared + u32::from(found));
                    }
                }
            }
            shares.clear();
        }
        trials
            .into_iter()
            .filter(|&(_, (tried, shared))| shared * SERIES_ONE_IN >= tried)
            .map(|(pair, _)| pair)
            .collect()
    }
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
    removed: BTreeMap<Device, u64>,
}

impl Ledger {
    pub fn forget(&mut self, device: &Device) {
        for exporter in Vec::from_iter(self.reports.of(device).map(|(exporter, _)| exporter)) {
            self.reports.shares.remove(&(device.clone(), exporter));
        }
        self.removed.remove(device);
    }

    /// Enters new reports for `hour`, and adds to `closed` what they add to each device's volume.
    pub fn enter(&mut self, hour: Hour, new: Reports, rules: &mut Rules, closed: &mut ClosedHour) {
        let mut incoming = BTreeMap::<Device, Traffic>::new();
        for ((device, exporter), share) in new.shares {
            incoming.entry(device.clone()).or_default().add(Traffic { bytes: share.bytes, sent: share.sent });
            self.reports.add(device, exporter, share);
        }
        for (exporter, sample) in new.samples {
            sample.into_iter().for_each(|key| self.reports.sample(exporter, key));
        }

        let series = self.reports.series();
        let mut in_series =
            |one: Address, other: Address| match (rules.of(one).layer.clone(), &rules.of(other).layer) {
                (Some(declared), Some(other)) => declared != *other,
                _ => series.contains(&pair(one, other)),
            };
        for (device, mut traffic) in incoming {
            if self.reports.samples.len() > 1 && self.reports.of(&device).nth(1).is_some() {
                let totals: Vec<_> =
                    self.reports.of(&device).map(|(exporter, share)| (exporter, share.bytes)).collect();
                let reported = totals.iter().fold(0, |sum: u64, &(_, bytes)| sum.saturating_add(bytes));
                let duplicates = reported - largest_parallel_total(totals, &mut in_series);
                // What has been published is never taken back.
                let removed = self.removed.entry(device.clone()).or_default();
                let more = duplicates.saturating_sub(*removed).min(traffic.bytes);
                (*removed, traffic.bytes) = (*removed + more, traffic.bytes - more);
                closed.left_out.add(Counter::DuplicateBytes, more);
            }
            closed.traffic.insert((device, hour), traffic);
        }
    }
}
