//! Scores each rate forecast once all its seconds are known.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use flowseer_schemas::Second;
use flowseer_schemas::messages::RateForecast;
use serde::Serialize;

use crate::rates::RateOutput;

const MEAN_SECONDS: usize = 30;

/// Mean absolute errors over all steps, and the share of outcomes inside the interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct StreamScores {
    pub cases: u64,
    pub mae: f64,
    pub mae_mean_30s: f64,
    pub mae_last_value: f64,
    pub coverage: f64,
}

#[derive(Default)]
struct Stream {
    recent: VecDeque<f64>,
    end: Second,
    awaited: VecDeque<RateForecast>,
    sums: StreamScores,
}

pub struct RateScorer {
    from: Option<Second>,
    streams: BTreeMap<Arc<str>, Stream>,
}

impl RateScorer {
    /// `from` is the first origin scored.
    pub fn new(from: Option<Second>) -> Self {
        Self { from, streams: BTreeMap::new() }
    }

    pub fn observe(&mut self, output: RateOutput) {
        for forecast in output.forecasts.into_iter().filter(|forecast| Some(forecast.origin) >= self.from) {
            self.streams.entry(forecast.stream.clone()).or_default().awaited.push_back(forecast);
        }
        for rate in output.rates {
            self.streams.entry(rate.stream).or_default().push(rate.second, rate.flows as f64);
        }
    }

    /// The sums, not the means, of what has been scored since the last call.
    pub fn take_sums(&mut self) -> impl Iterator<Item = (&str, StreamScores)> {
        self.streams.iter_mut().map(|(name, stream)| (&**name, std::mem::take(&mut stream.sums)))
    }

    pub fn scores(&self) -> BTreeMap<Arc<str>, StreamScores> {
        let means = |sums: StreamScores| {
            let mean = |sum: f64| sum / sums.cases as f64;
            let StreamScores { cases, mae, mae_mean_30s, mae_last_value, coverage } = sums;
            StreamScores {
                cases,
                mae: mean(mae),
                mae_mean_30s: mean(mae_mean_30s),
                mae_last_value: mean(mae_last_value),
                coverage: mean(coverage),
            }
        };
        let scored = self.streams.iter().filter(|(_, stream)| stream.sums.cases > 0);
        scored.map(|(name, stream)| (name.clone(), means(stream.sums))).collect()
    }
}

impl Stream {
    fn push(&mut self, second: Second, flows: f64) {
        if second != self.end {
            self.recent.clear();
        }
        self.recent.push_back(flows);
        self.end = second + 1;
        while let Some(forecast) = self.awaited.pop_front_if(|forecast| forecast.valid_until <= self.end) {
            let steps = forecast.steps.len();
            // Otherwise a gap cut into the forecast's seconds.
            if forecast.valid_until == self.end && self.recent.len() > steps {
                self.recent.drain(..self.recent.len().saturating_sub(MEAN_SECONDS + steps));
                self.score(&forecast);
            }
        }
        if self.recent.len() > MEAN_SECONDS + flowseer_schemas::contract::MAX_STEPS {
            self.recent.pop_front();
        }
    }

    fn score(&mut self, forecast: &RateForecast) {
        let before = self.recent.len() - forecast.steps.len();
        let (mean, last) =
            (self.recent.range(..before).sum::<f64>() / before as f64, self.recent[before - 1]);
        for (step, actual) in forecast.steps.iter().zip(self.recent.range(before..)) {
            self.sums.cases += 1;
            self.sums.mae += (step.flows - actual).abs();
            self.sums.mae_mean_30s += (mean - actual).abs();
            self.sums.mae_last_value += (last - actual).abs();
            self.sums.coverage += f64::from((step.low..=step.high).contains(actual));
        }
    }
}
