//! The rate stage: closes seconds, and forecasts from them.

use flowseer_state::sums::{CountDetails, RateCounts};
use flowseer_state::{Changes, State};

use super::Stage;
use super::samples::StreamSamples;
use crate::Result;
use crate::forecast::{RateForecaster, RateModels, RateOutput};
use crate::settings::Settings;
use crate::tally::Tally;
use crate::window::SecondWindows;

pub struct RateStage {
    windows: SecondWindows,
    samples: StreamSamples,
    pub forecaster: RateForecaster,
    has_ended: bool,
}

impl RateStage {
    pub fn new(settings: &Settings, models: RateModels) -> Self {
        Self {
            windows: SecondWindows::new(settings),
            forecaster: RateForecaster::new(&settings.rates, models),
            samples: StreamSamples::default(),
            has_ended: false,
        }
    }

    pub fn accept(&mut self, counts: RateCounts, details: CountDetails) {
        self.samples.accept(details.samples, self.windows.first_open());
        self.windows.accept(counts, &details.counted);
    }

    /// Counts were deleted unread.
    pub fn lose(&mut self) {
        self.windows.lose();
    }

    pub fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.windows.save(changes)?;
        self.samples.save(changes)?;
        self.forecaster.save(changes)
    }

    pub fn restore(&mut self, state: &State) -> Result<()> {
        self.windows.restore(state)?;
        self.samples = StreamSamples::restore(state)?;
        self.forecaster.restore(state)
    }
}

impl Stage for RateStage {
    type Output = RateOutput;

    fn close_next(&mut self) -> Result<Option<RateOutput>> {
        let mut tally = Tally::default();
        if let Some(rates) = self.windows.close_next(self.has_ended, &mut tally) {
            let mut output = RateOutput { tally, ..self.forecaster.observe(rates)? };
            self.samples.explain(&output.rates, &mut output.anomalies);
            return Ok(Some(output));
        }
        let mut anomalies = if self.has_ended { self.forecaster.finish() } else { Vec::new() };
        self.samples.explain(&[], &mut anomalies);
        Ok((!anomalies.is_empty()).then(|| RateOutput { anomalies, ..RateOutput::default() }))
    }

    fn end_input(&mut self) {
        self.has_ended = true;
    }
}
