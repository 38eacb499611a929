//! The `devices` and `rates` roles: from partial sums to the output topics.

use std::sync::Arc;

use anyhow::{Context, Result};
use flowseer_operators::devices::{DeviceForecaster, HourWindows};
use flowseer_operators::partial::Partial;
use flowseer_operators::rates::{RateForecaster, SecondWindows};
use flowseer_operators::scoring::{Detail, Outcomes, RateOutcomes};
use flowseer_operators::settings::{DeviceSettings, Settings};
use flowseer_schemas::Hour;
use flowseer_schemas::contract::Task;
use flowseer_schemas::stored::{self, Changes, State};
use flowseer_schemas::topics::Topic;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde::de::DeserializeOwned;

use super::deployment::Deployment;
use crate::kafka::worker::{Input, Outbox, Role, StoredSettings, Wiring, Work};
use crate::models::{Files, Models, announce};
use crate::service::metrics::METRICS;

/// A backlog is committed in transactions of about this many messages; one hour is never divided.
const MESSAGES_PER_TRANSACTION: usize = 20_000;

fn partial<Row: DeserializeOwned>(
    message: &BorrowedMessage<'_>,
    settings: &StoredSettings,
) -> Result<Partial<Row>> {
    let read = || {
        let (stamp, partial) = stored::decode(message.payload().unwrap_or_default())?;
        settings.check(stamp).map(|()| partial)
    };
    read().with_context(|| format!("{}, offset {}", message.topic(), message.offset()))
}

pub struct DeviceRole {
    settings: Settings,
    stored: StoredSettings,
    windows: HourWindows,
    forecaster: DeviceForecaster,
    deployment: Deployment,
    /// For the metrics alone, so it starts anew with each takeover.
    outcomes: Outcomes,
}

/// It scores an hour once the next has closed, which takes in most revisions.
fn device_outcomes(settings: &Settings) -> Outcomes {
    let settings = DeviceSettings { revision_hours: 1, ..settings.devices.clone() };
    Outcomes::new(&settings, Detail::Decisions, Some(Hour::ALL.start), Hour::ALL)
}

fn device_installer<'a>(
    forecaster: &'a mut DeviceForecaster,
    settings: &'a Settings,
) -> impl FnMut(&Models, &Files) -> Result<()> + 'a {
    |models, files| Ok(forecaster.replace_model(models.devices(files, settings)?)?)
}

impl DeviceRole {
    pub fn new(settings: &Settings, stored: StoredSettings, models: Arc<Models>) -> Result<Self> {
        let deployment = Deployment::new(Task::Devices, models.clone())?;
        let forecaster = DeviceForecaster::new(settings, models.devices(deployment.configured(), settings)?)?;
        Ok(Self {
            settings: settings.clone(),
            stored,
            windows: HourWindows::new(settings),
            forecaster,
            deployment,
            outcomes: device_outcomes(settings),
        })
    }
}

impl Role for DeviceRole {
    fn wiring(&self) -> Wiring {
        let outputs = &[Topic::Volumes, Topic::Thresholds, Topic::DeviceForecasts, Topic::Gaps];
        Wiring {
            name: "devices",
            input: Topic::DeviceSums,
            state: Topic::DeviceState,
            outputs,
            lingers: false,
            shares_input: false,
        }
    }

    fn restore(&mut self, state: &State, _: &[u32], _: u32) -> Result<()> {
        self.windows.restore(state)?;
        self.forecaster.restore(state)?;
        self.deployment.restore(state, &mut device_installer(&mut self.forecaster, &self.settings))?;
        self.outcomes = device_outcomes(&self.settings);
        self.forecaster
            .origin()
            .into_iter()
            .for_each(|origin| METRICS.forecast_made("devices", origin.start()));
        Ok(())
    }

    fn lose(&mut self, _: u32) {
        self.windows.lose();
    }

    fn accept(&mut self, message: &BorrowedMessage<'_>, _: &mut Outbox) -> Result<()> {
        if !self.deployment.accept(message) {
            self.windows.accept(partial(message, &self.stored)?, &self.forecaster);
        }
        Ok(())
    }

    fn is_at_barrier(&self) -> bool {
        self.deployment.is_waiting()
    }

    fn work(&mut self, _: &mut Input<'_>, outbox: &mut Outbox) -> Result<Work> {
        while outbox.count() < MESSAGES_PER_TRANSACTION {
            let output = self
                .windows
                .close_next(&mut self.forecaster)
                .map_err(|error| self.deployment.blame(error))?;
            let Some(output) = output else {
                self.deployment
                    .take_over(outbox, &mut device_installer(&mut self.forecaster, &self.settings));
                return Ok(Work::Done);
            };
            self.outcomes.observe(&output).iter().for_each(|settled| METRICS.score_devices(settled));
            METRICS.forecast_made("devices", output.origin.start());
            METRICS.tracked_devices.with_label_values::<&str>(&[]).set(output.forecasts.len() as f64);
            outbox.publish(Topic::Volumes, output.volumes, |volume| Some(&volume.device));
            outbox.publish(Topic::Thresholds, output.thresholds, |_| None);
            outbox.publish(Topic::DeviceForecasts, output.forecasts, |forecast| Some(&forecast.device));
            outbox.publish(Topic::Gaps, Vec::from_iter(output.gap), |_| None);
            outbox.withdraw(Topic::DeviceForecasts, output.dropped);
            outbox.observed.tally.merge(&output.tally);
        }
        Ok(Work::More)
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.windows.save(changes)?;
        self.deployment.save(changes)?;
        Ok(self.forecaster.save(changes)?)
    }
}

pub struct RateRole {
    stored: StoredSettings,
    windows: SecondWindows,
    forecaster: RateForecaster,
    deployment: Deployment,
    outcomes: RateOutcomes,
}

fn rate_installer(forecaster: &mut RateForecaster) -> impl FnMut(&Models, &Files) -> Result<()> + '_ {
    |models, files| {
        let replaced = forecaster.replace_models(models.rates(files)?);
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
        let forecaster = RateForecaster::new(&settings.rates, models.rates(deployment.configured())?);
        Ok(Self {
            stored,
            windows: SecondWindows::new(&settings.rates),
            forecaster,
            deployment,
            outcomes: RateOutcomes::default(),
        })
    }
}

impl Role for RateRole {
    fn wiring(&self) -> Wiring {
        let outputs = &[Topic::Rates, Topic::RateForecasts, Topic::Anomalies, Topic::Gaps];
        Wiring {
            name: "rates",
            input: Topic::RateCounts,
            state: Topic::RateState,
            outputs,
            lingers: false,
            shares_input: false,
        }
    }

    fn restore(&mut self, state: &State, _: &[u32], _: u32) -> Result<()> {
        self.windows.restore(state)?;
        // The models go first, since they decide how many of the stored counts are kept.
        self.forecaster.restore(&State::new())?;
        self.deployment.restore(state, &mut rate_installer(&mut self.forecaster))?;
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

    fn accept(&mut self, message: &BorrowedMessage<'_>, _: &mut Outbox) -> Result<()> {
        if !self.deployment.accept(message) {
            self.windows.accept(partial(message, &self.stored)?);
        }
        Ok(())
    }

    fn is_at_barrier(&self) -> bool {
        self.deployment.is_waiting()
    }

    fn work(&mut self, _: &mut Input<'_>, outbox: &mut Outbox) -> Result<Work> {
        while outbox.count() < MESSAGES_PER_TRANSACTION {
            let Some(rates) = self.windows.close_next(&mut outbox.observed.tally) else {
                self.deployment.take_over(outbox, &mut rate_installer(&mut self.forecaster));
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
