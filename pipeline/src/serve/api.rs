//! The API's paths.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{self, Path, Query};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use flowseer_client::{Answer, Follower, Forecast, Latest, View, now};
use flowseer_operators::tally::Counter;
use flowseer_schemas::messages::DeviceForecast;
use flowseer_schemas::{Hour, Second};
use serde::Deserialize;

use super::answers::*;
use super::board::Board;
use super::views::SECONDS;
use crate::observed::quality;

const LISTED: usize = 20;

type Shared = extract::State<Arc<Board>>;
type Name = Result<Path<String>, PathRejection>;
type Asked = Result<Query<Parameters>, QueryRejection>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    history: bool,
    prefix: String,
}

pub fn refusal(status: StatusCode, why: impl ToString) -> Response {
    (status, Json(Refusal { error: why.to_string() })).into_response()
}

struct BadRequest(String);

impl<E: std::error::Error> From<E> for BadRequest {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

impl IntoResponse for BadRequest {
    fn into_response(self) -> Response {
        refusal(StatusCode::BAD_REQUEST, self.0)
    }
}

pub fn routes(board: Arc<Board>) -> Router {
    Router::new()
        .route("/api/v1/status", get(status))
        .route("/api/v1/streams", get(streams))
        .route("/api/v1/streams/{*stream}", get(stream))
        .route("/api/v1/devices", get(devices))
        .route("/api/v1/devices/{*device}", get(device))
        .route("/api/v1/elephants", get(elephants))
        .route("/api/v1/overruns", get(overruns))
        .route("/api/v1/groups", get(groups))
        .route("/api/v1/groups/{*group}", get(group))
        .with_state(board)
}

fn freshness<F: Forecast>(follower: &Follower<Latest<F>>) -> Lane
where
    Latest<F>: View,
{
    let latest = follower.view();
    let (state, newest) =
        split(if follower.is_loaded() { Answer::of(latest.newest(), now()) } else { Answer::Loading });
    Lane { state, origin: newest.map(|forecast| forecast.start()), count: latest.count() }
}

async fn status(extract::State(board): Shared) -> Json<Status> {
    let health = board.health();
    let tally = board.totals.view().tally();
    let connection = match (&health.problem, health.is_loaded) {
        (Some(_), _) => Connection::Disconnected,
        (None, false) => Connection::Loading,
        (None, true) => Connection::Connected,
    };
    Json(Status {
        now: now(),
        connection,
        problem: health.problem,
        devices: freshness(&board.client.devices),
        rates: freshness(&board.client.streams),
        loads: freshness(&board.loads),
        threshold: board.thresholds.view().0.values().next_back().cloned(),
        gaps: board.gaps.view().0.iter().cloned().collect(),
        records: tally.get(Counter::Records),
        quality: quality(&tally),
        overlaps: board
            .thresholds
            .view()
            .0
            .values()
            .next_back()
            .map(|last| last.overlaps.clone())
            .unwrap_or_default(),
        unusable_messages: health.unusable,
    })
}

async fn streams(extract::State(board): Shared) -> Json<Streams> {
    // A stream is counted for some minutes before it is forecast.
    let mut names: BTreeSet<_> = board.rates.view().current().cloned().collect();
    names.extend(board.client.streams.view().all().map(|forecast| forecast.stream.clone()));
    let named = |stream: Arc<str>| StreamName { state: split(board.client.stream(&stream, now())).0, stream };
    Json(Streams { streams: names.into_iter().map(named).collect() })
}

async fn stream(extract::State(board): Shared, name: Name, asked: Asked) -> Result<Json<Stream>, BadRequest> {
    let Path(stream) = name?;
    let (state, forecast) = split(board.client.stream(&stream, now()));
    Ok(Json(Stream {
        history: asked?.history.then(|| stream_history(&board, &stream)),
        stream,
        state,
        forecast,
    }))
}

fn stream_history(board: &Board, stream: &str) -> StreamHistory {
    let counted = |(&second, &flows): (&Second, &u64)| {
        (second, PastSecond { second, flows: Some(flows), ..Default::default() })
    };
    let mut seconds: BTreeMap<_, _> = board.rates.view().of(stream).map(counted).collect();
    for (second, step) in board.expected_rates.view().of(stream) {
        if let Some(past) = seconds.get_mut(second) {
            (past.forecast, past.low, past.high) = (Some(step.flows), Some(step.low), Some(step.high));
        }
    }
    let last = seconds.keys().next_back().copied().unwrap_or_default();
    StreamHistory {
        seconds: seconds.split_off(&(last + 1 - SECONDS)).into_values().collect(),
        anomalies: board
            .anomalies
            .view()
            .of_streams
            .of(stream)
            .rev()
            .map(|(_, event)| event.clone())
            .collect(),
    }
}

async fn devices(extract::State(board): Shared, asked: Asked) -> Result<Json<Devices>, BadRequest> {
    let Query(Parameters { prefix, .. }) = asked?;
    let follower = &board.client.devices;
    let mut names: Vec<_> = follower
        .view()
        .starting_with(prefix.trim())
        .take(LISTED + 1)
        .map(|found| found.device.clone())
        .collect();
    let more = names.split_off(names.len().min(LISTED)).len() == 1;
    let named = |device: Arc<str>| DeviceName { state: split(follower.answer(&device, now())).0, device };
    Ok(Json(Devices { devices: names.into_iter().map(named).collect(), more }))
}

async fn device(extract::State(board): Shared, name: Name, asked: Asked) -> Result<Json<Device>, BadRequest> {
    let Path(name) = name?;
    // An IPv6 address has many spellings, and the topics have one.
    let device = name.parse().map_or(name, |address: IpAddr| address.to_canonical().to_string());
    let (state, forecast) = split(board.client.device(&device, now()));
    let history = asked?.history.then(|| device_history(&board, &device, forecast.is_some()));
    Ok(Json(Device { overrun: board.client.overrun(&device, now()), device, state, forecast, history }))
}

fn device_history(board: &Board, device: &str, is_tracked: bool) -> Vec<PastHour> {
    let thresholds = board.thresholds.view();
    let volumes = board.volumes.view();
    let bytes = volumes.of(device);
    // What has not been read yet must not look like silence.
    let is_known = board.volumes.is_loaded() && (is_tracked || bytes.is_some());
    let ends = thresholds.0.keys().next().zip(thresholds.0.keys().next_back()).filter(|_| is_known);
    let past = |hour| {
        let threshold = thresholds.0.get(&hour).filter(|threshold| threshold.observed > 0.0);
        PastHour {
            hour,
            bytes: threshold.map(|_| bytes.as_ref().map_or(0, |bytes| bytes(hour))),
            threshold: threshold.map(|threshold| threshold.bytes),
            partial: threshold.is_some_and(|threshold| threshold.observed < 1.0),
        }
    };
    ends.into_iter().flat_map(|(first, last)| first.0..=last.0).map(Hour).map(past).collect()
}

/// It goes through all devices, so it leaves the server's thread to the look-ups.
async fn elephants(extract::State(board): Shared) -> Result<Json<Elephants>, BadRequest> {
    let find = move || {
        let state = freshness(&board.client.devices).state;
        let hour = now().hour();
        let latest = board.client.devices.view();
        let coming = |forecast: &Arc<DeviceForecast>| {
            let steps = forecast.steps.iter().skip((hour - forecast.origin).max(0) as usize);
            let bytes =
                steps.filter(|step| step.elephant).map(|step| step.bytes_p50).reduce(u64::saturating_add)?;
            Some((std::cmp::Reverse(bytes), forecast.clone()))
        };
        let mut found = Vec::from_iter(latest.all().filter_map(coming));
        drop(latest);
        found.sort_by_key(|(bytes, _)| *bytes);
        Elephants {
            state,
            count: found.len(),
            forecasts: found.into_iter().take(LISTED).map(|(_, forecast)| forecast).collect(),
        }
    };
    Ok(Json(tokio::task::spawn_blocking(find).await?))
}

async fn overruns(extract::State(board): Shared) -> Json<Overruns> {
    let mut overruns = Vec::from_iter(board.client.overruns.view().in_hour(now().hour()).cloned());
    overruns.sort_by(|a, b| (b.bytes, &a.device).cmp(&(a.bytes, &b.device)));
    Json(Overruns { count: overruns.len(), overruns: overruns.into_iter().take(LISTED).collect() })
}

async fn groups(extract::State(board): Shared, asked: Asked) -> Result<Json<Groups>, BadRequest> {
    Ok(Json(super::groups::groups(&board, asked?.prefix.trim(), now())))
}

async fn group(extract::State(board): Shared, name: Name) -> Result<Json<Group>, BadRequest> {
    Ok(Json(super::groups::group(&board, name?.0, now())))
}
