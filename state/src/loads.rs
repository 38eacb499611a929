//! What `aggregate` hands to the load role, and that role's state.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use flowseer_schemas::messages::{AnomalyKind, CauseField, Direction};
use flowseer_schemas::{Address, FiveMinutes, Hour, Millis, Second};
use serde::{Deserialize, Serialize};

use crate::devices::Sample;
use crate::entries::versions;
use crate::sums::{DeviceBytes, FlowIdentity, Outage, Point, Stamped, WatermarkUpdate, Watermarks};

versions!(
    Stamped<LoadSums> => 2, PastLoads => 2, WaitingLoads => 2, Position => 2, OpenClose => 2, WindowLog => 2,
    GroupTable => 2, Arrivals => 2, Detectors => 2,
);

/// What `aggregate` sums for a point. Sites and groups of interfaces are made from these later.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Subject {
    /// All devices.
    Network,
    /// The group of this name.
    Prefixes(Arc<str>),
    Interface(u32),
}

/// The part of one flow record that falls in one window. It is evidence of which points see the same traffic, and
/// of what has caused an anomaly.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HeavyFlow {
    /// Its bytes over its hash. A sample keeps the highest.
    pub priority: u32,
    pub hash: u64,
    pub identity: FlowIdentity,
    /// Of the source and the destination.
    pub are_devices: [bool; 2],
    /// In and out, or zero.
    pub interfaces: [u32; 2],
    pub start: Millis,
    pub end: Millis,
    /// Scaled by the sampling rate.
    pub bytes: u64,
    /// As the exporter counted them, not scaled.
    pub packets: u32,
    pub sampling_rate: u32,
}

/// What one point has reported for one window. What a subject has sent is its `out`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PointLoads {
    pub rows: BTreeMap<Subject, DeviceBytes>,
    pub sample: Sample<HeavyFlow>,
}

pub type WindowReports = BTreeMap<Point, PointLoads>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WindowSums {
    /// The five minutes at whose close they apply. They are later than `window` for a revision.
    pub close: FiveMinutes,
    pub window: FiveMinutes,
    pub point: Point,
    pub loads: PointLoads,
}

/// An exporter and its number for an interface.
pub type Interface = (Address, u32);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LoadSums {
    pub windows: Vec<WindowSums>,
    /// The names that exporters have announced, each after the close at which it applies.
    pub names: Vec<(FiveMinutes, Interface, Arc<str>)>,
    pub outages: Vec<Outage>,
    /// Once in each window: the groups of prefixes that the worker counts, and its furthest watermark.
    pub counted: Option<(Vec<Arc<str>>, Second)>,
    pub updates: Vec<WatermarkUpdate>,
}

/// A load that does not come from flows.
#[derive(Clone, Serialize, Deserialize)]
pub struct PastLoad {
    pub window: FiveMinutes,
    pub group: Arc<str>,
    pub direction: Option<Direction>,
    pub value: Value,
}

#[derive(Serialize, Deserialize)]
pub struct PastLoads(pub Vec<PastLoad>);

/// With the earliest close that may take them in.
#[derive(Serialize, Deserialize)]
pub struct WaitingLoads(pub FiveMinutes, pub Vec<PastLoad>);

#[derive(Default, Serialize, Deserialize)]
pub struct Position {
    pub watermarks: Watermarks,
    /// The next window to close.
    pub next: Option<FiveMinutes>,
    pub gap_since: Option<FiveMinutes>,
}

/// All that has come in for one close.
#[derive(Default, Serialize, Deserialize)]
pub struct OpenClose {
    pub close: FiveMinutes,
    /// For the window itself, and for earlier ones that it revises.
    pub windows: BTreeMap<FiveMinutes, WindowReports>,
    pub names: BTreeMap<Interface, Arc<str>>,
    /// The exporters whose collector was dead.
    pub cut_off: BTreeSet<Address>,
    /// Of all reports in `windows`.
    pub rows: usize,
    pub over_limit_bytes: u64,
}

/// A group's number, and one of its directions.
pub type SeriesId = (u32, Option<Direction>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Value {
    pub bytes: u64,
    /// Of the window's seconds, those that were not observed.
    pub missing_seconds: u16,
}

/// What one close has changed in one window. A window's logs are merged into one as it ages.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct WindowLog {
    pub window: FiveMinutes,
    pub close: FiveMinutes,
    /// Known from the window's own close on.
    pub missing_seconds: Option<u16>,
    /// They add to those of earlier logs.
    pub reports: WindowReports,
    /// They replace those of earlier logs.
    pub loads: BTreeMap<SeriesId, Value>,
}

/// For each exporter whose collector is dead, the groups that are unknown without it.
pub type CutOffGroups = BTreeMap<Address, BTreeSet<Arc<str>>>;

#[derive(Default, Serialize, Deserialize)]
pub struct GroupTable {
    /// No number is used twice, since logs outlive their groups.
    pub next_id: u32,
    pub ids: BTreeMap<Arc<str>, u32>,
    pub cut_off: CutOffGroups,
    pub names: BTreeMap<Interface, Arc<str>>,
}

/// A window's reports are followed for so many closes, its own included. Later ones are rare.
pub const AGES: usize = 13;

/// For each series, the bytes that the closes of one hour have added, by the age of the window that they were for.
#[derive(Default, Serialize, Deserialize)]
pub struct Arrivals {
    pub hour: Hour,
    pub by_age: BTreeMap<SeriesId, [f32; AGES]>,
}

/// The quantiles of one step at 10%, 50% and 99%.
pub type Bounds = [f32; 3];

#[derive(Clone, Serialize, Deserialize)]
pub struct LoadEvent {
    pub start: FiveMinutes,
    pub kind: AnomalyKind,
    /// The load at which it is over.
    pub normal: f32,
    pub expected: f64,
    pub seen: f64,
    /// The field, the value, and its shares before and in the event.
    pub causes: Vec<(CauseField, String, f32, f32)>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Detector {
    /// The first steps of the last forecasts, oldest first.
    pub forecasts: VecDeque<Vec<Bounds>>,
    pub open: Option<LoadEvent>,
    /// Until then the model may take a return to the old level for a change.
    pub quiet_until: FiveMinutes,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Detectors(pub BTreeMap<SeriesId, Detector>);
