//! The rate lane: [`SecondWindows`] closes seconds, and [`RateForecaster`] forecasts from them.

mod interval;
mod series;
mod windows;

use std::collections::BTreeMap;
use std::sync::Arc;

use flowseer_schemas::Second;
use flowseer_schemas::messages::{Gap, Rate, RateForecast};

use self::series::{Counts, Series};
pub use self::windows::SecondWindows;
use crate::Result;
use crate::inference::Model;
use crate::settings::RateSettings;
use flowseer_schemas::stored::{self, Changes, State};

/// The most origins in one call of the model.
const BATCH_ORIGINS: usize = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RateOutput {
    pub rates: Vec<Rate>,
    pub forecasts: Vec<RateForecast>,
    pub gaps: Vec<Gap>,
}

pub struct RateForecaster {
    settings: RateSettings,
    model: Model,
    series: BTreeMap<Arc<str>, Series>,
    /// Streams that are stored and no longer in the settings.
    retired: Vec<Arc<str>>,
}

impl RateForecaster {
    pub fn new(settings: &RateSettings, model: Model) -> Result<Self> {
        model.require_steps("rates.steps", settings.steps)?;
        Ok(Self { settings: settings.clone(), model, series: BTreeMap::new(), retired: Vec::new() })
    }

    /// Takes closed seconds in order of time. A second that a stream skips is a gap.
    pub fn observe(&mut self, rates: Vec<Rate>) -> Result<RateOutput> {
        let mut output = RateOutput::default();
        let mut by_stream = BTreeMap::<&Arc<str>, Vec<&Rate>>::new();
        rates.iter().for_each(|rate| by_stream.entry(&rate.stream).or_default().push(rate));
        for (stream, rates) in by_stream {
            for unbroken in rates.chunk_by(|earlier, later| earlier.second + 1 == later.second) {
                let start = unbroken[0].second;
                let fresh = || Series::new(stream.clone(), start, &self.settings);
                let series = self.series.entry(stream.clone()).or_insert_with(fresh);
                if series.end() != start {
                    output.gaps.push(Gap { start: series.end(), end: start, stream: Some(stream.clone()) });
                    *series = fresh();
                }
                for batch in unbroken.chunks(BATCH_ORIGINS) {
                    series.extend(
                        batch.iter().map(|rate| rate.flows),
                        &mut self.model,
                        &mut output.forecasts,
                    )?;
                }
            }
        }
        output.forecasts.sort_by_key(|forecast| forecast.origin);
        output.gaps.sort_by_key(|gap| gap.end);
        output.rates = rates;
        Ok(output)
    }

    /// The end of the last second that was observed.
    pub fn origin(&self) -> Option<Second> {
        self.series.values().map(Series::end).max()
    }

    pub fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.retired.drain(..).for_each(|stream| changes.remove(format!("stream/{stream}")));
        for (stream, series) in &self.series {
            changes.put(format!("stream/{stream}"), &(stream, series.counts()))?;
        }
        Ok(())
    }

    /// Only counts are stored. The recent errors come from running the model over them again.
    pub fn restore(&mut self, state: &State) -> Result<()> {
        (self.series, self.retired) = Default::default();
        for entry in stored::all(state, "stream/") {
            let (stream, Counts { start, flows }): (Arc<str>, Counts) = entry?;
            if !self.settings.streams.contains_key(&*stream) {
                self.retired.push(stream);
                continue;
            }
            let mut series = Series::new(stream.clone(), start, &self.settings);
            series.extend(flows.into_iter(), &mut self.model, &mut Vec::new())?;
            self.series.insert(stream, series);
        }
        Ok(())
    }
}
