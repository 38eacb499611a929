//! Topic names: `{prefix}.{name}.v{version of the format}`.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Topic {
    Flows,
    Volumes,
    Thresholds,
    DeviceForecasts,
    Rates,
    RateForecasts,
    Loads,
    LoadForecasts,
    Overruns,
    Anomalies,
    Gaps,
    DeadLetters,
    Counters,
    Relayed,
    DeviceSums,
    RateCounts,
    LoadSums,
    RelayState,
    AggregateState,
    DeviceState,
    DeviceExchange,
    RateState,
    LoadState,
}

/// How Kafka has to clean a topic up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cleanup {
    Delete,
    /// Deleted later, since backtests and training read it when the raw flows are gone.
    Series,
    /// Compacted soon, since a starting worker reads all of it. Retention would lose state.
    State,
    /// Compacted soon.
    Totals,
    /// Compacted once readers have had an hour to see each message.
    Latest,
}

impl Cleanup {
    pub fn is_compaction(self) -> bool {
        !matches!(self, Self::Delete | Self::Series)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Partitions {
    /// Created with `kafka.partitions`.
    Configured,
    /// Created with one. More do no harm.
    One,
    /// The number decides who owns what.
    Exactly(u32),
}

impl Topic {
    pub fn cleanup(self) -> Cleanup {
        match self {
            Self::RelayState
            | Self::AggregateState
            | Self::DeviceState
            | Self::DeviceExchange
            | Self::RateState
            | Self::LoadState => Cleanup::State,
            Self::Counters => Cleanup::Totals,
            Self::DeviceForecasts | Self::LoadForecasts => Cleanup::Latest,
            Self::Volumes
            | Self::Thresholds
            | Self::Rates
            | Self::Loads
            | Self::Overruns
            | Self::Anomalies
            | Self::Gaps => Cleanup::Series,
            _ => Cleanup::Delete,
        }
    }

    pub fn partitions(self) -> Partitions {
        match self {
            Self::Flows | Self::Relayed | Self::Volumes | Self::DeviceForecasts => Partitions::Configured,
            Self::DeviceSums | Self::DeviceState | Self::AggregateState => {
                Partitions::Exactly(crate::SHARDS as u32)
            }
            Self::RateCounts
            | Self::RateState
            | Self::LoadSums
            | Self::LoadState
            | Self::RelayState
            | Self::DeviceExchange => Partitions::Exactly(1),
            _ => Partitions::One,
        }
    }

    /// The name that it had in format version 1, if that was another.
    pub fn former_name(self, prefix: &str) -> Option<String> {
        let has_moved = matches!(self, Self::DeviceSums | Self::DeviceState | Self::AggregateState);
        has_moved.then(|| format!("{prefix}.{}", self.suffix().replace(".v2", ".v1")))
    }

    pub fn name(self, prefix: &str) -> String {
        format!("{prefix}.{}", self.suffix())
    }

    pub const fn suffix(self) -> &'static str {
        match self {
            Self::Flows => "flows.v1",
            Self::Volumes => "volumes.v1",
            Self::Thresholds => "thresholds.v1",
            Self::DeviceForecasts => "device-forecasts.v1",
            Self::Rates => "rates.v1",
            Self::RateForecasts => "rate-forecasts.v1",
            Self::Loads => "loads.v1",
            Self::LoadForecasts => "load-forecasts.v1",
            Self::Overruns => "overruns.v1",
            Self::Anomalies => "anomalies.v1",
            Self::Gaps => "gaps.v1",
            Self::DeadLetters => "dead-letters.v1",
            Self::Counters => "counters.v1",
            Self::Relayed => "relayed.v1",
            Self::DeviceSums => "device-sums.v2",
            Self::RateCounts => "rate-counts.v1",
            Self::RelayState => "relay-state.v1",
            Self::AggregateState => "aggregate-state.v2",
            Self::DeviceState => "devices-state.v2",
            Self::DeviceExchange => "device-exchange.v2",
            Self::RateState => "rates-state.v1",
            Self::LoadSums => "load-sums.v2",
            Self::LoadState => "loads-state.v2",
        }
    }
}
