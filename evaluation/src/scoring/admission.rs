//! What a forecast is worth: admission under a capacity, simulated hour by hour.
//!
//! All policies apply one [rule](flowseer_schemas::admission), and differ only in what they expect of a device.
//! An admitted device then moves all that it really moved, a throttled one no more than its room, and a deferred
//! one nothing. What is turned away does not come back later.

use flowseer_schemas::admission::Queue;
use serde::Serialize;

use super::outcomes::Settled;
use super::roster::{Id, cell};

const CAPACITY_PERCENTILE: usize = 90;
/// The policies are compared where they have cut the overload to these shares of what it is unmanaged.
const COMPARED_AT: [f64; 4] = [0.5, 0.25, 0.1, 0.05];

/// None at all, and then from 1/256 of what is expected to 1,024 times that.
fn margins() -> impl Iterator<Item = f64> {
    [-1.0].into_iter().chain((-32..=40).map(|quarter| (f64::from(quarter) / 4.0).exp2() - 1.0))
}

#[derive(Clone, Debug, Serialize)]
pub struct Policies<T> {
    pub forecast: T,
    /// As in the last hour.
    pub persistence: T,
    /// Each device's mean over all earlier hours.
    #[serde(rename = "static")]
    pub reservation: T,
    pub perfect: T,
}

impl<T> From<[T; 4]> for Policies<T> {
    fn from([forecast, persistence, reservation, perfect]: [T; 4]) -> Self {
        Self { forecast, persistence, reservation, perfect }
    }
}

/// In bytes while it is summed, and then in shares of the bytes offered.
#[derive(Clone, Debug, Serialize)]
struct Curve {
    margin: Vec<f64>,
    overload: Vec<f64>,
    turned_away: Vec<f64>,
}

impl Curve {
    /// Between two margins, the line is straight. None if the overload never gets that low.
    fn turned_away_at(&self, overload: f64) -> Option<f64> {
        let after = self.overload.iter().position(|&found| found <= overload)?;
        let before = after.checked_sub(1)?;
        let way = (self.overload[before] - overload) / (self.overload[before] - self.overload[after]);
        Some(self.turned_away[before] + way * (self.turned_away[after] - self.turned_away[before]))
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub overload: f64,
    pub turned_away: Policies<Option<f64>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct AdmissionScores {
    hours: u64,
    /// In the last hour.
    capacity: u64,
    capacity_given: bool,
    offered_bytes: f64,
    pub unmanaged_overload: f64,
    policies: Policies<Curve>,
    pub at_equal_overload: Vec<Comparison>,
}

pub struct AdmissionSimulator {
    given_capacity: Option<u64>,
    /// The totals are in ascending order, and the sums are by id.
    earlier_totals: Vec<u64>,
    earlier_sums: Vec<u64>,
    /// As it closed, which is what a controller would have known.
    last_hour: Vec<(u64, Id)>,
    hours: u64,
    capacity: u64,
    offered: f64,
    curves: [Curve; 4],
}

impl AdmissionSimulator {
    /// The capacity is in bytes an hour. By default it follows from the hours before each.
    pub fn new(given_capacity: Option<u64>) -> Self {
        let zeros = Vec::from_iter(margins().map(|_| 0.0));
        let curve =
            || Curve { margin: margins().collect(), overload: zeros.clone(), turned_away: zeros.clone() };
        Self {
            given_capacity,
            earlier_totals: Vec::new(),
            earlier_sums: Vec::new(),
            last_hour: Vec::new(),
            hours: 0,
            capacity: 0,
            offered: 0.0,
            curves: std::array::from_fn(|_| curve()),
        }
    }

    /// To be called for every hour in turn.
    pub fn add(&mut self, settled: &Settled) {
        settled.forgotten.iter().for_each(|&id| *cell(&mut self.earlier_sums, id) = 0);
        let earlier = self.earlier_totals.len();
        if let Some(bands) = settled.bands.as_ref().filter(|_| earlier > 0) {
            let rank = (earlier * CAPACITY_PERCENTILE).div_ceil(100);
            self.capacity = self.given_capacity.unwrap_or(self.earlier_totals[rank - 1]);
            let expectations = [
                bands.iter().map(|band| (band.expected, band.id)).collect(),
                self.last_hour.clone(),
                self.earlier_sums.iter().map(|sum| sum / earlier as u64).zip(0..).collect(),
                settled.moved.iter().map(|moved| (moved.bytes, moved.id)).collect(),
            ];
            self.simulate(settled, expectations);
        }
        if settled.is_whole() {
            let total = settled.total();
            self.earlier_totals.insert(self.earlier_totals.partition_point(|&other| other < total), total);
            self.last_hour = settled.moved.iter().map(|moved| (moved.bytes_at_close, moved.id)).collect();
            for moved in &settled.moved {
                let sum = cell(&mut self.earlier_sums, moved.id);
                *sum = sum.saturating_add(moved.bytes);
            }
        }
    }

    fn simulate(&mut self, settled: &Settled, expectations: [Vec<(u64, Id)>; 4]) {
        let offered = settled.total();
        let mut actual = Vec::new();
        settled.moved.iter().for_each(|moved| *cell(&mut actual, moved.id) = moved.bytes);
        (self.hours, self.offered) = (self.hours + 1, self.offered + offered as f64);
        for (curve, mut devices) in self.curves.iter_mut().zip(expectations) {
            // A device of which nothing is expected always fits.
            devices.retain(|&(expected, _)| expected > 0);
            devices.sort_unstable();
            let queue = Queue::new(devices.iter().map(|&(expected, _)| expected));
            let moved =
                Queue::new(devices.iter().map(|&(_, id)| actual.get(id as usize).copied().unwrap_or(0)));
            for (point, &margin) in curve.margin.iter().enumerate() {
                let plan = queue.plan(self.capacity, margin);
                let with_throttled = moved.ahead_of(devices.len().min(plan.admitted + 1));
                let passed = with_throttled.min(moved.ahead_of(plan.admitted).saturating_add(plan.room));
                let turned_away = moved.ahead_of(devices.len()) - passed;
                curve.turned_away[point] += turned_away as f64;
                curve.overload[point] +=
                    offered.saturating_sub(turned_away).saturating_sub(self.capacity) as f64;
            }
        }
    }

    /// None if no hour with traffic was simulated.
    pub fn scores(self) -> Option<AdmissionScores> {
        let mut curves = (self.offered > 0.0).then_some(self.curves)?;
        let sums =
            curves.iter_mut().flat_map(|curve| curve.overload.iter_mut().chain(&mut curve.turned_away));
        sums.for_each(|bytes| *bytes /= self.offered);
        let unmanaged_overload = curves[0].overload[0];
        let compare = |overload| Comparison {
            overload,
            turned_away: curves.each_ref().map(|curve| curve.turned_away_at(overload)).into(),
        };
        let levels =
            COMPARED_AT.iter().map(|share| share * unmanaged_overload).filter(|&overload| overload > 0.0);
        Some(AdmissionScores {
            hours: self.hours,
            capacity: self.capacity,
            capacity_given: self.given_capacity.is_some(),
            offered_bytes: self.offered,
            unmanaged_overload,
            at_equal_overload: levels.map(compare).collect(),
            policies: curves.into(),
        })
    }
}
