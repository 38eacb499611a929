//! The JSON messages of the output topics. A backtest writes the same values as Parquet.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Hour, Second};

/// A device's bytes in an hour. A later message for the same device and hour revises it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub hour: Hour,
    pub device: Arc<str>,
    pub bytes: u64,
    pub bytes_at_close: u64,
    pub elephant: bool,
    /// Flow input covers the hour only in part.
    pub partial: bool,
    /// The first origin that knew this value: the end of `hour`, or later for a revision.
    pub as_of: Hour,
}

/// The volume above which a device is an elephant in this hour. It is never revised.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Threshold {
    pub hour: Hour,
    pub bytes: u64,
    /// The share of the hour that flow input covers; below 1 the hour is partial.
    pub observed: f32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceForecast {
    pub origin: Hour,
    pub device: Arc<str>,
    pub model: Arc<str>,
    /// The end of the last step.
    pub valid_until: Hour,
    pub steps: Vec<DeviceStep>,
}

/// Step 1 is the hour that starts at the origin.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceStep {
    pub step: u16,
    pub p_active: f32,
    pub p_elephant: f32,
    pub active: bool,
    pub elephant: bool,
    /// The volume's median, and what it stays below nine times in ten.
    pub bytes_p50: u64,
    pub bytes_p90: u64,
}

/// The flow records of a stream in a second.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    pub second: Second,
    pub stream: Arc<str>,
    pub flows: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RateForecast {
    pub origin: Second,
    pub stream: Arc<str>,
    pub model: Arc<str>,
    /// The end of the last step.
    pub valid_until: Second,
    pub steps: Vec<RateStep>,
}

/// Step 1 is the second that starts at the origin. `low` to `high` is the interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RateStep {
    pub step: u16,
    pub flows: f64,
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AnomalyKind {
    Surge,
    Drop,
}

/// A sustained gap between a stream's forecast and its counts. It is published when it is found, and again with
/// its end; the stream and the start tell that it is the same event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Anomaly {
    pub start: Second,
    /// Excluded.
    pub end: Option<Second>,
    pub stream: Arc<str>,
    pub kind: AnomalyKind,
    /// Both in flows per second.
    pub expected: f64,
    pub seen: f64,
}

/// Time that was not observed, published once it is over. `end` is excluded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub start: Second,
    pub end: Second,
    /// The stream whose rates are missing; none for a gap in the hourly volumes.
    pub stream: Option<Arc<str>>,
}

/// What a role has counted in all its committed transactions. The totals are the sum of the latest message of every
/// role and slot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub role: String,
    pub slot: u32,
    pub counters: BTreeMap<String, u64>,
}
