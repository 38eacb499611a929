//! Ties the Kafka workers to this process: its signals, probes, metrics and settings.

use std::time::Duration;

use anyhow::Result;
use flowseer_kafka::worker::{self, Event};
use flowseer_state::{Changes, State};

use super::settings::StoredSettings;
use crate::observed::Observed;
use crate::service::Service;
use crate::service::metrics::METRICS;

pub type Outbox = worker::Outbox<Observed>;

pub struct Host<'a> {
    pub service: &'a Service,
    pub settings: StoredSettings,
}

impl worker::Host<Observed> for Host<'_> {
    fn is_stopping(&self) -> bool {
        self.service.shutdown.requested()
    }

    fn sleep(&self, duration: Duration) {
        self.service.shutdown.sleep(duration);
    }

    fn tell(&self, role: &'static str, event: Event<'_, Observed>) {
        match event {
            Event::Ready(ready) => self.service.health.report(role, ready),
            Event::Assigned(owned) => {
                METRICS.owned_partitions.with_label_values(&[role]).set(owned.len() as f64)
            }
            Event::Revoked(owned) => METRICS.forget_role(role, owned),
            Event::Restored(took) => METRICS.load_seconds.with_label_values(&[role]).set(took.as_secs_f64()),
            Event::Lag { partition, messages } => {
                METRICS.lag.with_label_values(&[role, &partition.to_string()]).set(messages as f64);
            }
            Event::Committed { took, observed } => {
                METRICS.commit_seconds.with_label_values(&[role]).observe(took.as_secs_f64());
                self.service.record(observed);
            }
            Event::Failed(failure) => METRICS.failures.with_label_values(&[role, failure.name()]).inc(),
        }
    }

    fn reconcile_settings(&self, state: &State, owned: &[u32]) -> Result<Changes> {
        self.settings.reconcile(state, owned)
    }
}
