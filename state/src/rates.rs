//! The state of the rate role.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use flowseer_schemas::Second;
use serde::{Deserialize, Serialize};

use crate::entries::versions;
use crate::sums::{SecondSample, Watermarks};

versions!(OpenSeconds => 1, Series => 1, SecondSamples => 2, CountedSince => 2);

#[derive(Default, Serialize, Deserialize)]
pub struct OpenSeconds {
    pub watermarks: Watermarks,
    pub next: Option<Second>,
    pub counts: BTreeMap<Arc<str>, BTreeMap<Second, u64>>,
}

/// Of one second, for each stream: its count once the second has closed, and its sample.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SecondSamples(pub BTreeMap<Arc<str>, (u64, SecondSample)>);

/// For each stream or group in the settings, the time from which every `aggregate` worker has counted it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CountedSince(pub BTreeMap<Arc<str>, Second>);

/// A stream's last counts. The interval's recent errors come from running the models over them again.
#[derive(Serialize, Deserialize)]
pub struct Series {
    pub stream: Arc<str>,
    /// Of the consecutive seconds in `flows`.
    pub start: Second,
    pub flows: Vec<u64>,
    pub detector: Detector,
}

#[derive(Serialize, Deserialize)]
pub struct Detector {
    /// The step, the median and the interval's two ends.
    pub forecasts: VecDeque<Vec<(u16, f64, f64, f64)>>,
    pub errors: VecDeque<f32>,
    pub usual_error: Option<f64>,
    pub known_until: Second,
    pub open: Option<Event>,
    pub last: Option<Event>,
}

#[derive(Serialize, Deserialize)]
pub struct Event {
    pub start: Second,
    pub end: Second,
    pub expected: f64,
    pub seen: f64,
    pub tolerance: f64,
    pub sign: f64,
}
