//! The `rates` role: from partial counts to rates, their forecasts and anomalies.

use std::sync::Arc;

use anyhow::Result;
use flowseer_evaluation::scoring::RateOutcomes;
use flowseer_kafka::worker::{Input, Role, Wiring, Work};
use flowseer_operators::settings::Settings;
use flowseer_operators::stage::{HasRoom, RateStage, Stage};
use flowseer_operators::tally::Counter;
use flowseer_schemas::contract::Task;
use flowseer_schemas::topics::Topic;
use flowseer_state::{Changes, State};
use rdkafka::message::BorrowedMessage;

use super::deployment::Inbox;
use super::host::Outbox;
use super::models_in_force::ModelsInForce;
use super::settings::StoredSettings;
use super::sums::{MESSAGES_PER_TRANSACTION, SumsReader};
use super::wiring;
use crate::models::Models;
use crate::observed::Observed;
use crate::service::metrics::METRICS;

pub struct RateRole {
    has_streams: bool,
    sums: SumsReader,
    stage: RateStage,
    inbox: Inbox,
    models: ModelsInForce,
    outcomes: RateOutcomes,
}

impl RateRole {
    pub fn new(settings: &Settings, stored: StoredSettings, models: Arc<Models>) -> Result<Self> {
        let configured = models.read(None, Task::Rates)?;
        Ok(Self {
            has_streams: !settings.rates.streams.is_empty(),
            sums: SumsReader::new(stored),
            stage: RateStage::new(settings, models.rates(&configured, settings)?),
            inbox: Inbox::restore(Task::Rates, &State::new())?,
            models: ModelsInForce::new(settings, models, configured),
            outcomes: RateOutcomes::default(),
        })
    }
}

impl Role<Observed> for RateRole {
    fn wiring(&self) -> Wiring {
        wiring::RATES
    }

    fn restore(&mut self, state: State, _: &[u32]) -> Result<()> {
        self.inbox = Inbox::restore(Task::Rates, &state)?;
        // The models go first, since they decide how many of the stored counts are kept.
        self.stage.restore(&State::new())?;
        if let Some(refusal) = self.models.restore(&state, &mut self.stage.forecaster)? {
            self.inbox.refuse("configured", &refusal);
        }
        self.stage.restore(&state).map_err(|error| self.models.blame(error))?;
        self.outcomes = RateOutcomes::default();
        self.stage
            .forecaster
            .origin()
            .into_iter()
            .for_each(|origin| METRICS.forecast_made("rates", origin.start()));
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
        if !self.inbox.accept(message)
            && let Some((counts, details)) = self.sums.read_counts(message, outbox)?
        {
            self.stage.accept(counts, details);
        }
        Ok(())
    }

    fn is_at_barrier(&self) -> bool {
        self.inbox.is_whole()
    }

    fn work(&mut self, _: &mut Input<'_>, outbox: &mut Outbox) -> Result<Work> {
        // Readers see that a stream is gone when the others go on without it. With no other, they have to be told.
        if !self.has_streams {
            let removed = self.stage.forecaster.removed_streams().to_vec();
            outbox.withdraw(Topic::Rates, removed.clone());
            outbox.withdraw(Topic::RateForecasts, removed);
        }
        let is_done = self.stage.run(|output| {
            outbox.observed.tally.merge(&output.tally);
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
            Ok(if outbox.count() < MESSAGES_PER_TRANSACTION { HasRoom::Yes } else { HasRoom::No })
        });
        if !is_done.map_err(|error| self.models.blame(error))? {
            return Ok(Work::More);
        }
        self.inbox.deliver(|files| self.models.deploy(files, &mut self.stage.forecaster));
        self.inbox.report(outbox);
        Ok(Work::Done)
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.inbox.save(changes)?;
        self.models.save(changes)?;
        Ok(self.stage.save(changes)?)
    }
}
