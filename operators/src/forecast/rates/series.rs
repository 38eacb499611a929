//! One stream's counts since its last gap, and the forecasts and anomalies that follow from them.

use std::ops::Range;
use std::sync::Arc;

use flowseer_schemas::Second;
use flowseer_schemas::messages::{Anomaly, Gap, Rate, RateForecast};
use flowseer_state::rates as stored;

use super::anomaly::{Detector, MEMORY_SECONDS, SUSTAINED};
use super::interval::Calibration;
use super::models::RateModels;
use crate::Result;
use crate::settings::RateSettings;
use crate::tally::Tally;

/// The most origins in one call of the model.
pub const BATCH_ORIGINS: usize = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RateOutput {
    pub rates: Vec<Rate>,
    pub forecasts: Vec<RateForecast>,
    pub anomalies: Vec<Anomaly>,
    pub gaps: Vec<Gap>,
    pub tally: Tally,
}

pub struct Series {
    steps: usize,
    threshold: f64,
    stream: Arc<str>,
    /// Of the consecutive seconds in `flows`.
    start: Second,
    flows: Vec<u64>,
    detector: Detector,
    calibration: Calibration,
}

impl Series {
    pub fn new(stream: Arc<str>, start: Second, settings: &RateSettings) -> Self {
        Self {
            steps: settings.steps,
            threshold: settings.anomaly_threshold,
            stream,
            start,
            flows: Vec::new(),
            detector: Detector::default(),
            calibration: Calibration::new(settings),
        }
    }

    pub fn recall(
        stored::Series { stream, start, flows, detector }: stored::Series,
        settings: &RateSettings,
        models: &mut RateModels,
    ) -> Result<Self> {
        let mut series = Self::new(stream, start, settings);
        for batch in flows.chunks(BATCH_ORIGINS) {
            series.extend(batch.iter().copied(), &Second::ALL, models, &mut RateOutput::default())?;
        }
        series.detector = Detector::restore(detector);
        Ok(series)
    }

    pub fn stored(&self) -> stored::Series {
        let detector = self.detector.stored();
        stored::Series { stream: self.stream.clone(), start: self.start, flows: self.flows.clone(), detector }
    }

    pub fn end(&self) -> Second {
        self.start + self.flows.len() as i64
    }

    /// Ends the anomaly that is going on, if any.
    pub fn interrupt(&mut self) -> Option<Anomaly> {
        self.detector.interrupt(&self.stream)
    }

    /// Appends seconds, and forecasts from the end of each that is `wanted` and has the models' context behind it.
    pub fn extend(
        &mut self,
        new: impl Iterator<Item = u64>,
        wanted: &Range<Second>,
        models: &mut RateModels,
        output: &mut RateOutput,
    ) -> Result<()> {
        let Self { stream, start, flows, detector, .. } = self;
        let context = models.context();
        let known = flows.len();
        flows.extend(new);
        // Each origin is named by how many seconds of the series lie before it.
        let mut origins = Vec::from_iter((known + 1).max(context)..=flows.len());
        let time = |seconds_before: usize| *start + seconds_before as i64;
        origins.retain(|&origin| wanted.contains(&time(origin)));
        for of_hour in origins.chunk_by(|&a, &b| time(a).hour() == time(b).hour()) {
            let counts = &flows[of_hour[0] - context..of_hour[of_hour.len() - 1]];
            let (model, forecasts) =
                models.forecast(stream, time(of_hour[0]), counts, self.steps.max(SUSTAINED))?;
            for (&seconds_before, mut raw) in of_hour.iter().zip(forecasts) {
                let origin = time(seconds_before);
                let latest = flows[seconds_before - 1];
                let known = &flows[..seconds_before];
                detector.observe(stream, origin, known, &raw, self.threshold, &mut output.anomalies);
                raw.truncate(self.steps);
                let steps = self.calibration.adjust(origin, latest, raw);
                let valid_until = origin + self.steps as i64;
                output.forecasts.push(RateForecast {
                    origin,
                    stream: stream.clone(),
                    model: model.clone(),
                    valid_until,
                    steps,
                });
            }
        }

        let surplus = flows.len().saturating_sub(MEMORY_SECONDS.max(context + self.calibration.look_back()));
        flows.drain(..surplus);
        *start = *start + surplus as i64;
        Ok(())
    }
}
