//! Forecasts, intervals and anomalies of every stream, from its closed seconds.

mod anomaly;
mod interval;
mod models;
mod series;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use flowseer_schemas::Second;
use flowseer_schemas::messages::{Anomaly, Gap, Rate};

pub(crate) use self::anomaly::{LONGEST_EVENT_SECONDS, SUSTAINED_SECONDS};
use self::interval::Calibration;
pub use self::models::RateModels;
pub use self::series::RateOutput;
use self::series::{BATCH_ORIGINS, Series};
use crate::Result;
use crate::inference::Model;
use crate::settings::RateSettings;
use flowseer_state::{Changes, State};

pub struct RateForecaster {
    settings: RateSettings,
    models: RateModels,
    series: BTreeMap<Arc<str>, Series>,
    /// Streams that are stored and no longer in the settings.
    retired: Vec<Arc<str>>,
    origins: Range<Second>,
}

impl RateForecaster {
    pub fn new(settings: &RateSettings, models: RateModels) -> Self {
        Self {
            settings: settings.clone(),
            models,
            series: BTreeMap::new(),
            retired: Vec::new(),
            origins: Second::ALL,
        }
    }

    /// Spares the models the origins that forecasts and anomalies within `seconds` do not depend on. Returns the
    /// seconds whose counts they depend on.
    pub fn limit_to(&mut self, seconds: Range<Second>) -> Range<Second> {
        let before = Calibration::new(&self.settings).look_back() as i64 + anomaly::LOOK_BACK_SECONDS;
        self.origins = seconds.start - before..seconds.end + LONGEST_EVENT_SECONDS;
        self.origins.start - self.models.context().max(anomaly::MEMORY_SECONDS) as i64..self.origins.end
    }

    pub fn models(&self) -> &[Model] {
        self.models.all()
    }

    /// They make the forecasts from the next second on, with intervals from their own errors.
    pub fn replace_models(&mut self, mut models: RateModels) -> Result<()> {
        let recall = |series: &Series| Series::recall(series.stored(), &self.settings, &mut models);
        let recalled: Vec<_> = self.series.values().map(recall).collect::<Result<_>>()?;
        self.series.values_mut().zip(recalled).for_each(|(series, recalled)| *series = recalled);
        self.models = models;
        Ok(())
    }

    /// For the end of the input: ends the anomalies that are going on.
    pub fn finish(&mut self) -> Vec<Anomaly> {
        self.series.values_mut().filter_map(Series::interrupt).collect()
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
                    output.gaps.push(Gap {
                        start: series.end(),
                        end: start,
                        stream: Some(stream.clone()),
                        exporters: Vec::new(),
                    });
                    output.anomalies.extend(series.interrupt());
                    *series = fresh();
                }
                for batch in unbroken.chunks(BATCH_ORIGINS) {
                    series.extend(
                        batch.iter().map(|rate| rate.flows),
                        &self.origins,
                        &mut self.models,
                        &mut output,
                    )?;
                }
            }
        }
        output.forecasts.sort_by_key(|forecast| forecast.origin);
        output.gaps.sort_by_key(|gap| gap.end);
        output.rates = rates;
        Ok(output)
    }

    /// Streams that the state has and the settings do not, until the next save.
    pub fn removed_streams(&self) -> &[Arc<str>] {
        &self.retired
    }

    /// The end of the last second that was observed.
    pub fn origin(&self) -> Option<Second> {
        self.series.values().map(Series::end).max()
    }

    pub fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.retired.drain(..).for_each(|stream| changes.remove(format!("stream/{stream}")));
        for (stream, series) in &self.series {
            changes.put(format!("stream/{stream}"), &series.stored())?;
        }
        Ok(())
    }

    pub fn restore(&mut self, state: &State) -> Result<()> {
        (self.series, self.retired) = Default::default();
        for memory in flowseer_state::all::<flowseer_state::rates::Series>(state, "stream/") {
            let memory = memory?;
            if self.settings.streams.contains_key(&*memory.stream) {
                self.series
                    .insert(memory.stream.clone(), Series::recall(memory, &self.settings, &mut self.models)?);
            } else {
                self.retired.push(memory.stream);
            }
        }
        Ok(())
    }
}
