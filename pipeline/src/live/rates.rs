//! The `rates` role: from partial counts to rates, their forecasts and anomalies.

use std::sync::Arc;

use anyhow::Result;
use flowseer_operators::rates::{RateForecaster, SecondWindows};
use flowseer_operators::scoring::RateOutcomes;
use flowseer_operators::settings::Settings;
use flowseer_schemas::contract::Task;
use flowseer_schemas::stored::{Changes, State};
use flowseer_schemas::topics::Topic;
use rdkafka::message::BorrowedMessage;

use super::deployment::Deployment;
use super::lane::{MESSAGES_PER_TRANSACTION, SumsReader};
use crate::kafka::worker::{Input, Outbox, Role, StoredSettings, Wiring, Work};
use crate::models::{Files, Models, announce};
use crate::service::metrics::METRICS;

pub const WIRING: Wiring = Wiring {
    name: "rates",
    input: Topic::RateCounts,
    state: Topic::RateState,
    outputs: &[Topic::Rates, Topic::RateForecasts, Topic::Anomalies, Topic::Gaps],
    lingers: false,
    shares_input: false,
};

pub struct RateRole {
    settings: Settings,
    sums: SumsReader,
    windows: SecondWindows,
    forecaster: RateForecaster,
    deployment: Deployment,
    outcomes: RateOutcomes,
}

fn rate_installer<'a>(
    forecaster: &'a mut RateForecaster,
    settings: &'a Settings,
) -> impl FnMut(&Models, &Files) -> Result<()> + 'a {
    |models, files| {
        let replaced = forecaster.replace_models(models.rates(files, settings)?);
        if replaced.is_err() {
            // Loading has announced the others.
            announce(Task::Rates, forecaster.models());
        }
        Ok(replaced?)
    }
}

impl RateRole {
    pub fn new(settings: &Settings, stored: StoredSettings, models: Arc<Models>) -> Result<Self> {
        let deployment = Deployment::new(Task::Rates, models.clone())?;
        let forecaster =
            RateForecaster::new(&settings.rates, models.rates(deployment.configured(), settings)?);
        Ok(Self {
            settings: settings.clone(),
            sums: SumsReader::new(stored),
            windows: SecondWindows::new(&settings.rates),
            forecaster,
            deployment,
            outcomes: RateOutcomes::default(),
        })
    }
}

impl Role for RateRole {
    fn wiring(&self) -> Wiring {
        WIRING
    }

    fn restore(&mut self, state: &State, _: &[u32], _: u32) -> Result<()> {
        self.windows.restore(state)?;
        // The models go first, since they decide how many of the stored counts are kept.
        self.forecaster.restore(&State::new())?;
        self.deployment.restore(state, &mut rate_installer(&mut self.forecaster, &self.settings))?;
        self.forecaster.restore(state).map_err(|error| self.deployment.blame(error))?;
        self.outcomes = RateOutcomes::default();
        self.forecaster
            .origin()
            .into_iter()
            .for_each(|origin| METRICS.forecast_made("rates", origin.start()));
        Ok(())
    }

    fn lose(&mut self, _: u32) {
        self.windows.lose();
    }

    fn accept(&mut self, message: &BorrowedMessage<'_>, outbox: &mut Outbox) -> Result<()> {
        if !self.deployment.accept(message)
            && let Some(partial) = self.sums.read(message, outbox)?
        {
            self.windows.accept(partial);
        }
        Ok(())
    }

    fn is_at_barrier(&self) -> bool {
        self.deployment.is_waiting()
    }

    fn work(&mut self, _: &mut Input<'_>, outbox: &mut Outbox) -> Result<Work> {
        // Readers see that a stream is gone when the others go on without it. With no other, they have to be told.
        if self.settings.rates.streams.is_empty() {
            let removed = self.forecaster.removed_streams().to_vec();
            outbox.withdraw(Topic::Rates, removed.clone());
            outbox.withdraw(Topic::RateForecasts, removed);
        }
        while outbox.count() < MESSAGES_PER_TRANSACTION {
            let Some(rates) = self.windows.close_next(&mut outbox.observed.tally) else {
                self.deployment.take_over(outbox, &mut rate_installer(&mut self.forecaster, &self.settings));
                return Ok(Work::Done);
            };
            let output = self.forecaster.observe(rates).map_err(|error| self.deployment.blame(error))?;
            output
                .forecasts
                .last()
                .into_iter()
                .for_each(|newest| METRICS.forecast_made("rates", newest.origin.start()));
            for found in output.anomalies.iter().filter(|anomaly| anomaly.end.is_none()) {
                METRICS.anomalies.with_label_values(&[&*found.stream]).inc();
            }
            self.outcomes
                .observe(&output.rates, output.forecasts.clone(), |outcome| METRICS.score_rates(&outcome));
            outbox.publish(Topic::Rates, output.rates, |rate| Some(&rate.stream));
            outbox.publish(Topic::RateForecasts, output.forecasts, |forecast| Some(&forecast.stream));
            outbox.publish(Topic::Gaps, output.gaps, |gap| gap.stream.as_deref());
            outbox.publish(Topic::Anomalies, output.anomalies, |anomaly| Some(&anomaly.stream));
        }
        Ok(Work::More)
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.windows.save(changes)?;
        self.deployment.save(changes)?;
        Ok(self.forecaster.save(changes)?)
    }
}
