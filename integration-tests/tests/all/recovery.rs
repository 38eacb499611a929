//! What `run` does when its input, its state or its settings are not as it left them.

use std::net::Ipv4Addr;
use std::ops::Range;

use flowseer_decoding::datagram::build::{Field, Header, data, set, template};
use flowseer_evaluation::synthetic::Export;
use flowseer_schemas::Second;
use flowseer_schemas::messages::{Gap, Threshold};
use flowseer_schemas::raw::Heartbeat;
use flowseer_schemas::topics::Topic;
use futures::executor::block_on;
use rdkafka::Offset;
use rdkafka::admin::{AdminOptions, NewPartitions};

use crate::harness::kafka::{Kafka, java_partition};
use crate::harness::{Sandbox, wait_until};
use crate::live::start_run;

/// 2024-01-01T12:00:00Z
pub const NOON: Second = Second(1_704_110_400);
const EXPORTERS: u8 = 8;

fn exporter(number: u8) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, number)
}

/// In each of the minutes after noon, each exporter's device moves 100 bytes. They sample one in ten and state
/// running totals, and send their templates and rates only at noon.
pub fn write_minutes(kafka: &Kafka, minutes: Range<i64>, partitions: u32) {
    for minute in minutes {
        let now = NOON + 60 * minute;
        let header = Header { exported: NOON + 60 * minute, ..Header::default() };
        for number in 1..=EXPORTERS {
            let fields: &[Field] = &[
                (12, 0x0a00_0000 + u128::from(number), 4),
                (85, 10 * (minute as u128 + 1), 8),
                (150, NOON.0 as u128, 4),
                (151, now.0 as u128 + 60, 4),
            ];
            let announcements = [
                header.ipfix_options(&[(149, 1, 4), (34, 10, 4)]),
                header.ipfix(&[set(2, &template(256, fields))]),
            ];
            for payload in
                announcements.into_iter().filter(|_| minute == 0).chain([header.ipfix(&[data(256, fields)])])
            {
                kafka.datagram(
                    &Export { exporter: exporter(number).into(), received: now.start(), payload },
                    partitions,
                );
            }
        }
        kafka.heartbeat(
            &Heartbeat::Live { collector: "c".to_owned(), from: now.start(), to: (now + 60).start() },
            partitions,
        );
    }
    kafka.flush();
}

/// A pipeline that has worked through the first ten minutes, and is stopped.
fn after_ten_minutes() -> Option<(Sandbox, Kafka)> {
    let mut sandbox = Sandbox::new();
    let kafka = Kafka::for_sandbox(&mut sandbox)?;
    let mut run = start_run(&sandbox);
    write_minutes(&kafka, 0..10, 4);
    wait_until("they are published", || kafka.last_second() == Some(NOON + 599));
    run.assert_running();
    run.stop();
    Some((sandbox, kafka))
}

fn add_partitions(kafka: &Kafka, in_all: usize) {
    block_on(
        kafka.admin().create_partitions([&NewPartitions::new(&kafka.input, in_all)], &AdminOptions::new()),
    )
    .unwrap()
    .remove(0)
    .unwrap();
    wait_until("they are there", || kafka.partitions(Topic::Flows) == in_all as i32);
}

fn stream_gaps(kafka: &Kafka) -> Vec<(i64, i64)> {
    let gaps =
        kafka.values::<Gap>(Topic::Gaps).into_iter().filter(|gap| gap.stream.as_deref() == Some("all"));
    gaps.map(|gap| (gap.start - NOON, gap.end - NOON)).collect()
}

#[test]
fn added_partitions_move_exporters_and_keep_their_totals() {
    let Some((sandbox, kafka)) = after_ten_minutes() else { return };
    let mut workers = [start_run(&sandbox), sandbox.start("run --role aggregate")];
    workers[1].wait_for("aggregate: working on", 1);
    let moves = |number| [4, 7].map(|count| java_partition(exporter(number).to_string().as_bytes(), count));
    assert!(
        (1..=EXPORTERS).map(moves).any(|[from, to]| from != to && to < 4)
            && (1..=EXPORTERS).map(moves).any(|[_, to]| to >= 4)
    );

    // The workers have not read these when the partitions are added, and the writer does not pause.
    workers.iter().for_each(|worker| worker.signal("STOP"));
    write_minutes(&kafka, 10..30, 4);
    add_partitions(&kafka, 7);
    write_minutes(&kafka, 30..40, 7);
    workers.iter().for_each(|worker| worker.signal("CONT"));
    write_minutes(&kafka, 40..63, 7);
    kafka.wait_for(&mut workers[0], NOON + 63 * 60);
    workers.into_iter().for_each(|worker| drop(worker.stop()));
    assert_eq!(kafka.outputs().totals().into_values().collect::<Vec<_>>(), [6_000; EXPORTERS as usize]);
    assert_eq!((stream_gaps(&kafka), kafka.messages(Topic::DeadLetters).len()), (vec![], 0));
}

#[test]
fn input_that_retention_deleted_from_one_partition_is_a_gap() {
    let Some((sandbox, kafka)) = after_ten_minutes() else { return };
    write_minutes(&kafka, 10..25, 4);
    kafka.delete_before(Topic::Flows, 2, Offset::End);
    write_minutes(&kafka, 25..63, 4);
    let mut run = start_run(&sandbox);
    kafka.wait_for(&mut run, NOON + 63 * 60);
    assert!(run.stop().contains("retention has deleted"));
    let [(start, end)] = stream_gaps(&kafka)[..] else { panic!("{:?}", stream_gaps(&kafka)) };
    assert!(start == 600 && (1_501..=1_561).contains(&end), "{start} to {end}");
    assert_eq!(
        kafka.values::<Threshold>(Topic::Thresholds)[0].observed,
        (3_600 - (end - start)) as f32 / 3_600.0
    );
    assert!(
        kafka.outputs().volumes.iter().all(|volume| volume.partial)
            && kafka.counters()["lost_messages"] >= 15
    );
}

#[test]
fn sums_that_retention_deleted_while_a_role_was_down_are_a_gap() {
    let Some((sandbox, kafka)) = after_ten_minutes() else { return };
    let aggregate = sandbox.start("run --role aggregate,rates");
    write_minutes(&kafka, 10..25, 4);
    wait_until("they are aggregated", || kafka.last_second() == Some(NOON + 1_499));
    aggregate.stop();
    kafka.delete_before(Topic::DeviceSums, 5, Offset::End);
    let mut run = start_run(&sandbox);
    write_minutes(&kafka, 25..63, 4);
    kafka.wait_for(&mut run, NOON + 63 * 60);
    assert!(kafka.values::<Threshold>(Topic::Thresholds)[0].observed <= 0.75);
}

#[test]
fn other_settings_are_refused_until_their_revision_is_raised() {
    let Some((mut sandbox, kafka)) = after_ten_minutes() else { return };
    sandbox.set("devices.networks", r#"["10.0.0.0/8", "2001:db8::/32"]"#).set("threshold.window_hours", "48");
    let way_out = "`kafka.settings_revision` to 1";
    sandbox.refuses(
        "run",
        &["`devices.networks` was", "`threshold.window_hours` was 24 and is 48", "`kafka.prefix`", way_out],
    );

    let mut run = start_run(sandbox.set("kafka.settings_revision", "1"));
    write_minutes(&kafka, 10..63, 4);
    kafka.wait_for(&mut run, NOON + 63 * 60);
    assert!(run.stop().contains("the history is kept"));
    assert_eq!(kafka.outputs().totals()["10.0.0.1"], 6_000);
    sandbox.set("threshold.window_hours", "24").refuses("run --role devices", &["was 48 and is 24", "to 2"]);
}

#[test]
fn a_role_refuses_the_sums_of_a_worker_with_other_settings() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    let mut aggregate = sandbox.start("run --role aggregate");
    aggregate.wait_for("working on", 1);
    write_minutes(&kafka, 0..1, 4);
    sandbox.set("devices.ipv4_prefix", "24").refuses("run --role devices", &["a worker with other settings"]);
}

#[test]
fn partitions_that_are_added_and_stay_empty_hold_nothing_back() {
    let Some((mut sandbox, kafka)) = after_ten_minutes() else { return };
    write_minutes(&kafka, 10..63, 4);
    add_partitions(&kafka, 6);
    kafka.wait_for(&mut start_run(sandbox.set("kafka.idle_after", "1s")), NOON + 63 * 60);
    assert_eq!(kafka.outputs().totals()["10.0.0.1"], 6_000);
}

#[test]
fn a_worker_loads_its_state_while_others_commit_without_a_pause() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    let first = start_run(sandbox.set("kafka.commit_interval", "1ms"));
    let _generate = sandbox.start("generate --duration 1s --live");
    let mut others = [(); 3].map(|()| sandbox.start("run --role aggregate"));
    others.iter_mut().for_each(|worker| worker.wait_for("working on", 1));
    let joined = crate::harness::now().second();
    wait_until("all four are at work", || kafka.last_second() > Some(joined + 2));
    assert!(!first.stop().contains("starting over"));
}

#[test]
fn state_that_is_gone_or_would_be_deleted_is_refused() {
    let Some((sandbox, kafka)) = after_ten_minutes() else { return };
    let state = kafka.name(Topic::AggregateState);
    let delete = |topic: &str| block_on(kafka.admin().delete_topics(&[topic], &AdminOptions::new())).unwrap();
    delete(&state);
    sandbox.refuses("run", &["its state is gone", "`kafka.prefix`"]);
    delete(&state);
    kafka.create(&state, 1);
    sandbox.refuses("run", &[&state, "cleanup.policy=delete"]);
}

fn recreate_input(kafka: &Kafka) {
    block_on(kafka.admin().delete_topics(&[&kafka.input], &AdminOptions::new())).unwrap();
    wait_until("it is gone", || kafka.partitions(Topic::Flows) == 0);
    kafka.create(&kafka.input, 4);
    // The old producer would take the new topic for a log that has lost its messages.
    let mut writer = Kafka::at(&kafka.brokers, &mut Sandbox::new());
    writer.input = kafka.input.clone();
    write_minutes(&writer, 10..63, 4);
}

#[test]
fn an_input_topic_that_was_created_anew_is_refused_however_long_it_has_grown() {
    let Some((sandbox, kafka)) = after_ten_minutes() else { return };
    recreate_input(&kafka);
    let phrases = ["created anew", "`kafka.prefix`"];
    sandbox.refuses("run", &phrases);
    let report = sandbox.fails("check");
    assert!(phrases.iter().all(|phrase| report.contains(phrase)), "{report}");
    assert_eq!(kafka.last_second(), Some(NOON + 599));
}

#[test]
fn an_input_topic_that_is_created_anew_under_a_worker_stops_it() {
    let Some((sandbox, kafka)) = after_ten_minutes() else { return };
    let run = start_run(&sandbox);
    run.signal("STOP");
    recreate_input(&kafka);
    run.signal("CONT");
    assert!(run.failure().contains("created anew"));
    assert_eq!(kafka.last_second(), Some(NOON + 599));
}

#[test]
fn rubbish_among_the_sums_is_set_aside_and_sums_of_a_newer_release_stop_the_role() {
    let Some((sandbox, kafka)) = after_ten_minutes() else { return };
    let rubbish: [&[u8]; 6] =
        [b"rubbish", b"", b"{\"a\": 1}", &[1], &[1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], &[8, 150, 1]];
    for topic in [Topic::DeviceSums, Topic::RateCounts] {
        rubbish.iter().for_each(|value| kafka.send_to(&kafka.name(topic), 0, None, value));
    }
    kafka.send_to(&kafka.name(Topic::DeviceState), 0, Some("stray"), b"rubbish");
    write_minutes(&kafka, 10..63, 4);
    let mut run = start_run(&sandbox);
    kafka.wait_for(&mut run, NOON + 63 * 60);
    run.stop();
    assert_eq!(kafka.outputs().totals().into_values().collect::<Vec<_>>(), [6_000; EXPORTERS as usize]);
    assert_eq!(
        (kafka.counters()["undecodable_messages"], kafka.messages(Topic::DeadLetters).len()),
        (12, 12)
    );

    let real = kafka.messages(Topic::RateCounts).swap_remove(0);
    let newer = [&[9], &rdkafka::Message::payload(&real).unwrap()[1..]].concat();
    kafka.send_to(&kafka.name(Topic::RateCounts), 0, None, &newer);
    kafka.flush();
    sandbox.refuses("run", &["a newer release", "format version 9", "Upgrade this worker"]);
}

#[test]
fn a_removed_stream_leaves_the_dashboard() {
    let Some((mut sandbox, kafka)) = after_ten_minutes() else { return };
    let mut serve = sandbox.start("serve --listen 127.0.0.1:0");
    serve.wait_for("the dashboard is at", 1);
    let listed =
        |serve: &crate::harness::Process| serve.get("/api/v1/streams").1.matches("\"stream\"").count();
    wait_until("all streams are listed", || listed(&serve) == 3);
    sandbox.environment("FLOWSEER_CONFIG", "flowseer.toml");
    for (streams, left) in [("all = 'incoming'", 1), ("", 0)] {
        sandbox.write("flowseer.toml", format!("[rates.streams]\n{streams}"));
        let run = start_run(&sandbox);
        write_minutes(&kafka, 11 - left as i64..12 - left as i64, 4);
        wait_until("a stream has gone", || listed(&serve) == left);
        run.stop();
    }
    assert!(serve.get("/api/v1/streams/web").1.contains("\"unknown\""));
}

#[test]
fn a_worker_does_not_run_days_ahead_of_another() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    sandbox
        .set("metrics.listen", "127.0.0.1:0")
        .set("kafka.partitions", "2")
        .set("kafka.client.session_timeout_ms", "60000");
    let mut workers = [sandbox.start("run --role aggregate"), sandbox.start("run --role aggregate")];
    wait_until("each has a partition", || {
        workers.iter().all(|worker| {
            worker.log().rsplit_once("partitions [").is_some_and(|(_, rest)| rest[1..].starts_with(']'))
        })
    });
    let hours_ahead = |worker: &crate::harness::Process| {
        worker.metric("progress").map(|second| (second as i64 - NOON.0) / 3_600)
    };
    let write = |hours: Range<i64>| {
        hours.for_each(|hour| kafka.heartbeat(&Heartbeat::Recorded { at: (NOON + 3_600 * hour).start() }, 2))
    };
    write(0..1);
    wait_until("both have begun", || workers.iter().all(|worker| hours_ahead(worker) == Some(0)));
    std::thread::sleep(std::time::Duration::from_millis(500));

    workers[0].signal("STOP");
    write(1..8);
    wait_until("the other has run ahead", || hours_ahead(&workers[1]) == Some(7));
    write(8..100);
    wait_until("it leaves the rest unread", || workers[1].metric("lag_messages") == Some(92.0));
    assert_eq!(hours_ahead(&workers[1]), Some(7));
    workers[0].signal("CONT");
    wait_until("both have read all", || workers.iter().all(|worker| hours_ahead(worker) == Some(99)));
    workers.iter_mut().for_each(|worker| worker.assert_running());
}
