//! What the API says of groups.

use std::sync::Arc;

use flowseer_client::{Answer, LoadForecast};
use flowseer_schemas::Second;
use flowseer_schemas::messages::{Direction, series_name};

use super::answers::{Group, GroupLoad, GroupSummary, Groups, split};
use super::board::Board;

const LISTED_SERIES: usize = 1_000;
const LISTED_EVENTS: usize = 100;

pub fn group(board: &Board, group: String, now: Second) -> Group {
    let [inward, outward] = Direction::BOTH.map(|direction| {
        let (state, forecast) = split(board.loads.answer(&series_name(&group, Some(direction)), now));
        GroupLoad { state, full_at: forecast.as_ref().and_then(|forecast| forecast.full_at(now)), forecast }
    });
    let events = board.anomalies.view();
    let own = events.of_loads.values().rev().filter(|event| event.group.as_deref() == Some(&group));
    let anomalies = own.take(LISTED_EVENTS).cloned().collect();
    Group { group, inward, outward, anomalies }
}

fn summary(forecast: &Arc<LoadForecast>, now: Second) -> GroupSummary {
    GroupSummary {
        group: forecast.group.clone(),
        direction: forecast.direction,
        label: forecast.label.clone(),
        state: split(Answer::of(Some(forecast), now)).0,
        capacity_bytes: forecast.capacity_bytes,
        latest_bytes: forecast.latest_bytes,
        peak_bytes_p90: forecast.steps_from(now).iter().map(|step| step.bytes_p90).max(),
        full_at: forecast.full_at(now),
    }
}

/// Of the groups whose names start with `prefix`.
pub fn groups(board: &Board, prefix: &str, now: Second) -> Groups {
    let mut groups =
        Vec::from_iter(board.loads.view().starting_with(prefix).map(|forecast| summary(forecast, now)));
    let fullness =
        |of: &GroupSummary| of.peak_bytes_p90.unwrap_or(0) as f64 / of.capacity_bytes.unwrap_or(1) as f64;
    groups.sort_by(|a, b| {
        b.capacity_bytes.is_some().cmp(&a.capacity_bytes.is_some()).then(fullness(b).total_cmp(&fullness(a)))
    });
    let more = groups.len() > LISTED_SERIES;
    groups.truncate(LISTED_SERIES);
    Groups { groups, more }
}
