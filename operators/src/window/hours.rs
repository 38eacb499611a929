//! Gathers one shard's sums for each hour that is still open.

use std::collections::{BTreeMap, BTreeSet};

use flowseer_schemas::{Address, Device, FiveMinutes, Hour, SHARDS};
use flowseer_state::devices::{Absence, Observation, OpenHour, Reports, Samples, WindowPosition, keys};
use flowseer_state::sums::{DeviceBytes, DeviceSums, Outage, Point, PointSums, SENT};
use flowseer_state::{Changes, State};
use foldhash::{HashMap, HashSet};

use crate::Result;
use crate::deduplicate::{add_bytes, add_to_sample};
use crate::settings::{DeviceSettings, seconds};
use crate::watermark::CombinedWatermark;

/// The shards together always have room for this many sums of an open hour, however low `devices.max_tracked` is.
const MIN_OPEN_SUMS: usize = 500_000;

/// Of one shard, in all its windows, before its input is paused. Each window counts as some sums itself.
const MAX_WAITING_SUMS: usize = 50_000;
const WINDOW_COST: usize = 100;

/// The sums for one hour that apply at one close.
#[derive(Default)]
struct Sums {
    points: HashMap<Point, HashMap<Device, DeviceBytes>>,
    samples: Samples,
}

#[derive(Default)]
struct Window {
    has_records: bool,
    /// For the window's own hour, and for earlier ones that it revises.
    hours: BTreeMap<Hour, Sums>,
    sums: usize,
    /// The devices that it has, once it is so full that this matters.
    devices: Option<HashSet<Device>>,
    too_old_bytes: u64,
    over_limit_bytes: u64,
    outages: BTreeMap<Address, Absence>,
    /// As in [`OpenHour::unchecked`].
    unchecked: BTreeMap<(FiveMinutes, Point), HashMap<Device, [u64; 2]>>,
}

impl Window {
    fn add(&mut self, hour: Hour, point: Point, rows: impl IntoIterator<Item = (Device, DeviceBytes)>) {
        let sums = self.hours.entry(hour).or_default().points.entry(point).or_default();
        self.sums -= sums.len();
        for (device, bytes) in rows {
            self.devices.iter_mut().for_each(|devices| _ = devices.insert(device.clone()));
            sums.entry(device).and_modify(|sum| add_bytes(sum, &bytes)).or_insert(bytes);
        }
        self.sums += sums.len();
    }

    fn add_unchecked(
        &mut self,
        check: FiveMinutes,
        point: Point,
        rows: impl Iterator<Item = (Device, [u64; 2])>,
    ) {
        let sums = self.unchecked.entry((check, point)).or_default();
        for (device, bytes) in rows {
            let sum = sums.entry(device).or_default();
            *sum = [0, 1].map(|direction| sum[direction].saturating_add(bytes[direction]));
        }
    }

    fn has(&mut self, device: &Device) -> bool {
        let all = || {
            self.hours
                .values()
                .flat_map(|sums| sums.points.values())
                .flat_map(HashMap::keys)
                .cloned()
                .collect()
        };
        self.devices.get_or_insert_with(all).contains(device)
    }

    fn stored(&self, close: Hour) -> OpenHour {
        let of_hour = |(&hour, sums): (&Hour, &Sums)| {
            let mut points = Vec::from_iter(sums.points.keys().copied());
            points.sort_unstable();
            let mut rows = Vec::with_capacity(sums.points.values().map(HashMap::len).sum());
            for (place, point) in (0..).zip(&points) {
                rows.extend(sums.points[point].iter().map(|(device, bytes)| (device.clone(), place, *bytes)));
            }
            rows.sort_unstable_by(|a, b| (&a.0, a.1).cmp(&(&b.0, b.1)));
            (Reports { hour, close, points, rows }, Samples { hour, ..sums.samples.clone() })
        };
        let Self { has_records, too_old_bytes, over_limit_bytes, .. } = *self;
        OpenHour {
            close,
            has_records,
            hours: self.hours.iter().map(of_hour).collect(),
            outages: self.outages.clone(),
            unchecked: self
                .unchecked
                .iter()
                .map(|(&(check, point), rows)| (check, point, rows.clone().into_iter().collect()))
                .collect(),
            too_old_bytes,
            over_limit_bytes,
        }
    }

    fn restore(
        OpenHour { has_records, hours, outages, too_old_bytes, over_limit_bytes, unchecked, .. }: OpenHour,
    ) -> Self {
        let mut window = Self { has_records, outages, too_old_bytes, over_limit_bytes, ..Self::default() };
        unchecked
            .into_iter()
            .for_each(|(check, point, rows)| window.add_unchecked(check, point, rows.into_iter()));
        for (Reports { hour, points, rows, .. }, samples) in hours {
            rows.into_iter().for_each(|(device, place, bytes)| {
                window.add(hour, points[place as usize], [(device, bytes)])
            });
            window.hours.entry(hour).or_default().samples = samples;
        }
        window
    }
}

pub struct HourWindows {
    shard: usize,
    grace_seconds: i64,
    revision_hours: i64,
    max_sums: usize,
    watermark: CombinedWatermark,
    /// These three mean what they do in [`WindowPosition`].
    pub next: Option<Hour>,
    proposed: Option<Hour>,
    closing: Option<Observation>,
    /// By their close.
    open: BTreeMap<Hour, Window>,
    /// The input of the close that has begun, until it has ended.
    frozen: Option<OpenHour>,
    unsaved: BTreeSet<Hour>,
    saved: BTreeSet<Hour>,
}

impl HourWindows {
    /// `next_check` is the next one for overruns, and `is_tracked` tells the devices that have a history.
    pub fn accept(
        &mut self,
        sums: DeviceSums,
        next_check: Option<FiveMinutes>,
        is_tracked: impl Fn(&Device) -> bool,
    ) {
        // Only a partition that was idle or is new can be behind the windows.
        let earliest = self.first_unfrozen();
        for (close, hour) in sums.hours {
            let close = close.max(earliest);
            self.unsaved.insert(close);
            self.open.entry(close).or_default().has_records |= hour == close;
        }
        for Outage { exporter, start, end } in sums.outages {
            for hour in (start.hour().max(earliest).0..=(end - 1).hour().0).map(Hour) {
                let [start, end] =
                    [start, end].map(|second| second.clamp(hour.first_second(), (hour + 1).first_second()));
                let known = self.open.entry(hour).or_default().outages.entry(exporter).or_insert(Absence {
                    start,
                    end,
                    seconds: 0,
                });
                *known = Absence {
                    start: known.start.min(start),
                    end: known.end.max(end),
                    seconds: known.seconds + (end - start),
                };
                self.unsaved.insert(hour);
            }
        }
        for PointSums { close, hour, check, point, devices, sample } in sums.points {
            let close = close.max(earliest);
            self.unsaved.insert(close);
            let window = self.open.entry(close).or_default();
            let total = |bytes: &DeviceBytes| bytes.bytes[0].saturating_add(bytes.bytes[1]);
            if hour < close - self.revision_hours {
                window.too_old_bytes = devices
                    .iter()
                    .map(|(_, bytes)| total(bytes))
                    .fold(window.too_old_bytes, u64::saturating_add);
                continue;
            }
            if !sample.is_empty() {
                add_to_sample(&mut window.hours.entry(hour).or_default().samples, point, sample);
            }
            if hour == close
                && check > close.first_five_minutes()
                && Some(check) > next_check
                && window.sums < self.max_sums
            {
                window.add_unchecked(
                    check,
                    point,
                    devices.iter().map(|(device, sum)| (device.clone(), sum.bytes)),
                );
            }
            if window.sums + devices.len() <= self.max_sums {
                window.add(hour, point, devices);
                continue;
            }
            let mut window = std::mem::take(window);
            for (device, bytes) in devices {
                // A scan fills only the first part of the table. The rest is for senders, and then for known devices.
                let has_room = match window.sums / self.max_sums {
                    0 => true,
                    1 if bytes.bytes[SENT] > 0 => true,
                    1..4 => {
                        is_tracked(&device)
                            || window.has(&device)
                            || self.is_in_earlier_window(&device, close)
                    }
                    _ => false,
                };
                if has_room {
                    window.add(hour, point, [(device, bytes)]);
                } else {
                    window.over_limit_bytes = window.over_limit_bytes.saturating_add(total(&bytes));
                }
            }
            self.open.insert(close, window);
        }
        sums.updates.iter().for_each(|update| self.watermark.accept(update));
    }

    /// The earliest close that can still take input.
    pub fn first_unfrozen(&self) -> Hour {
        self.next.map_or(Hour::ALL.start, |next| next + i64::from(self.closing.is_some()))
    }

    /// What each point has reported of each device, for an hour that is still open.
    pub fn reported(&self, hour: Hour) -> impl Iterator<Item = (Point, &Device, [u64; 2])> {
        let points = self
            .open
            .get(&hour)
            .and_then(|window| window.hours.get(&hour))
            .into_iter()
            .flat_map(|sums| &sums.points);
        points.flat_map(|(&point, rows)| rows.iter().map(move |(device, sum)| (point, device, sum.bytes)))
    }

    /// The part of [`Self::reported`] that came after the next check for overruns, by the first check that may see it.
    pub fn unchecked(
        &self,
        hour: Hour,
    ) -> impl Iterator<Item = (FiveMinutes, Point, &HashMap<Device, [u64; 2]>)> {
        self.open
            .get(&hour)
            .into_iter()
            .flat_map(|window| &window.unchecked)
            .map(|(&(check, point), rows)| (check, point, rows))
    }

    /// Every check from now on may see all that came for this one and earlier ones.
    pub fn forget_unchecked(&mut self, hour: Hour, next_check: FiveMinutes) {
        if let Some(window) = self.open.get_mut(&hour) {
            window.unchecked.retain(|&(check, _), _| check > next_check);
        }
    }

    /// In a backlog, the hour that would have made the device a tracked one may not have closed yet.
    fn is_in_earlier_window(&mut self, device: &Device, close: Hour) -> bool {
        let mut frozen = self.frozen.iter().flat_map(|frozen| &frozen.hours);
        frozen.any(|(reports, _)| reports.rows.binary_search_by(|(other, ..)| other.cmp(device)).is_ok())
            || self.open.range_mut(..close).any(|(_, window)| window.has(device))
    }

    /// Sums were deleted unread.
    pub fn lose(&mut self) {
        self.watermark.lose();
    }

    /// The earliest hour that the input so far does not let close.
    pub fn first_open(&self) -> Option<Hour> {
        self.first_open_check().map(FiveMinutes::hour)
    }

    /// The earliest five minutes that the input so far does not let close.
    pub fn first_open_check(&self) -> Option<FiveMinutes> {
        self.watermark.second().map(|watermark| (watermark - self.grace_seconds).five_minutes())
    }

    /// How many hours the input so far lets close.
    pub fn due_hours(&self) -> i64 {
        self.first_open()
            .zip(self.next.or(self.proposed))
            .map_or(0, |(first_open, next)| (first_open - next).max(0))
    }

    /// Whether it holds much that only waits for other shards.
    pub fn is_full(&self) -> bool {
        self.due_hours() > 1
            && self.open.values().map(|window| window.sums + WINDOW_COST).sum::<usize>() > MAX_WAITING_SUMS
    }

    /// Whether the time has come for `hour`. Once the input has ended, it has as long as any window holds data.
    pub fn is_due(&self, hour: Hour, has_ended: bool) -> bool {
        self.closing.is_some() || Some(hour) < self.first_open() || (has_ended && !self.open.is_empty())
    }

    /// The hour that this shard would close first, once its time has come.
    pub fn propose_first_hour(&mut self, has_ended: bool) -> Option<Hour> {
        let first_observed = self.watermark.coverage.start().map(|second| second.hour());
        let first = self.open.keys().next().copied().into_iter().chain(first_observed).min();
        self.proposed = self.proposed.or(first.filter(|&hour| self.is_due(hour, has_ended)));
        self.proposed
    }

    /// Freezes the input of this close. Sums that come for it from now on go to the next.
    pub fn begin_close(&mut self, hour: Hour) -> Observation {
        let seconds = hour.first_second()..(hour + 1).first_second();
        let observed = |max_quiet| self.watermark.coverage.observed(seconds.clone(), max_quiet).seconds();
        let observation = self
            .closing
            .unwrap_or_else(|| Observation { with_quiet_spells: observed(i64::MAX), strictly: observed(0) });
        self.closing = Some(observation);
        // Windows before the agreed first hour can only be those of a partition that woke late.
        for (_, early) in self.open.extract_if(..hour, |_, _| true).collect::<Vec<_>>() {
            let window = self.open.entry(hour).or_default();
            window.too_old_bytes = window.too_old_bytes.saturating_add(early.too_old_bytes);
            window.over_limit_bytes = window.over_limit_bytes.saturating_add(early.over_limit_bytes);
            for (of, sums) in early.hours {
                for (point, sample) in sums.samples.points {
                    add_to_sample(&mut window.hours.entry(of).or_default().samples, point, sample.flows);
                }
                sums.points.into_iter().for_each(|(point, rows)| window.add(of, point, rows));
            }
            self.unsaved.extend(self.saved.iter().chain([&hour]));
        }
        self.frozen = Some(self.open.remove(&hour).unwrap_or_default().stored(hour));
        observation
    }

    /// The input of the close that has begun.
    pub fn frozen(&self) -> &OpenHour {
        self.frozen.as_ref().expect("a close has begun")
    }

    pub fn end_close(&mut self) -> OpenHour {
        let closed = self.frozen.take().expect("a close has begun");
        self.watermark.coverage.forget_before((closed.close + 1).first_second());
        self.unsaved.insert(closed.close);
        self.next = Some(closed.close + 1);
        self.closing = None;
        closed
    }

    pub fn save(&mut self, changes: &mut Changes) -> Result<()> {
        for close in std::mem::take(&mut self.unsaved) {
            let key = keys::open(self.shard, close);
            match (self.open.get(&close), self.frozen.as_ref().filter(|frozen| frozen.close == close)) {
                (Some(window), _) => changes.put(key, &window.stored(close))?,
                (None, Some(frozen)) => changes.put(key, frozen)?,
                (None, None) => {
                    changes.0.extend(self.saved.remove(&close).then_some((key, None)));
                    continue;
                }
            }
            self.saved.insert(close);
        }
        let Self { next, proposed, closing, .. } = *self;
        let position = WindowPosition { watermarks: self.watermark.stored(), next, proposed, closing };
        Ok(changes.put(keys::windows(self.shard), &position)?)
    }

    pub fn restore(settings: &DeviceSettings, state: &State, shard: usize) -> Result<Self> {
        let WindowPosition { watermarks, next, proposed, closing } =
            flowseer_state::get(state, &keys::windows(shard))?;
        let mut open = BTreeMap::new();
        for stored in flowseer_state::all::<OpenHour>(state, &format!("{shard}/open/")) {
            let stored = stored?;
            open.insert(stored.close, Window::restore(stored));
        }
        Ok(Self {
            shard,
            grace_seconds: seconds(settings.grace),
            revision_hours: settings.revision_hours.into(),
            max_sums: MIN_OPEN_SUMS.max(2 * settings.max_tracked) / SHARDS,
            watermark: CombinedWatermark::restore(watermarks),
            next,
            proposed,
            closing,
            saved: open.keys().copied().collect(),
            open,
            frozen: None,
            unsaved: BTreeSet::new(),
        })
    }
}
