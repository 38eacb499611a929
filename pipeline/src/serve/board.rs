//! All output topics, followed into memory.

use std::time::Duration;

use anyhow::Result;
use flowseer_client::{Client, Follower, Latest, LoadForecast, Start, Status, View, follow_loads};
use flowseer_schemas::messages::RateStep;
use flowseer_schemas::topics::Topic;

use super::views::{Anomalies, ByStream, Gaps, HOURS, Thresholds, Totals, Volumes};
use flowseer_kafka::Cluster;

/// A quarter of an hour of 20 streams. With more, their history starts shorter.
const TAIL: Start = Start::Tail(20_000);
/// An hour's output is written after that hour, so this takes in all that is shown.
const LAST_DAYS: Start = Start::Ago(Duration::from_hours(HOURS as u64 + 2));

pub struct Board {
    pub client: Client,
    pub volumes: Follower<Volumes>,
    pub thresholds: Follower<Thresholds>,
    pub rates: Follower<ByStream<u64>>,
    pub expected_rates: Follower<ByStream<RateStep>>,
    pub loads: Follower<Latest<LoadForecast>>,
    pub anomalies: Follower<Anomalies>,
    pub gaps: Follower<Gaps>,
    pub totals: Follower<Totals>,
}

/// Of all topics together.
pub struct Health {
    pub is_loaded: bool,
    pub problem: Option<String>,
    pub unusable: u64,
    pub last_unusable: Option<String>,
}

fn follow<V: View + Default>(cluster: &Cluster, topic: Topic, start: Start) -> Result<Follower<V>> {
    Ok(Follower::start(&cluster.consumer("serve", &[]), &cluster.config.prefix, topic, start, V::default())?)
}

impl Board {
    pub fn follow(cluster: &Cluster) -> Result<Self> {
        Ok(Self {
            client: Client::connect(&cluster.consumer("serve", &[]), &cluster.config.prefix)?,
            volumes: follow(cluster, Topic::Volumes, LAST_DAYS)?,
            thresholds: follow(cluster, Topic::Thresholds, LAST_DAYS)?,
            rates: follow(cluster, Topic::Rates, TAIL)?,
            expected_rates: follow(cluster, Topic::RateForecasts, TAIL)?,
            loads: follow_loads(&cluster.consumer("serve", &[]), &cluster.config.prefix)?,
            anomalies: follow(cluster, Topic::Anomalies, TAIL)?,
            gaps: follow(cluster, Topic::Gaps, TAIL)?,
            totals: follow(cluster, Topic::Counters, Start::Beginning)?,
        })
    }

    pub fn health(&self) -> Health {
        fn of<V: View>(follower: &Follower<V>) -> (bool, Status) {
            (follower.is_loaded(), follower.status())
        }
        let all = [
            of(&self.client.devices),
            of(&self.client.streams),
            of(&self.client.overruns),
            of(&self.loads),
            of(&self.volumes),
            of(&self.thresholds),
            of(&self.rates),
            of(&self.expected_rates),
            of(&self.anomalies),
            of(&self.gaps),
            of(&self.totals),
        ];
        Health {
            is_loaded: all.iter().all(|(is_loaded, _)| *is_loaded),
            problem: all.iter().find_map(|(_, status)| status.problem.clone()),
            unusable: all.iter().map(|(_, status)| status.unusable).sum(),
            last_unusable: all.iter().find_map(|(_, status)| status.last_unusable.clone()),
        }
    }
}
