//! Scores load forecasts, at one origin an hour, beside the last window and the same time yesterday.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use flowseer_operators::stage::LoadOutput;
use flowseer_schemas::FiveMinutes;
use flowseer_schemas::messages::{LoadForecast, series_name};
use serde::Serialize;

use super::ratio;

const DAY: i64 = 24 * FiveMinutes::PER_HOUR;
/// By then nearly all of a window has been reported.
const SETTLING_WINDOWS: i64 = 24;
/// The first so many that have a load are scored.
const MAX_SERIES: usize = 512;

/// Errors are those of the median, as a share of the bytes.
#[derive(Clone, Copy, Serialize)]
pub struct LoadScores {
    pub series: usize,
    pub cases: u64,
    pub error: f64,
    pub error_last_window: f64,
    pub error_yesterday: f64,
    pub above_p90: f64,
    pub above_p99: f64,
    /// The sum of the means, over the bytes that came.
    pub mean_over_actual: f64,
}

#[derive(Default)]
struct Sums {
    cases: u64,
    actual: f64,
    mean: f64,
    /// Of the model, the last window and yesterday.
    errors: [f64; 3],
    above_p90: u64,
    above_p99: u64,
}

#[derive(Default)]
struct Series {
    /// Of the windows that were observed whole.
    loads: BTreeMap<FiveMinutes, u64>,
    pending: VecDeque<LoadForecast>,
}

impl Series {
    fn score(&self, forecast: &LoadForecast, sums: &mut Sums) {
        for (window, step) in (forecast.origin.0..).map(FiveMinutes).zip(&forecast.steps) {
            let known = (self.loads.get(&window), forecast.latest_bytes, self.loads.get(&(window - DAY)));
            let (Some(&actual), Some(last), Some(&yesterday)) = known else { continue };
            sums.cases += 1;
            sums.actual += actual as f64;
            sums.mean += step.bytes_mean as f64;
            for (error, guess) in sums.errors.iter_mut().zip([step.bytes_p50, last, yesterday]) {
                *error += actual.abs_diff(guess) as f64;
            }
            sums.above_p90 += u64::from(actual > step.bytes_p90);
            sums.above_p99 += u64::from(actual > step.bytes_p99);
        }
    }
}

pub struct LoadScorer {
    from: Option<FiveMinutes>,
    series: BTreeMap<Arc<str>, Series>,
    sums: Sums,
}

impl LoadScorer {
    /// No origin before `from` is scored.
    pub fn new(from: Option<FiveMinutes>) -> Self {
        Self { from, series: BTreeMap::new(), sums: Sums::default() }
    }

    pub fn observe(&mut self, output: &LoadOutput) {
        for load in output.loads.iter().filter(|load| load.observed >= 1.0) {
            let name = series_name(&load.group, load.direction);
            if self.series.len() < MAX_SERIES || self.series.contains_key(&name) {
                self.series.entry(name).or_default().loads.insert(load.time, load.bytes);
            }
        }
        let origin = output.origin;
        if origin != origin.hour().first_five_minutes() {
            return;
        }
        for forecast in output.forecasts.iter().filter(|_| Some(origin) >= self.from) {
            self.series
                .get_mut(&forecast.series)
                .into_iter()
                .for_each(|series| series.pending.push_back(forecast.clone()));
        }
        for series in self.series.values_mut() {
            while let Some(forecast) =
                series.pending.pop_front_if(|first| first.valid_until + SETTLING_WINDOWS <= origin)
            {
                series.score(&forecast, &mut self.sums);
            }
            series.loads =
                series.loads.split_off(&(series.pending.front().map_or(origin, |first| first.origin) - DAY));
        }
    }

    /// None if there was nothing to score.
    pub fn finish(mut self) -> Option<LoadScores> {
        for series in self.series.values() {
            series.pending.iter().for_each(|forecast| series.score(forecast, &mut self.sums));
        }
        let Sums { cases, actual, mean, errors, above_p90, above_p99 } = self.sums;
        Some(LoadScores {
            series: self.series.len(),
            cases,
            error: ratio(errors[0], actual)?,
            error_last_window: errors[1] / actual,
            error_yesterday: errors[2] / actual,
            above_p90: above_p90 as f64 / cases as f64,
            above_p99: above_p99 as f64 / cases as f64,
            mean_over_actual: mean / actual,
        })
    }
}
