//! The `devices` and `rates` roles: from partial sums to the output topics.

use anyhow::{Context, Result};
use flowseer_operators::devices::{DeviceForecaster, HourWindows};
use flowseer_operators::partial::Partial;
use flowseer_operators::rates::{RateForecaster, SecondWindows};
use flowseer_operators::settings::Settings;
use flowseer_schemas::stored::{self, Changes, State};
use flowseer_schemas::topics::Topic;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::kafka::producer::Outgoing;
use crate::kafka::worker::{Input, Outbox, Role, StoredSettings, Wiring, Work};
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

fn publish<T: Serialize>(
    outbox: &mut Outbox,
    topic: Topic,
    messages: &[T],
    key: impl Fn(&T) -> Option<&str>,
) -> Result<()> {
    for message in messages {
        let (key, value) = (key(message).map(Vec::from), Some(serde_json::to_vec(message)?));
        outbox.messages.push(Outgoing::new(topic, key, value));
    }
    Ok(())
}

pub struct DeviceRole {
    windows: HourWindows,
    stored: StoredSettings,
    forecaster: DeviceForecaster,
}

impl DeviceRole {
    pub fn new(settings: &Settings, stored: StoredSettings, forecaster: DeviceForecaster) -> Self {
        Self { windows: HourWindows::new(settings), stored, forecaster }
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
        self.windows.accept(partial(message, &self.stored)?, &self.forecaster);
        Ok(())
    }

    fn work(&mut self, _: &mut Input<'_>, outbox: &mut Outbox) -> Result<Work> {
        while outbox.messages.len() < MESSAGES_PER_TRANSACTION {
            let Some(output) = self.windows.close_next(&mut self.forecaster)? else { return Ok(Work::Done) };
            METRICS.forecast_made("devices", output.origin.start());
            METRICS.tracked_devices.with_label_values::<&str>(&[]).set(output.forecasts.len() as f64);
            publish(outbox, Topic::Volumes, &output.volumes, |volume| Some(&volume.device))?;
            publish(outbox, Topic::Thresholds, &output.thresholds, |_| None)?;
            publish(outbox, Topic::DeviceForecasts, &output.forecasts, |forecast| Some(&forecast.device))?;
            publish(outbox, Topic::Gaps, output.gap.as_slice(), |_| None)?;
            let tombstone =
                |device: &[u8]| Outgoing::new(Topic::DeviceForecasts, Some(device.to_vec()), None);
            outbox.messages.extend(output.dropped.iter().map(|device| tombstone(device.as_bytes())));
            outbox.observed.tally.merge(&output.tally);
        }
        Ok(Work::More)
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.windows.save(changes)?;
        Ok(self.forecaster.save(changes)?)
    }
}

pub struct RateRole {
    windows: SecondWindows,
    stored: StoredSettings,
    forecaster: RateForecaster,
}

impl RateRole {
    pub fn new(settings: &Settings, stored: StoredSettings, forecaster: RateForecaster) -> Self {
        Self { windows: SecondWindows::new(&settings.rates), stored, forecaster }
    }
}

impl Role for RateRole {
    fn wiring(&self) -> Wiring {
        let outputs = &[Topic::Rates, Topic::RateForecasts, Topic::Gaps];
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
        self.forecaster.restore(state)?;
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
        self.windows.accept(partial(message, &self.stored)?);
        Ok(())
    }

    fn work(&mut self, _: &mut Input<'_>, outbox: &mut Outbox) -> Result<Work> {
        while outbox.messages.len() < MESSAGES_PER_TRANSACTION {
            let Some(rates) = self.windows.close_next(&mut outbox.observed.tally) else {
                return Ok(Work::Done);
            };
            let output = self.forecaster.observe(rates)?;
            output
                .forecasts
                .last()
                .into_iter()
                .for_each(|newest| METRICS.forecast_made("rates", newest.origin.start()));
            publish(outbox, Topic::Rates, &output.rates, |rate| Some(&rate.stream))?;
            publish(outbox, Topic::RateForecasts, &output.forecasts, |forecast| Some(&forecast.stream))?;
            publish(outbox, Topic::Gaps, &output.gaps, |gap| gap.stream.as_deref())?;
        }
        Ok(Work::More)
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.windows.save(changes)?;
        Ok(self.forecaster.save(changes)?)
    }
}
