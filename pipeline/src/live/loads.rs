//! The `loads` role: from partial sums to each group's loads, their forecasts and anomalies.

use std::sync::Arc;

use anyhow::Result;
use flowseer_kafka::worker::{Input, Role, Wiring, Work};
use flowseer_operators::settings::Settings;
use flowseer_operators::stage::{HasRoom, LoadOutput, LoadStage, Stage};
use flowseer_operators::tally::Counter;
use flowseer_schemas::contract::Task;
use flowseer_schemas::topics::Topic;
use flowseer_schemas::{FiveMinutes, Hour};
use flowseer_state::loads::{LoadSums, PastLoads};
use flowseer_state::{Changes, State};
use rdkafka::message::BorrowedMessage;
use tracing::warn;

use super::deployment::Inbox;
use super::host::Outbox;
use super::models_in_force::ModelsInForce;
use super::settings::StoredSettings;
use super::sums::{MESSAGES_PER_TRANSACTION, SumsReader};
use super::wiring;
use crate::models::Models;
use crate::observed::Observed;
use crate::service::metrics::METRICS;

/// A forecast of loads is some fifty times the size of other messages.
const FORECASTS_PER_TRANSACTION: usize = 2_000;

pub struct LoadRole {
    sums: SumsReader,
    stage: LoadStage,
    inbox: Inbox,
    models: ModelsInForce,
    /// The last hour in which the log has told of interfaces that match nothing.
    warned_in: Option<Hour>,
}

impl LoadRole {
    pub fn new(settings: &Settings, stored: StoredSettings, models: Arc<Models>) -> Result<Self> {
        let configured = models.read(None, Task::Loads)?;
        Ok(Self {
            sums: SumsReader::new(stored),
            stage: LoadStage::new(settings, models.loads(&configured, settings)?)?,
            inbox: Inbox::restore(Task::Loads, &State::new())?,
            models: ModelsInForce::new(settings, models, configured),
            warned_in: None,
        })
    }
}

fn publish(output: LoadOutput, outbox: &mut Outbox) {
    if !output.forecasts.is_empty() {
        METRICS.forecast_made("loads", output.origin.start());
    }
    outbox.observed.tally.merge(&output.tally);
    outbox.publish(Topic::Loads, output.loads, |load| Some(&load.group));
    outbox.publish(Topic::LoadForecasts, output.forecasts, |forecast| Some(&forecast.series));
    outbox.withdraw(Topic::LoadForecasts, output.dropped);
    outbox.publish(Topic::Gaps, output.gaps, |gap| gap.stream.as_deref());
    outbox.publish(Topic::Anomalies, output.anomalies, |anomaly| Some(&anomaly.stream));
}

impl Role<Observed> for LoadRole {
    fn wiring(&self) -> Wiring {
        wiring::LOADS
    }

    fn restore(&mut self, mut state: State, _: &[u32]) -> Result<()> {
        self.inbox = Inbox::restore(Task::Loads, &state)?;
        if let Some(refusal) = self.models.restore(&state, &mut self.stage)? {
            self.inbox.refuse("configured", &refusal);
        }
        self.stage.restore(&mut state)?;
        self.stage.origin().into_iter().for_each(|origin| METRICS.forecast_made("loads", origin.start()));
        Ok(())
    }

    fn lose(&mut self, _: u32, messages: u64, outbox: &mut Outbox) {
        outbox.observed.tally.add(Counter::LostMessages, messages);
        self.stage.lose();
    }

    fn accept(
        &mut self,
        message: &BorrowedMessage<'_>,
        _: &mut Input<'_>,
        outbox: &mut Outbox,
    ) -> Result<()> {
        if self.inbox.accept(message)
            || self.sums.read_history(message, outbox, |PastLoads(loads)| self.stage.backfill(loads))?
        {
            return Ok(());
        }
        if let Some(sums) = self.sums.read(message, outbox, |sums: &LoadSums| &sums.updates)? {
            self.stage.accept(sums);
        }
        Ok(())
    }

    fn is_at_barrier(&self) -> bool {
        self.inbox.is_whole()
    }

    fn work(&mut self, _: &mut Input<'_>, outbox: &mut Outbox) -> Result<Work> {
        let mut forecasts = 0;
        let is_done = self.stage.run(|output| {
            forecasts += output.forecasts.len();
            publish(output, outbox);
            let has_room = outbox.count() < MESSAGES_PER_TRANSACTION && forecasts < FORECASTS_PER_TRANSACTION;
            Ok(if has_room { HasRoom::Yes } else { HasRoom::No })
        });
        if !is_done.map_err(|error| self.models.blame(error))? {
            return Ok(Work::More);
        }
        let hour = self.stage.origin().map(FiveMinutes::hour);
        if std::mem::replace(&mut self.warned_in, hour) != hour {
            self.stage.unmatched_interfaces().iter().for_each(|problem| warn!("loads: {problem}"));
        }
        self.inbox.deliver(|files| self.models.deploy(files, &mut self.stage));
        self.inbox.report(outbox);
        Ok(Work::Done)
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.inbox.save(changes)?;
        self.models.save(changes)?;
        Ok(self.stage.save(changes)?)
    }
}
