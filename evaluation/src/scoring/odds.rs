//! Scores probabilities: Brier's score, the ROC curve and calibration, all from one histogram.

use std::sync::Arc;

use flowseer_schemas::messages::DeviceStep;
use serde::Serialize;

use super::ratio;
use super::roster::{DeviceSet, Id};

const BINS: usize = 4_096;
const CALIBRATION_BINS: usize = 16;
/// A point of the ROC curve is kept once the curve has moved this far.
const ROC_RESOLUTION: f64 = 0.005;

/// One step's probabilities for each task, in 65,535ths.
pub(super) struct Odds {
    ids: Arc<[Id]>,
    probabilities: Vec<[u16; 2]>,
}

fn probability(stored: u16) -> f64 {
    f64::from(stored) / f64::from(u16::MAX)
}

impl Odds {
    pub fn new(ids: Arc<[Id]>, steps: impl Iterator<Item = DeviceStep>) -> Self {
        let stored = |probability: f32| (probability * f32::from(u16::MAX) + 0.5) as u16;
        Self { ids, probabilities: steps.map(|step| [step.p_active, step.p_elephant].map(stored)).collect() }
    }

    /// How many devices are expected to be so.
    pub fn expected(&self, task: usize) -> f64 {
        self.probabilities.iter().map(|both| probability(both[task])).sum()
    }
}

#[derive(Clone, Copy, Default)]
struct Bin {
    cases: u64,
    positives: u64,
    /// Of the stored probabilities.
    sum: u64,
}

impl Bin {
    fn merge(self, other: Self) -> Self {
        Self {
            cases: self.cases + other.cases,
            positives: self.positives + other.positives,
            sum: self.sum + other.sum,
        }
    }
}

#[derive(Clone)]
pub(super) struct Histogram {
    bins: Vec<Bin>,
    squared_error: f64,
    /// Also of devices that had no forecast.
    positives: u64,
    hours: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Roc {
    false_positive_rate: Vec<f64>,
    true_positive_rate: Vec<f64>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Calibration {
    predicted: Vec<f64>,
    observed: Vec<f64>,
    cases: Vec<u64>,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { bins: vec![Bin::default(); BINS], squared_error: 0.0, positives: 0, hours: 0 }
    }
}

impl Histogram {
    pub fn add(&mut self, odds: &Odds, task: usize, truth: &DeviceSet) {
        let mut unforeseen = truth.count();
        (self.positives, self.hours) = (self.positives + unforeseen, self.hours + 1);
        for (&id, both) in odds.ids.iter().zip(&odds.probabilities) {
            let stored = both[task];
            let actual = truth.contains(id);
            let bin = &mut self.bins[usize::from(stored) * BINS / (1 << 16)];
            *bin = bin.merge(Bin { cases: 1, positives: actual.into(), sum: stored.into() });
            self.squared_error += (probability(stored) - f64::from(actual)).powi(2);
            unforeseen -= u64::from(actual);
        }
        self.squared_error += unforeseen as f64;
    }

    pub fn merge(mut self, other: &Self) -> Self {
        self.bins.iter_mut().zip(&other.bins).for_each(|(own, other)| *own = own.merge(*other));
        self.squared_error += other.squared_error;
        Self { positives: self.positives + other.positives, hours: self.hours + other.hours, ..self }
    }

    /// Each of the input's `devices` counts in every hour. One with no forecast has the probability zero.
    pub fn brier(&self, devices: u64) -> Option<f64> {
        ratio(self.squared_error, (self.hours * devices) as f64)
    }

    /// The curve, and the area under it. The same devices count as in [`Self::brier`].
    pub fn roc(&self, devices: u64) -> (Roc, Option<f64>) {
        let negatives = self.hours * devices - self.positives;
        if self.positives == 0 || negatives == 0 {
            return (Roc::default(), None);
        }
        let points = self.bins.iter().rev().scan(Bin::default(), |above, &bin| {
            *above = above.merge(bin);
            Some([
                (above.cases - above.positives) as f64 / negatives as f64,
                above.positives as f64 / self.positives as f64,
            ])
        });
        let mut curve = vec![[0.0; 2]];
        let mut area = 0.0;
        let mut last = [0.0; 2];
        for point @ [x, y] in points.chain([[1.0; 2]]) {
            area += (x - last[0]) * (y + last[1]) / 2.0;
            let [kept_x, kept_y] = curve[curve.len() - 1];
            if x - kept_x + y - kept_y >= ROC_RESOLUTION || (point == [1.0; 2] && point != [kept_x, kept_y]) {
                curve.push(point);
            }
            last = point;
        }
        let (false_positive_rate, true_positive_rate) = curve.into_iter().map(|[x, y]| (x, y)).unzip();
        (Roc { false_positive_rate, true_positive_rate }, Some(area))
    }

    /// Of the forecasts that were made.
    pub fn calibration(&self) -> Calibration {
        let mut curve = Calibration::default();
        let merged = self
            .bins
            .chunks(BINS / CALIBRATION_BINS)
            .map(|bins| bins.iter().copied().fold(Bin::default(), Bin::merge));
        for Bin { cases, positives, sum } in merged.filter(|bin| bin.cases > 0) {
            curve.predicted.push(sum as f64 / f64::from(u16::MAX) / cases as f64);
            curve.observed.push(positives as f64 / cases as f64);
            curve.cases.push(cases);
        }
        curve
    }
}
