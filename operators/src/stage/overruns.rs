//! Finds the devices that have moved far more in the open hour than was forecast for all of it.
//!
//! The hour is checked at every five-minute close. Sums say which check may first see them, so a check gives the same
//! result however far some partitions have run ahead.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use flowseer_schemas::messages::Overrun;
use flowseer_schemas::{Device, FiveMinutes, Hour};
use flowseer_state::devices::{Channel, Expectations, OverrunPosition, keys};
use flowseer_state::sums::{Point, RECEIVED, SENT};
use flowseer_state::{Changes, State};
use foldhash::HashMap;

use crate::Result;
use crate::window::HourWindows;

/// A device with a forecast has to have moved this many times the sum of its 90% quantile and the threshold.
/// Real devices are so bursty that a lower bar reports more than one active device-hour in 200.
const FAR_ABOVE: f64 = 12.0;

/// What each point has reported of one device, sent and received.
type Reported = BTreeMap<Point, [u64; 2]>;

pub struct Overruns {
    shard: usize,
    pub position: OverrunPosition,
    expectations: Expectations,
    are_expectations_saved: bool,
}

impl Overruns {
    /// Takes what a close has forecast for the next hour.
    pub fn expect(&mut self, expectations: Expectations) {
        self.expectations = expectations;
        self.are_expectations_saved = false;
    }

    fn forecast(&self, device: &Device) -> Option<[f32; 2]> {
        let devices = &self.expectations.devices;
        devices.binary_search_by(|(other, _)| other.cmp(device)).ok().map(|place| devices[place].1)
    }

    /// The largest point's bytes, and those of the points that the last close found to see other traffic.
    fn counted_once(&self, reported: &Reported) -> u64 {
        let of_direction = |(direction, channel): (usize, Channel)| {
            let mut points = Vec::from_iter(reported.iter().map(|(&point, bytes)| (bytes[direction], point)));
            points.sort_unstable_by(|a, b| b.cmp(a));
            let mut counted = Vec::<Point>::new();
            let mut sum = 0_u64;
            for (bytes, point) in points {
                let is_apart = |&other: &Point| {
                    self.expectations.apart.contains(&(channel, point.min(other), point.max(other)))
                };
                if counted.iter().all(is_apart) {
                    counted.push(point);
                    sum = sum.saturating_add(bytes);
                }
            }
            sum
        };
        let directions = [(SENT, Channel::Sent), (RECEIVED, Channel::Received)];
        directions.into_iter().map(of_direction).fold(0, u64::saturating_add).min(i64::MAX as u64)
    }

    /// Makes those of the open hour's checks that lie before `until`. `threshold` is that of the last closed hour, and
    /// `counts` says whether a device that has or has not sent can get a volume.
    pub fn check(
        &mut self,
        windows: &mut HourWindows,
        hour: Hour,
        until: FiveMinutes,
        threshold: Option<u64>,
        counts: impl Fn(&Device, bool) -> bool,
    ) -> Vec<Overrun> {
        let first = self.position.next_check.unwrap_or(FiveMinutes::ALL.start).max(hour.first_five_minutes());
        let checks = first..until.min((hour + 1).first_five_minutes());
        if checks.is_empty() {
            return Vec::new();
        }
        if first == hour.first_five_minutes() {
            self.position.told.clear();
        }
        self.position.next_check = Some(checks.end);
        let threshold = threshold.filter(|_| self.expectations.hour == Some(hour));
        let found = threshold
            .map(|threshold| self.find(windows, checks.clone(), threshold, counts))
            .unwrap_or_default();
        windows.forget_unchecked(hour, checks.end);
        let (devices, overruns): (BTreeSet<_>, _) = found.into_iter().unzip();
        self.position.told.extend(devices);
        overruns
    }

    fn find(
        &self,
        windows: &HourWindows,
        checks: Range<FiveMinutes>,
        threshold: u64,
        counts: impl Fn(&Device, bool) -> bool,
    ) -> Vec<(Device, Overrun)> {
        let hour = checks.start.hour();
        let bar = |device| match self.forecast(device) {
            Some([_, p90]) => (FAR_ABOVE * (f64::from(p90) + threshold as f64)) as u64,
            None => threshold,
        };
        // All points and all checks together are an upper bound, which leaves few devices to look at.
        let mut most = HashMap::<&Device, u64>::default();
        for (_, device, bytes) in windows.reported(hour) {
            let sum = most.entry(device).or_default();
            *sum = bytes.into_iter().fold(*sum, u64::saturating_add);
        }
        most.retain(|&device, &mut bytes| {
            bytes > threshold && bytes > bar(device) && !self.position.told.contains(device)
        });
        let mut suspects = BTreeMap::<&Device, Reported>::new();
        for (point, device, bytes) in
            windows.reported(hour).filter(|(_, device, _)| most.contains_key(device))
        {
            suspects.entry(device).or_default().insert(point, bytes);
        }
        let mut later = BTreeMap::<_, Vec<_>>::new();
        windows
            .unchecked(hour)
            .for_each(|(check, point, rows)| later.entry(point).or_default().push((check, rows)));

        let mut found = Vec::new();
        for (device, all) in suspects {
            let seen_at = |check: FiveMinutes| -> Reported {
                let of_point = |(&point, &bytes): (&Point, &[u64; 2])| {
                    let unseen = later.get(&point).into_iter().flatten().filter(|(first, _)| *first > check);
                    let less = |left: [u64; 2], more: &[u64; 2]| {
                        [0, 1].map(|direction| left[direction].saturating_sub(more[direction]))
                    };
                    (point, unseen.filter_map(|(_, rows)| rows.get(device)).fold(bytes, less))
                };
                all.iter().map(of_point).collect()
            };
            let overrun = (checks.start.0..checks.end.0).map(FiveMinutes).find_map(|check| {
                let reported = seen_at(check);
                let bytes = self.counted_once(&reported);
                (bytes > bar(device) && counts(device, reported.values().any(|bytes| bytes[SENT] > 0)))
                    .then_some((check, bytes))
            });
            if let Some((check, bytes)) = overrun {
                let [bytes_p50, bytes_p90] =
                    [0, 1].map(|place| self.forecast(device).map(|forecast| forecast[place] as u64));
                let name = device.to_string().into();
                found.push((
                    device.clone(),
                    Overrun { hour, device: name, as_of: check + 1, bytes, threshold, bytes_p50, bytes_p90 },
                ));
            }
        }
        found
    }

    pub fn save(&mut self, changes: &mut Changes) -> Result<()> {
        if !std::mem::replace(&mut self.are_expectations_saved, true) {
            changes.put(keys::expectations(self.shard), &self.expectations)?;
        }
        Ok(changes.put(keys::overruns(self.shard), &self.position)?)
    }

    pub fn restore(state: &State, shard: usize) -> Result<Self> {
        Ok(Self {
            shard,
            position: flowseer_state::get(state, &keys::overruns(shard))?,
            expectations: flowseer_state::get(state, &keys::expectations(shard))?,
            are_expectations_saved: true,
        })
    }
}
