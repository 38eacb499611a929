//! What each point has reported for the hours that can still be revised.
//!
//! Exporters report a long flow at different times, so a revision may only repeat bytes that another point has
//! brought already. Each close's reports are kept as they were stored, which takes half the room.

use std::collections::{BTreeMap, BTreeSet};

use flowseer_schemas::{Device, Hour};
use flowseer_state::devices::{Reports, Samples, keys};
use flowseer_state::sums::{DeviceBytes, Point};
use flowseer_state::{Changes, State};
use foldhash::HashSet;

use super::sample::{SAMPLE_SIZE, trim};
use super::union::Overlap;
use crate::Result;

/// Nearly all revisions come within this many closes. After that a sample keeps only its heaviest flows.
const FULL_SAMPLE_HOURS: i64 = 2;
const THIN_SAMPLE_SIZE: usize = 16;

#[derive(Default)]
struct LedgerHour {
    points: BTreeSet<Point>,
    /// Encoded [`Reports`], by their close.
    reports: BTreeMap<Hour, Vec<u8>>,
    samples: Samples,
}

pub struct Ledger {
    shard: usize,
    hours: BTreeMap<Hour, LedgerHour>,
}

/// New reports for an hour, together with the earlier ones of the devices that they change or have sampled.
pub struct Merged {
    /// None if there are no earlier ones.
    reports: Option<Reports>,
    samples: Samples,
}

impl Merged {
    pub fn overlap<'a>(&'a self, new: &'a Reports) -> Overlap<'a, Device> {
        let Reports { points, rows, .. } = self.reports.as_ref().unwrap_or(new);
        Overlap::new(points, rows, &self.samples.points)
    }
}

pub fn add_bytes(sum: &mut DeviceBytes, more: &DeviceBytes) {
    for direction in 0..2 {
        sum.bytes[direction] = sum.bytes[direction].saturating_add(more.bytes[direction]);
        sum.lowest_hash[direction] = sum.lowest_hash[direction].min(more.lowest_hash[direction]);
    }
}

impl Ledger {
    /// None if only one point has reported for that hour.
    pub fn merge(&self, new: &Reports, new_samples: &Samples) -> Result<Option<Merged>> {
        let earlier = self.hours.get(&new.hour);
        let points = earlier.into_iter().flat_map(|earlier| &earlier.points).chain(&new.points);
        let points = Vec::from_iter(BTreeSet::from_iter(points.copied()));
        if points.len() < 2 {
            return Ok(None);
        }
        let samples = merged(earlier.map(|earlier| earlier.samples.clone()), new_samples.clone());
        let Some(earlier) = earlier else { return Ok(Some(Merged { reports: None, samples })) };
        let mut rows = Vec::new();
        let mut add = |reports: &Reports, is_wanted: &dyn Fn(&Device) -> bool| {
            let places = Vec::from_iter(
                reports.points.iter().map(|point| points.partition_point(|other| other < point) as u32),
            );
            let wanted = reports.rows.iter().filter(|(device, ..)| is_wanted(device));
            rows.extend(
                wanted.map(|(device, place, bytes)| (device.clone(), places[*place as usize], *bytes)),
            );
        };
        add(new, &|_| true);
        let sampled = samples.points.values().flat_map(|sample| &sample.flows).map(|flow| &flow.owner);
        let wanted = HashSet::from_iter(new.rows.iter().map(|(device, ..)| device).chain(sampled));
        for bytes in earlier.reports.values() {
            add(&flowseer_state::decode(bytes)?, &|device| wanted.contains(device));
        }
        // This sort finds the ordered runs, and only merges them.
        rows.sort_by(|a, b| (&a.0, a.1).cmp(&(&b.0, b.1)));
        rows.dedup_by(|later, kept| {
            ((&later.0, later.1) == (&kept.0, kept.1)).then(|| add_bytes(&mut kept.2, &later.2)).is_some()
        });
        Ok(Some(Merged {
            reports: Some(Reports { points, rows, hour: new.hour, close: new.close }),
            samples,
        }))
    }

    pub fn reports(&self) -> impl Iterator<Item = Result<Reports>> {
        self.hours
            .values()
            .flat_map(|hour| hour.reports.values())
            .map(|bytes| Ok(flowseer_state::decode(bytes)?))
    }

    pub fn enter(&mut self, reports: &Reports, samples: Samples, changes: &mut Changes) -> Result<()> {
        let Reports { hour, close, .. } = *reports;
        let entry = self.hours.entry(hour).or_default();
        let bytes = flowseer_state::encode(reports)?;
        changes.0.push((keys::reports(self.shard, hour, close), Some(bytes.clone())));
        entry.reports.insert(close, bytes);
        entry.points.extend(&reports.points);
        entry.samples = merged(Some(std::mem::take(&mut entry.samples)), samples);
        if close - hour >= FULL_SAMPLE_HOURS {
            entry.samples.points.values_mut().for_each(|sample| trim(sample, THIN_SAMPLE_SIZE));
        }
        Ok(changes.put(keys::samples(self.shard, hour), &entry.samples)?)
    }

    /// To be called at the end of every close.
    pub fn age(&mut self, close: Hour, oldest_revisable: Hour, changes: &mut Changes) -> Result<()> {
        for (hour, old) in self.hours.extract_if(..oldest_revisable, |_, _| true) {
            old.reports.into_keys().for_each(|close| changes.remove(keys::reports(self.shard, hour, close)));
            changes.remove(keys::samples(self.shard, hour));
        }
        let hour = close + 1 - FULL_SAMPLE_HOURS;
        let is_large = |entry: &&mut LedgerHour| {
            entry.samples.points.values().any(|sample| sample.flows.len() > THIN_SAMPLE_SIZE)
        };
        if let Some(entry) = self.hours.get_mut(&hour).filter(is_large) {
            entry.samples.points.values_mut().for_each(|sample| trim(sample, THIN_SAMPLE_SIZE));
            changes.put(keys::samples(self.shard, hour), &entry.samples)?;
        }
        Ok(())
    }

    /// The reports are moved out of `state`.
    pub fn restore(state: &mut State, shard: usize) -> Result<Self> {
        let mut hours = BTreeMap::<Hour, LedgerHour>::new();
        let prefix = format!("{shard}/reports/");
        for (_, bytes) in state.extract_if(prefix.clone().., |key, _| key.starts_with(&prefix)) {
            let Reports { hour, close, points, .. } = flowseer_state::decode(&bytes)?;
            let entry = hours.entry(hour).or_default();
            entry.points.extend(points);
            entry.reports.insert(close, bytes);
        }
        for samples in flowseer_state::all::<Samples>(state, &format!("{shard}/samples/")) {
            let samples = samples?;
            let hour = samples.hour;
            hours.entry(hour).or_default().samples = samples;
        }
        Ok(Self { shard, hours })
    }
}

fn merged(earlier: Option<Samples>, mut new: Samples) -> Samples {
    for (point, earlier) in earlier.into_iter().flat_map(|earlier| earlier.points) {
        let sample = new.points.entry(point).or_default();
        sample.floor = sample.floor.max(earlier.floor);
        sample.flows.extend(earlier.flows);
    }
    new.points.values_mut().for_each(|sample| trim(sample, SAMPLE_SIZE));
    new
}
