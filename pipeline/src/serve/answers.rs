//! What the API answers. The comments here are its OpenAPI description.

use std::sync::Arc;

use flowseer_client::Answer;
use flowseer_schemas::messages::{
    Anomaly, DeviceForecast, Direction, Gap, LoadForecast, Overrun, RateForecast, Threshold,
};
use flowseer_schemas::{FiveMinutes, Hour, Second};
use schemars::JsonSchema;
use serde::Serialize;

use crate::observed::QualityIssue;

/// Only `fresh` says what to expect. None of the others means that there will be no traffic.
#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// One of the forecast's steps holds the present.
    Fresh,
    /// The forecast's last step is over.
    Stale,
    /// There is no forecast of that name.
    Unknown,
    /// The topic has not been read to its end yet.
    Loading,
}

pub fn split<F>(answer: Answer<F>) -> (State, Option<Arc<F>>) {
    match answer {
        Answer::Fresh(forecast) => (State::Fresh, Some(forecast)),
        Answer::Stale(forecast) => (State::Stale, Some(forecast)),
        Answer::Unknown => (State::Unknown, None),
        Answer::Loading => (State::Loading, None),
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Refusal {
    pub error: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Connection {
    Connected,
    Loading,
    Disconnected,
}

#[derive(Serialize, JsonSchema)]
pub struct Lane {
    /// Of its newest forecast.
    pub state: State,
    pub origin: Option<Second>,
    /// The devices, streams or directions of groups that have a forecast.
    pub count: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct Status {
    pub now: Second,
    /// To Kafka.
    pub connection: Connection,
    pub problem: Option<String>,
    pub devices: Lane,
    pub rates: Lane,
    pub loads: Lane,
    pub threshold: Option<Threshold>,
    /// The newest first.
    pub gaps: Vec<Gap>,
    /// Since the pipeline began.
    pub records: u64,
    pub quality: Vec<QualityIssue>,
    /// Of the last closed hour.
    pub overlaps: Vec<flowseer_schemas::messages::Overlap>,
    /// Output messages that could not be read or kept.
    pub unusable_messages: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct StreamName {
    pub stream: Arc<str>,
    pub state: State,
}

#[derive(Serialize, JsonSchema)]
pub struct Streams {
    pub streams: Vec<StreamName>,
}

/// A second's count, and what was forecast at its start.
#[derive(Default, Serialize, JsonSchema)]
pub struct PastSecond {
    pub second: Second,
    pub flows: Option<u64>,
    pub forecast: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
}

#[derive(Serialize, JsonSchema)]
pub struct StreamHistory {
    /// The last 15 minutes that the stream has, less the gaps.
    pub seconds: Vec<PastSecond>,
    /// The newest first.
    pub anomalies: Vec<Anomaly>,
}

#[derive(Serialize, JsonSchema)]
pub struct Stream {
    pub stream: String,
    pub state: State,
    pub forecast: Option<Arc<RateForecast>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<StreamHistory>,
}

#[derive(Serialize, JsonSchema)]
pub struct DeviceName {
    pub device: Arc<str>,
    pub state: State,
}

#[derive(Serialize, JsonSchema)]
pub struct Devices {
    pub devices: Vec<DeviceName>,
    /// Whether further names start so.
    pub more: bool,
}

/// The bytes and the threshold are null in a gap.
#[derive(Serialize, JsonSchema)]
pub struct PastHour {
    pub hour: Hour,
    pub bytes: Option<u64>,
    pub threshold: Option<u64>,
    /// The input covers the hour only in part.
    pub partial: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Device {
    pub device: String,
    pub state: State,
    pub forecast: Option<Arc<DeviceForecast>>,
    /// If the device has already moved far more in this hour than was forecast. It overrides the forecast.
    pub overrun: Option<Arc<Overrun>>,
    /// The last 48 closed hours.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<Vec<PastHour>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Elephants {
    pub state: State,
    /// The devices that are forecast to be an elephant in this hour or a later one.
    pub count: usize,
    /// The 20 of them that are expected to move the most.
    pub forecasts: Vec<Arc<DeviceForecast>>,
}

/// One direction of a group.
#[derive(Serialize, JsonSchema)]
pub struct GroupLoad {
    pub state: State,
    /// The first five minutes that are at least as likely as not to be above the capacity.
    pub full_at: Option<FiveMinutes>,
    pub forecast: Option<Arc<LoadForecast>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Group {
    pub group: String,
    #[serde(rename = "in")]
    pub inward: GroupLoad,
    #[serde(rename = "out")]
    pub outward: GroupLoad,
    /// The newest first.
    pub anomalies: Vec<Anomaly>,
}

/// Amounts are bytes in five minutes.
#[derive(Serialize, JsonSchema)]
pub struct GroupSummary {
    pub group: Arc<str>,
    pub direction: Option<Direction>,
    pub label: Option<Arc<str>>,
    pub state: State,
    pub capacity_bytes: Option<u64>,
    pub latest_bytes: Option<u64>,
    /// The highest 90% quantile of the steps that are still to come.
    pub peak_bytes_p90: Option<u64>,
    pub full_at: Option<FiveMinutes>,
}

#[derive(Serialize, JsonSchema)]
pub struct Groups {
    /// Those with a capacity come first, the fullest of them at the top. The others follow by their load.
    pub groups: Vec<GroupSummary>,
    /// Whether there are further ones.
    pub more: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Overruns {
    /// Of the present hour.
    pub count: usize,
    /// The 20 largest.
    pub overruns: Vec<Arc<Overrun>>,
}
