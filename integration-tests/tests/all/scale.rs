//! Bounds on memory and state, and the time of a takeover. `./just acceptance` runs the long ones.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use flowseer_decoding::{Address, Flow};
use flowseer_evaluation::synthetic::Export;
use flowseer_evaluation::synthetic::wire::{Encoder, Protocol};
use flowseer_operators::settings::Settings;
use flowseer_operators::tally::Counter;
use flowseer_schemas::messages::Threshold;
use flowseer_schemas::raw::Heartbeat;
use flowseer_schemas::topics::Topic;
use flowseer_schemas::{Hour, Millis, Second};
use rdkafka::{Message as _, Offset};

use crate::harness::kafka::Kafka;
use crate::harness::operators::{Message, Pipeline};
use crate::harness::{Sandbox, wait_until};
use crate::live::start_run;
use crate::recovery::NOON;

const PEER: Address = Address::from_bits(0x2001_0db8_0000_0000_0000_0000_0000_0001);

fn address(number: u64) -> Address {
    Address::from((0xfd00 << 112 | u128::from(number)).to_be_bytes())
}

fn flow(src: Address, dst: Address, time: Second, bytes: u64) -> Flow {
    let time = time.start();
    Flow {
        received: time,
        start: Some(time),
        end: Some(time),
        src_addr: Some(src),
        dst_addr: Some(dst),
        bytes: Some(bytes),
        ..Flow::default()
    }
}

#[test]
fn a_scan_takes_bounded_room_and_keeps_no_real_device_out() {
    let mut settings = Settings::default();
    (settings.devices.max_tracked, settings.rates.streams) = (100, Default::default());
    let mut pipeline = Pipeline::new(&settings, 1);
    let scan = |numbers: Range<u64>, time| {
        Message::Flows(numbers.map(|number| flow(PEER, address(number), time, 40)).collect())
    };
    let known = address(1);
    let newcomer = address(2);
    let later = NOON + Hour::SECONDS + 600;
    pipeline.feed(0, &Message::Flows(vec![flow(known, PEER, NOON, 7)]));
    pipeline.feed(0, &scan(1_000..2_000, NOON));
    pipeline.feed(0, &scan(10_000..10_001, later));
    pipeline.commit(0);
    let sizes = [20_000..530_000, 530_000..600_000].map(|numbers| {
        pipeline.feed(0, &scan(numbers, later));
        pipeline.commit(0);
        pipeline.state_bytes()
    });
    assert!(sizes[1] < sizes[0] + sizes[0] / 100, "{sizes:?}");
    pipeline.feed(0, &Message::Flows(vec![flow(PEER, known, later, 5), flow(newcomer, PEER, later, 9)]));

    let mut pipeline = pipeline.finish();
    let totals = pipeline.outputs.totals();
    assert_eq!((totals["fd00::1"], totals["fd00::2"], totals.len()), (12, 9, 51));
    assert_eq!(pipeline.tally.get(Counter::OverDeviceLimitBytes), 40 * (581_001 - 49));
    pipeline.commit(0);
    assert!(
        pipeline.state_bytes() < 200_000,
        "what was not admitted leaves no state, but in the loads' samples"
    );
}

/// Synthetic traffic of one exporter on each of four partitions.
struct Network<'a> {
    kafka: &'a Kafka,
    encoders: [Encoder; 4],
}

impl<'a> Network<'a> {
    fn new(kafka: &'a Kafka) -> Self {
        Self { kafka, encoders: [(); 4].map(|()| Encoder::new(Protocol::Ipfix, Millis(0))) }
    }

    /// The devices each send some bytes at the start of `listened`.
    fn write(&mut self, listened: Range<Second>, devices: impl Iterator<Item = u64>) {
        let time = listened.start;
        let mut flows = [const { Vec::new() }; 4];
        for device in devices {
            let bytes = 1 + (device ^ time.0 as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) % 10_000_000;
            flows[device as usize % 4].push(if bytes.is_multiple_of(3) {
                flow(address(device), PEER, time, bytes)
            } else {
                flow(PEER, address(device), time, bytes)
            });
        }
        for ((encoder, flows), number) in self.encoders.iter_mut().zip(flows).zip(0..) {
            for payload in encoder.encode(time, &flows) {
                let export =
                    Export { exporter: [192, 0, 2, number + 1].into(), received: time.start(), payload };
                self.kafka.send(
                    number.into(),
                    &export.exporter.to_string(),
                    &export.payload,
                    &[("received", &export.received.0.to_string())],
                );
            }
        }
        self.kafka.heartbeat(
            &Heartbeat::Live { collector: "c".to_owned(), from: time.start(), to: listened.end.start() },
            4,
        );
    }
}

/// What is left of the state topics once they are compacted, in kilobytes.
fn live_state(kafka: &Kafka) -> usize {
    let mut sizes = HashMap::new();
    for topic in [Topic::AggregateState, Topic::DeviceState, Topic::RateState] {
        kafka.scan(topic, Offset::Beginning, |message| {
            let key = message.key().unwrap();
            sizes.insert((topic, key.to_vec()), message.payload().map_or(0, |value| key.len() + value.len()));
        });
    }
    sizes.values().sum::<usize>() / 1_000
}

#[test]
#[ignore = "long"]
fn memory_and_state_stay_flat_for_sixty_days_while_devices_come_and_go() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    // Otherwise the allocator keeps up to 110 MB of a backlog's freed memory, which would hide a leak.
    sandbox.environment("MIMALLOC_PURGE_DELAY", "0");
    let mut run = start_run(sandbox.set("rates.streams.all", "incoming"));
    let mut network = Network::new(&kafka);
    let mut measured = Vec::new();
    for days in [0..14, 14..21, 21..28, 28..35, 35..42, 42..49, 49..56, 56..60] {
        // Ten new devices an hour, each of which stays for three days. A sixth of each hour is listened to.
        for hour in 24 * days.start..24 * days.end {
            for minute in 0..10 {
                let start = NOON + hour * Hour::SECONDS + 60 * minute;
                network.write(
                    start..start + 60,
                    (10 * hour as u64..10 * hour as u64 + 720)
                        .filter(|device| (device / 4 + minute as u64).is_multiple_of(5)),
                );
            }
        }
        kafka.flush();
        kafka.wait_for(&mut run, NOON + (24 * days.end - 1) * Hour::SECONDS + 600);
        measured.push((run.memory("VmRSS"), live_state(&kafka) as u64));
        println!("after {} days: {:?} MB of memory and kB of state", days.end, measured.last().unwrap());
    }
    let (memory, state) = measured[0];
    assert!(
        measured.iter().all(|later| later.0 <= memory * 5 / 4 && later.1 <= state * 21 / 20),
        "{measured:?}"
    );
}

/// A measurement: it prints the times, and asserts only that nothing is lost or repeated.
#[test]
#[ignore = "long"]
fn a_takeover_at_a_hundred_thousand_devices() {
    const WEEK: i64 = 168;
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    // The week is filled with short forecasts, which only spares the broker's disk.
    let mut active = start_run(sandbox.set("devices.steps", "1"));
    let mut network = Network::new(&kafka);
    let mut write_hour = |hour: i64| {
        let start = NOON + hour * Hour::SECONDS;
        network.write(
            start..start + 200,
            (0..100_000).filter(|device| (device / 4 + hour as u64).is_multiple_of(2)),
        );
        kafka.flush();
        start + 200
    };
    let filled = (0..=WEEK).map(&mut write_hour).last().unwrap();
    kafka.wait_for(&mut active, filled);
    println!(
        "a backlog of a week took at most {} MB, and left {} kB of state",
        active.memory("VmHWM"),
        live_state(&kafka)
    );
    active.stop();

    // Partitions go to the member whose name comes first, so the older worker keeps both roles.
    let mut active = start_run(sandbox.set("devices.steps", "6").set("kafka.client.client_id", "worker-0"));
    for (signal, hour) in ["TERM", "KILL", "TERM", "KILL"].into_iter().zip(WEEK + 1..) {
        let terms = active.log().matches("devices: working on").count();
        let mut standby = sandbox.set("kafka.client.client_id", &format!("worker-{hour}")).start("run");
        ["devices: standing by", "rates: standing by"].iter().for_each(|phrase| standby.wait_for(phrase, 1));
        active.wait_for("devices: working on", terms + 1);
        let forecasts =
            [Topic::RateForecasts, Topic::DeviceForecasts].map(|topic| kafka.reader(&[topic], Offset::End));
        let hours = kafka.last_hour();
        forecasts.iter().for_each(|reader| assert!(reader.poll(Duration::from_secs(5)).unwrap().is_err()));
        active.signal(signal);
        let signalled = Instant::now();
        let written = write_hour(hour);
        let resumed = forecasts.map(|reader| {
            wait_until("forecasts resume", || matches!(reader.poll(Duration::from_millis(20)), Some(Ok(_))));
            signalled.elapsed()
        });
        println!("SIG{signal}: rate and device forecasts resumed after {resumed:.1?}");
        kafka.wait_for(&mut standby, written);
        assert_eq!(kafka.last_hour(), hours.map(|hour| hour + 1));
        active = standby;
    }
    let hours: Vec<_> = kafka
        .values::<Threshold>(Topic::Thresholds)
        .iter()
        .map(|threshold| threshold.hour - NOON.hour())
        .collect();
    assert_eq!(hours, Vec::from_iter(0..WEEK + 4));
}
