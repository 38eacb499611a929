//! One stream's counts since its last gap, and the forecasts that follow from them.

use std::sync::Arc;

use flowseer_schemas::Second;
use flowseer_schemas::messages::{RateForecast, RateStep};
use serde::{Deserialize, Serialize};

use super::interval::Calibration;
use crate::Result;
use crate::inference::Model;
use crate::settings::RateSettings;

/// Consecutive seconds from `start` on.
#[derive(Serialize, Deserialize)]
pub struct Counts {
    pub start: Second,
    pub flows: Vec<u64>,
}

pub struct Series {
    stream: Arc<str>,
    steps: usize,
    counts: Counts,
    calibration: Calibration,
}

impl Series {
    pub fn new(stream: Arc<str>, start: Second, settings: &RateSettings) -> Self {
        let counts = Counts { start, flows: Vec::new() };
        Self { stream, steps: settings.steps, counts, calibration: Calibration::new(settings) }
    }

    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    pub fn end(&self) -> Second {
        self.counts.start + self.counts.flows.len() as i64
    }

    /// Appends seconds, and forecasts from the end of each that has the model's context behind it.
    pub fn extend(
        &mut self,
        new: impl Iterator<Item = u64>,
        model: &mut Model,
        forecasts: &mut Vec<RateForecast>,
    ) -> Result<()> {
        let Counts { start, flows } = &mut self.counts;
        let (context, known) = (model.card.context, flows.len());
        flows.extend(new);
        // Each origin is named by how many seconds of the series lie before it.
        let origins = (known + 1).max(context)..flows.len() + 1;
        if origins.is_empty() {
            return Ok(());
        }
        let recent: Vec<f64> = flows[origins.start - context..].iter().map(|&count| count as f64).collect();
        let raw = model
            .rates(*start + origins.start as i64, &recent.windows(context).collect::<Vec<_>>().concat())?;

        for (row, seconds_before) in origins.enumerate() {
            let origin = *start + seconds_before as i64;
            let step = |index: usize| {
                let cell = row * model.card.steps + index;
                RateStep {
                    step: index as u16 + 1,
                    flows: raw.flows[cell],
                    low: raw.low[cell],
                    high: raw.high[cell],
                }
            };
            let steps = self.calibration.adjust(
                origin,
                flows[seconds_before - 1],
                (0..self.steps).map(step).collect(),
            );
            let (stream, model, valid_until) =
                (self.stream.clone(), model.name.clone(), origin + self.steps as i64);
            forecasts.push(RateForecast { origin, stream, model, valid_until, steps });
        }

        let surplus = flows.len().saturating_sub(context + self.calibration.look_back());
        flows.drain(..surplus);
        *start = *start + surplus as i64;
        Ok(())
    }
}
