//! Topic names: `{prefix}.{name}.v{version of the format}`.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Topic {
    Flows,
    Volumes,
    Thresholds,
    DeviceForecasts,
    Rates,
    RateForecasts,
    Anomalies,
    Gaps,
    DeadLetters,
    Counters,
    Relayed,
    DeviceSums,
    RateCounts,
    RelayState,
    AggregateState,
    DeviceState,
    RateState,
}

impl Topic {
    pub fn name(self, prefix: &str) -> String {
        let name = match self {
            Self::Flows => "flows.v1",
            Self::Volumes => "volumes.v1",
            Self::Thresholds => "thresholds.v1",
            Self::DeviceForecasts => "device-forecasts.v1",
            Self::Rates => "rates.v1",
            Self::RateForecasts => "rate-forecasts.v1",
            Self::Anomalies => "anomalies.v1",
            Self::Gaps => "gaps.v1",
            Self::DeadLetters => "dead-letters.v1",
            Self::Counters => "counters.v1",
            Self::Relayed => "relayed.v1",
            Self::DeviceSums => "device-sums.v1",
            Self::RateCounts => "rate-counts.v1",
            Self::RelayState => "relay-state.v1",
            Self::AggregateState => "aggregate-state.v1",
            Self::DeviceState => "devices-state.v1",
            Self::RateState => "rates-state.v1",
        };
        format!("{prefix}.{name}")
    }
}
