//! Whether the cluster can set up the coordinators of groups and transactions.
//!
//! A broker creates their internal topics when they are first needed. With fewer brokers than such a topic is to have
//! replicas it never does, and clients only see time-outs.

use anyhow::{Result, ensure};
use futures::executor::block_on;
use rdkafka::admin::ResourceSpecifier;

use crate::topics::{Admin, options};
use crate::{Cluster, REQUEST_TIMEOUT};

/// Each internal topic, and the broker's setting for its replicas.
const INTERNAL_TOPICS: [(&str, &str); 2] = [
    ("__transaction_state", "transaction.state.log.replication.factor"),
    ("__consumer_offsets", "offsets.topic.replication.factor"),
];
const DEFAULT_REPLICAS: usize = 3;

impl Cluster {
    /// Passes where the brokers' settings may not be read.
    pub fn check_coordinators(&self) -> Result<()> {
        let admin: Admin = self.client(&[]).create()?;
        let metadata = admin.inner().fetch_metadata(None, REQUEST_TIMEOUT)?;
        let brokers = metadata.brokers().len();
        let mut missing = Vec::from(INTERNAL_TOPICS);
        missing.retain(|(name, _)| metadata.topics().iter().all(|topic| topic.name() != *name));
        let Some(broker) = metadata.brokers().first().filter(|_| !missing.is_empty()) else { return Ok(()) };
        let described =
            block_on(admin.describe_configs([&ResourceSpecifier::Broker(broker.id())], &options()));
        let Some(Ok(settings)) = described.ok().and_then(|mut described| described.pop()) else {
            return Ok(());
        };
        let too_high = missing.into_iter().filter_map(|(_, setting)| {
            let replicas: usize = settings.get(setting)?.value.as_ref()?.parse().ok()?;
            (replicas > brokers).then(|| format!("{setting}={replicas}"))
        });
        let too_high = Vec::from_iter(too_high).join(" and ");
        ensure!(
            too_high.is_empty(),
            "Kafka has {brokers} broker(s) up and the setting {too_high}, so it cannot run transactions. Start more \
             brokers, or set that and transaction.state.log.min.isr to {brokers} in the brokers' properties"
        );
        Ok(())
    }

    /// What to add to a coordinator's time-out, for clients that may not read the brokers' settings.
    pub fn coordinator_hint(&self) -> String {
        if self.brokers >= DEFAULT_REPLICAS {
            return String::new();
        }
        format!(
            " (if this goes on: with {} broker(s), transaction.state.log.replication.factor, \
             transaction.state.log.min.isr and offsets.topic.replication.factor must not be higher than that)",
            self.brokers
        )
    }
}
