//! The `devices` role: from partial sums to volumes, thresholds and device forecasts.

use std::sync::Arc;

use anyhow::Result;
use flowseer_operators::devices::{DeviceForecaster, HourWindows};
use flowseer_operators::scoring::{Detail, Outcomes};
use flowseer_operators::settings::{DeviceSettings, Settings};
use flowseer_schemas::Hour;
use flowseer_schemas::contract::Task;
use flowseer_schemas::stored::{Changes, State};
use flowseer_schemas::topics::Topic;
use rdkafka::message::BorrowedMessage;

use super::deployment::Deployment;
use super::lane::{MESSAGES_PER_TRANSACTION, SumsReader};
use crate::kafka::worker::{Input, Outbox, Role, StoredSettings, Wiring, Work};
use crate::models::{Files, Models};
use crate::service::metrics::METRICS;

pub const WIRING: Wiring = Wiring {
    name: "devices",
    input: Topic::DeviceSums,
    state: Topic::DeviceState,
    outputs: &[Topic::Volumes, Topic::Thresholds, Topic::DeviceForecasts, Topic::Gaps],
    lingers: false,
    shares_input: false,
};

pub struct DeviceRole {
    settings: Settings,
    sums: SumsReader,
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
            sums: SumsReader::new(stored),
            windows: HourWindows::new(settings),
            forecaster,
            deployment,
            outcomes: device_outcomes(settings),
        })
    }
}

impl Role for DeviceRole {
    fn wiring(&self) -> Wiring {
        WIRING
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

    fn accept(&mut self, message: &BorrowedMessage<'_>, outbox: &mut Outbox) -> Result<()> {
        if !self.deployment.accept(message)
            && let Some(partial) = self.sums.read(message, outbox)?
        {
            self.windows.accept(partial, &self.forecaster);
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
            METRICS
                .tracked_devices
                .with_label_values::<&str>(&[])
                .set(output.forecasts.devices().len() as f64);
            outbox.publish(Topic::Volumes, output.volumes, |volume| Some(&volume.device));
            outbox.publish(Topic::Thresholds, output.thresholds, |_| None);
            outbox.publish(Topic::DeviceForecasts, output.forecasts.into_messages(), |forecast| {
                Some(&forecast.device)
            });
            outbox.publish(Topic::Gaps, output.gap, |_| None);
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
