//! The topics that each role reads and writes.

use flowseer_decoding::message::Format;
use flowseer_kafka::worker::Wiring;
use flowseer_schemas::contract::Task;
use flowseer_schemas::topics::Topic;

pub const RELAY: Wiring = Wiring {
    name: "relay",
    input: Topic::Flows,
    state: Topic::RelayState,
    outputs: &[Topic::Relayed, Topic::DeadLetters],
    broadcast: None,
    lingers: true,
    shares_input: false,
};

pub const AGGREGATE: Wiring = Wiring {
    name: "aggregate",
    input: Topic::Flows,
    state: Topic::AggregateState,
    outputs: &[Topic::DeviceSums, Topic::RateCounts, Topic::LoadSums, Topic::DeadLetters],
    broadcast: None,
    lingers: true,
    shares_input: true,
};

pub const DEVICES: Wiring = Wiring {
    name: "devices",
    input: Topic::DeviceSums,
    state: Topic::DeviceState,
    outputs: &[Topic::Volumes, Topic::Thresholds, Topic::DeviceForecasts, Topic::Overruns, Topic::Gaps],
    broadcast: Some(Topic::DeviceExchange),
    lingers: false,
    shares_input: true,
};

pub const RATES: Wiring = Wiring {
    name: "rates",
    input: Topic::RateCounts,
    state: Topic::RateState,
    outputs: &[Topic::Rates, Topic::RateForecasts, Topic::Anomalies, Topic::Gaps],
    broadcast: None,
    lingers: false,
    shares_input: false,
};

pub const LOADS: Wiring = Wiring {
    name: "loads",
    input: Topic::LoadSums,
    state: Topic::LoadState,
    outputs: &[Topic::Loads, Topic::LoadForecasts, Topic::Anomalies, Topic::Gaps],
    broadcast: None,
    lingers: false,
    shares_input: false,
};

/// Akvorado's messages are read as the relay has put them in order.
pub fn aggregate(format: Option<Format>) -> Wiring {
    Wiring {
        input: if format == Some(Format::Akvorado) { Topic::Relayed } else { Topic::Flows },
        ..AGGREGATE
    }
}

/// Of the role that runs this task's models.
pub fn of_task(task: Task) -> Wiring {
    match task {
        Task::Devices => DEVICES,
        Task::Rates => RATES,
        Task::Loads => LOADS,
    }
}
