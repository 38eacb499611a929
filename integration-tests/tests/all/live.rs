//! `flowseer run` on real Apache Kafka.

use flowseer_evaluation::synthetic::{Generator, Scenario};
use flowseer_schemas::Second;
use flowseer_schemas::messages::{DeviceForecast, RateForecast};
use flowseer_schemas::topics::Topic;
use rdkafka::Message;
use rdkafka::message::Headers;

use crate::harness::kafka::{Kafka, java_partition};
use crate::harness::{Process, Sandbox, wait_until};

/// A header's name as some Java programs write it.
// SAFETY: it is only passed on to librdkafka, as bytes.
#[allow(invalid_from_utf8_unchecked)]
const LATIN_1: &str = unsafe { str::from_utf8_unchecked(b"tr\xe9ce") };

pub fn start_run(sandbox: &Sandbox) -> Process {
    let mut run = sandbox.start("run");
    ["aggregate", "devices", "rates", "loads"]
        .iter()
        .for_each(|role| run.wait_for(&format!("{role}: working on"), 1));
    run
}

/// Backtests `files`, waits for the live run to get as far, and compares the two.
pub fn assert_live_equals_backtest(
    sandbox: &Sandbox,
    kafka: &Kafka,
    mut run: Process,
    files: &str,
) -> String {
    let backtest = sandbox.backtest(files);
    let last_received = backtest.rates.last().unwrap().second;
    kafka.wait_for(&mut run, last_received);
    let log = run.stop();
    let live = kafka.outputs();
    live.assert_all_kinds_present();
    live.assert_equals(backtest.closed_by(last_received));
    log
}

#[test]
fn stops_crashes_and_restarts_lose_and_repeat_nothing() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    sandbox.run("generate --out a.pcap --start 2024-01-01T08:40:00Z --duration 4h --flows-per-second 3");
    let mut run = start_run(&sandbox);
    let mut produce = sandbox.start("produce a.pcap --speed 400");
    for signal in ["TERM", "KILL", "TERM", "TERM"] {
        let before = kafka.last_second();
        wait_until("the run has moved on", || kafka.last_second() > before);
        match signal {
            "TERM" => drop(run.stop()),
            _ => drop(run),
        }
        if before.is_none() {
            produce.assert_running();
        }
        run = start_run(&sandbox);
        if produce.log().contains("written") {
            break;
        }
    }
    assert_live_equals_backtest(&sandbox, &kafka, run, "a.pcap");
}

#[test]
fn a_topic_has_the_gaps_of_its_files_and_refuses_older_history() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    for (name, start) in [
        ("a", "2024-01-01T10:55:00Z"),
        ("b", "2024-01-01T11:05:10Z"),
        ("c", "2024-01-01T14:00:00Z"),
        ("d", "2024-01-09T00:55:00Z"),
    ] {
        sandbox.run(&format!("generate --out {name}.pcap --start {start} --duration 10m --devices 20"));
        sandbox.run(&format!("produce {name}.pcap"));
    }
    sandbox.refuses("produce b.pcap", &["already holds flows up to 2024-01-09"]);
    sandbox.refuses("produce d.pcap", &["already holds"]);
    assert_live_equals_backtest(&sandbox, &kafka, start_run(&sandbox), "a.pcap b.pcap c.pcap d.pcap");
    assert_eq!(kafka.outputs().gaps.len(), 2 * 4, "two gaps, in the hours and in the three streams");

    // A week has passed before the last file, so each device of the others got one tombstone.
    let forecasts = kafka.messages(Topic::DeviceForecasts);
    let mut dropped: Vec<_> = forecasts
        .iter()
        .filter(|message| message.payload().is_none())
        .map(|message| message.key().unwrap())
        .collect();
    let mut early: Vec<DeviceForecast> = kafka.values(Topic::DeviceForecasts);
    early.retain(|forecast| forecast.origin.to_string() == "2024-01-02T00:00:00Z");
    dropped.sort();
    early.sort_by(|a, b| a.device.cmp(&b.device));
    assert!(early.len() > 3);
    assert_eq!(dropped, early.iter().map(|forecast| forecast.device.as_bytes()).collect::<Vec<_>>());
}

#[test]
fn without_heartbeats_idle_partitions_yield_and_rubbish_stops_nothing() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    sandbox.set("kafka.idle_after", "1s");
    let run = start_run(&sandbox);
    let scenario = Scenario { start: Second(1_704_110_100), ..Scenario::default() };
    sandbox.run(&format!("generate --out a.pcap --start {} --duration 10m", scenario.start));

    let exports: Vec<_> =
        Generator::new(&scenario).unwrap().take(600).flat_map(|(_, exports)| exports).collect();
    let v5 = &exports.iter().find(|export| export.payload[1] == 5).unwrap().payload;
    let now = scenario.start.start().0.to_string();
    let rubbish: [(_, &[u8], (_, &str), _); 8] = [
        ("192.0.2.9", b"GET / HTTP/1.1", ("other", ""), "not NetFlow"),
        ("192.0.2.9", &v5[..30], ("received", &now), "ends inside"),
        ("192.0.2.9", br#"{"ip_src": "10.0.0.1", "bytes": 9}"#, ("received", &now), "not NetFlow"),
        ("192.0.2.9", b"\xff", (LATIN_1, ""), "not NetFlow"),
        ("router-9", v5, ("received", &now), "key"),
        ("192.0.2.9", v5, ("received", "noon"), "`received` header"),
        ("192.0.2.9", v5, ("received", "9999999999999"), "ahead of its Kafka timestamp"),
        ("", b"{}", ("heartbeat", "1"), "heartbeat is invalid"),
    ];
    // Partition 3 stays empty.
    for (index, export) in exports.iter().enumerate() {
        let partition = i32::from(export.exporter.to_string().pop().unwrap() as u8 - b'1');
        kafka.send(
            partition,
            &export.exporter.to_string(),
            &export.payload,
            &[("received", &export.received.0.to_string())],
        );
        if let Some(&(key, value, header, _)) = rubbish.get(index) {
            kafka.send(0, key, value, &[header]);
        }
    }
    kafka.flush();

    let log = assert_live_equals_backtest(&sandbox, &kafka, run, "a.pcap");
    assert!(log.contains("undecodable_messages=8"), "{log}");
    let letters = kafka.messages(Topic::DeadLetters);
    assert_eq!(letters.len(), rubbish.len());
    for (letter, (_, value, _, reason)) in letters.iter().zip(rubbish) {
        assert_eq!(letter.payload(), Some(value));
        assert!(
            str::from_utf8(letter.headers().unwrap().get(0).value.unwrap()).unwrap().contains(reason),
            "{reason}"
        );
    }
}

#[test]
fn generated_history_runs_on_into_live_forecasts_on_topics_set_up_for_them() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    let mut run = start_run(&sandbox);
    let generate = sandbox.start("generate --duration 70m --live --flows-per-second 2");
    let now = crate::harness::now().second().0;
    kafka.wait_for(&mut run, Second(now + 4));
    generate.stop();
    run.stop();

    assert!(kafka.messages(Topic::Gaps).is_empty());
    let rate = kafka.values::<RateForecast>(Topic::RateForecasts).pop().unwrap();
    assert!(
        rate.model.starts_with("lstm-rates-") && rate.valid_until == rate.origin + 5 && rate.origin.0 > now
    );
    let device = kafka.values::<DeviceForecast>(Topic::DeviceForecasts).pop().unwrap();
    assert!(device.model.starts_with("ganet-c-") && device.valid_until == device.origin + 6);

    for compacted in [
        Topic::DeviceForecasts,
        Topic::LoadForecasts,
        Topic::LoadState,
        Topic::AggregateState,
        Topic::DeviceState,
        Topic::RateState,
    ] {
        assert_eq!(kafka.setting(compacted, "cleanup.policy"), "compact");
    }
    assert_eq!(
        [Topic::Flows, Topic::Volumes]
            .map(|topic| ["cleanup.policy", "retention.ms"].map(|name| kafka.setting(topic, name))),
        [["delete", "604800000"], ["delete", "3888000000"]]
    );
    for message in kafka.messages(Topic::DeviceForecasts) {
        assert_eq!(message.partition(), java_partition(message.key().unwrap(), 4));
    }
}
