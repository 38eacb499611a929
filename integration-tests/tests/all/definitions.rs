//! docs/definitions.md, case by case, on flows small enough to check by eye.

use std::net::IpAddr;

use flowseer_decoding::Flow;
use flowseer_evaluation::synthetic::Export;
use flowseer_evaluation::synthetic::wire::{Encoder, Protocol};
use flowseer_operators::settings::{RateClock, Settings};
use flowseer_operators::tally::Counter;
use flowseer_schemas::raw::Heartbeat;
use flowseer_schemas::{Hour, Millis, Second};

use crate::harness::operators::{Message, Pipeline, replay, replay_with};

const NOON: Hour = Hour(473_364);
const OUTSIDE: &str = "203.0.113.9";

/// Minutes after noon.
fn at(minutes: i64) -> Second {
    NOON.first_second() + 60 * minutes
}

fn flow(src: &str, dst: &str, start: Second, end: Second, bytes: u64) -> Flow {
    let address = |text: &str| Some(text.parse::<IpAddr>().unwrap().into());
    let src_addr = address(src);
    let dst_addr = address(dst);
    Flow {
        src_addr,
        dst_addr,
        start: Some(start.start()),
        end: Some(end.start()),
        bytes: Some(bytes),
        packets: Some(1),
        ..Flow::default()
    }
}

fn download(device: &str, when: Second, bytes: u64) -> Flow {
    flow(OUTSIDE, device, when, when, bytes)
}

/// A few bytes that are only received would be taken for a scanner's probe.
fn upload(device: &str, when: Second, bytes: u64) -> Flow {
    flow(device, OUTSIDE, when, when, bytes)
}

fn export_with_clock(received: Second, clock: Second, flows: &[Flow]) -> Message {
    let payload = Encoder::new(Protocol::Ipfix, Millis(0)).encode(clock, flows).remove(0);
    Message::Datagram(Export { exporter: "192.0.2.1".parse().unwrap(), received: received.start(), payload })
}

fn export(received: Second, flows: &[Flow]) -> Message {
    export_with_clock(received, received, flows)
}

/// Each published volume as: hours after noon, device, bytes, bytes at closing.
fn volumes(pipeline: &Pipeline) -> Vec<(i64, &str, u64, u64)> {
    let mut volumes = Vec::from_iter(&pipeline.outputs.volumes);
    volumes.sort_by_key(|volume| (volume.as_of, volume.hour, &volume.device));
    volumes
        .iter()
        .map(|volume| (volume.hour - NOON, &*volume.device, volume.bytes, volume.bytes_at_close))
        .collect()
}

/// The seconds of a stream that are not zero, counted from noon.
fn counts(pipeline: &Pipeline, stream: &str) -> Vec<(i64, u64)> {
    let rates = pipeline.outputs.rates.iter().filter(|rate| &*rate.stream == stream && rate.flows > 0);
    rates.map(|rate| (rate.second - at(0), rate.flows)).collect()
}

#[test]
fn a_volume_is_sent_plus_received_and_counts_for_both_devices() {
    let flows = [
        download("10.0.0.1", at(5), 100),
        flow("10.0.0.1", "10.0.0.2", at(5), at(5), 20),
        flow(OUTSIDE, OUTSIDE, at(5), at(5), 7),
    ];
    let pipeline = replay(&[export(at(5), &flows)]);
    assert_eq!(volumes(&pipeline), [(0, "10.0.0.1", 120, 120), (0, "10.0.0.2", 20, 20)]);
    assert_eq!(pipeline.tally.get(Counter::UnmatchedIpv4Bytes), 7);
}

#[test]
fn bytes_after_the_grace_revise_the_volume_and_not_the_threshold() {
    let pipeline = replay(&[
        export(at(30), &[upload("10.0.0.1", at(30), 100)]),
        export(at(62) - 1, &[upload("10.0.0.1", at(59), 10)]),
        export(at(62), &[upload("10.0.0.1", at(59), 1)]),
        export(at(75), &[flow("10.0.0.1", OUTSIDE, at(45), at(75), 2_000)]),
    ]);
    assert_eq!(
        volumes(&pipeline),
        [(0, "10.0.0.1", 110, 110), (0, "10.0.0.1", 1_111, 110), (1, "10.0.0.1", 1_000, 1_000)]
    );
    let elephants: Vec<_> = pipeline.outputs.volumes.iter().map(|volume| volume.elephant).collect();
    assert_eq!(elephants, [false, true, false]);
    assert_eq!(
        pipeline.outputs.thresholds.iter().map(|threshold| threshold.bytes).collect::<Vec<_>>(),
        [110, 1_111]
    );
}

#[test]
fn an_hour_can_be_revised_for_24_hours() {
    let late = |minutes| export(at(minutes), &[download("10.0.0.1", at(30), 1)]);
    let pipeline = replay(&[late(30), late(25 * 60 + 1), late(25 * 60 + 2)]);
    assert_eq!(volumes(&pipeline), [(0, "10.0.0.1", 1, 1), (0, "10.0.0.1", 2, 1)]);
    assert_eq!(pipeline.tally.get(Counter::TooOldBytes), 1);
}

#[test]
fn hours_at_the_edges_are_partial_and_an_empty_one_is_a_gap() {
    let mut messages = vec![export(at(15), &[flow("10.0.0.1", OUTSIDE, at(-15), at(15), 200)])];
    messages
        .extend([70, 200, 250].map(|minutes| export(at(minutes), &[download("10.0.0.1", at(minutes), 5)])));
    let outputs = replay(&messages).outputs;
    let partial: Vec<_> = outputs.volumes.iter().map(|volume| (volume.hour - NOON, volume.partial)).collect();
    assert_eq!(partial, [(-1, true), (0, true), (1, false), (3, false), (4, true)]);
    assert_eq!(
        outputs.thresholds.iter().map(|threshold| threshold.hour - NOON).collect::<Vec<_>>(),
        [-1, 0, 1, 3, 4]
    );
    let gaps: Vec<_> =
        outputs.gaps.iter().filter(|gap| gap.stream.is_none()).map(|gap| (gap.start, gap.end)).collect();
    assert_eq!(gaps, [(at(120), at(180))]);
    assert_eq!(
        outputs.device_forecasts.iter().map(|forecast| forecast.origin - NOON).collect::<Vec<_>>(),
        [1, 2, 3, 4, 5]
    );
}

#[test]
fn with_heartbeats_an_empty_hour_is_silence_and_a_break_makes_an_hour_partial() {
    let listen = |from, to| {
        Message::Heartbeat(Heartbeat::Live {
            collector: "c".to_owned(),
            from: at(from).start(),
            to: at(to).start(),
        })
    };
    let messages =
        [listen(0, 60), listen(60, 75), export(at(75), &[upload("10.0.0.1", at(75), 5)]), listen(105, 123)];
    let outputs = replay(&messages).outputs;
    let thresholds: Vec<_> =
        outputs.thresholds.iter().map(|threshold| (threshold.bytes, threshold.observed)).collect();
    assert_eq!(thresholds, [(0, 1.0), (5, 0.5)]);
    assert!(outputs.gaps.iter().all(|gap| gap.stream.is_some() && (gap.start, gap.end) == (at(75), at(105))));
    assert_eq!(outputs.gaps.len(), 3);
}

#[test]
fn a_router_that_believes_it_is_2036_closes_nobodys_window() {
    let future = at(12 * 365 * 24 * 60);
    let pipeline = replay(&[
        export(at(10), &[download("10.0.0.1", at(10), 1)]),
        export_with_clock(at(11), future, &[download("10.0.0.2", future - 30, 2)]),
        export(at(12), &[download("10.0.0.1", at(12), 4), download("10.0.0.3", future, 8)]),
    ]);
    assert_eq!(volumes(&pipeline), [(0, "10.0.0.1", 5, 5), (0, "10.0.0.2", 2, 2), (0, "10.0.0.3", 8, 8)]);
}

#[test]
fn a_device_is_dropped_once_after_168_silent_hours_and_leaves_no_state() {
    let mut pipeline = Pipeline::new(&Settings::default(), 1);
    let mut sizes = Vec::new();
    for hour in 0..400 {
        let device = if hour == 0 { "10.0.0.1" } else { "10.0.0.2" };
        pipeline.feed(0, &export(at(60 * hour + 30), &[upload(device, at(60 * hour + 30), 9)]));
        pipeline.commit(0);
        sizes.push(pipeline.state_bytes());
    }
    let forecasts =
        pipeline.outputs.device_forecasts.iter().filter(|forecast| &*forecast.device == "10.0.0.1");
    assert_eq!(forecasts.map(|forecast| forecast.origin - NOON).collect::<Vec<_>>(), Vec::from_iter(1..=168));
    assert_eq!(pipeline.dropped, [(NOON + 169, "10.0.0.1".into())]);
    // Loads are kept for two weeks.
    assert!(sizes[351].abs_diff(sizes[399]) < 4, "{sizes:?}");
}

#[test]
fn streams_count_incoming_records_in_the_second_of_their_arrival() {
    let web = Flow { src_port: Some(443), ..download("10.0.0.1", at(-5), 1) };
    let outgoing = Flow { dst_port: Some(443), ..flow("10.0.0.1", OUTSIDE, at(0), at(0), 1) };
    let internal = flow("10.0.0.1", "10.0.0.2", at(0), at(0), 1);
    let pipeline = replay(&[
        export(at(0), &[web, download("10.0.0.1", at(0), 1), outgoing, internal]),
        export(at(0) + 2, &[web]),
        export(at(0) + 1, &[web]),
    ]);
    assert_eq!(
        (counts(&pipeline, "all"), counts(&pipeline, "web")),
        (vec![(0, 2), (2, 1)], vec![(0, 1), (2, 1)])
    );
    assert_eq!((pipeline.outputs.rates.len(), pipeline.tally.get(Counter::LateRecords)), (9, 1));
}

#[test]
fn records_can_be_counted_by_their_start_after_a_delay() {
    let by_start = |settings: &mut Settings| {
        (settings.rates.count_by, settings.rates.grace) =
            (RateClock::Start, std::time::Duration::from_secs(20))
    };
    let started = |second| download("10.0.0.1", at(0) + second, 1);
    let pipeline = replay_with(
        by_start,
        &[export(at(0), &[started(0)]), export(at(0) + 30, &[started(9), started(10), started(25)])],
    );
    assert_eq!(
        (counts(&pipeline, "all"), pipeline.tally.get(Counter::LateRecords)),
        (vec![(0, 1), (10, 1), (25, 1)], 1)
    );
}

#[test]
fn a_predicate_can_name_networks_and_its_failures_cost_only_those_records() {
    let streams = [("lab", "in_network(dst_addr, '10.1.0.0/16')"), ("big", "bytes / packets > 50")];
    let flows = [
        download("10.1.0.1", at(0), 100),
        Flow { packets: Some(0), ..download("10.1.0.2", at(0), 100) },
        download("10.2.0.1", at(0), 100),
    ];
    let pipeline = replay_with(
        |settings| settings.rates.streams = streams.map(|(name, sql)| (name.into(), sql.into())).into(),
        &[export(at(0), &flows)],
    );
    assert_eq!((counts(&pipeline, "lab"), counts(&pipeline, "big")), (vec![(0, 2)], vec![(0, 2)]));
    assert_eq!(pipeline.tally.get(Counter::PredicateFailures), 1);
}

#[test]
fn rates_are_forecast_at_every_second_that_follows_150_without_a_gap() {
    let seconds = (0..=160).step_by(20).chain((222..=382).step_by(20));
    let messages: Vec<_> =
        seconds.map(|second| export(at(0) + second, &[download("10.0.0.1", at(0), 1)])).collect();
    let outputs = replay(&messages).outputs;
    let origins = outputs
        .rate_forecasts
        .iter()
        .filter(|forecast| &*forecast.stream == "all")
        .map(|forecast| forecast.origin - at(0));
    assert_eq!(origins.collect::<Vec<_>>(), Vec::from_iter((150..=161).chain(372..=383)));
}
