//! The device role on several workers, and what its state costs.

use std::ops::Range;

use flowseer_decoding::{Address, Flow};
use flowseer_operators::settings::Settings;
use flowseer_schemas::messages::DeviceForecast;
use flowseer_schemas::topics::Topic;
use flowseer_schemas::{Hour, SHARDS, Second};

use crate::deployment::{device_takeovers, edited};
use crate::harness::kafka::Kafka;
use crate::harness::operators::{Message, Pipeline, replay};
use crate::harness::{Process, Sandbox, wait_until};
use crate::live::start_run;
use crate::recovery::{NOON, write_minutes};
use crate::upgrade::input::{self, MINUTES, PARTITIONS, Source};

const PEER: Address = Address::from_bits(0x2001_0db8 << 96);

fn flow(src: Address, dst: Address, seconds: Range<Second>, bytes: u64) -> Flow {
    Flow {
        received: seconds.end.start(),
        start: Some(seconds.start.start()),
        end: Some(seconds.end.start()),
        src_addr: Some(src),
        dst_addr: Some(dst),
        bytes: Some(bytes),
        ..Flow::default()
    }
}

fn device(number: u32) -> Address {
    Address::v4(0x0a00_0000 + number)
}

fn wait_until_shared(workers: &[Process]) {
    wait_until("each worker has its share of the shards", || {
        let shares = workers.iter().map(|worker| worker.metric("owned_partitions{role=\"devices\""));
        let shares = Vec::from_iter(shares.flatten().map(|share| share as usize));
        shares.iter().sum::<usize>() == SHARDS
            && shares.iter().filter(|&&share| share >= SHARDS / workers.len()).count() == workers.len()
    });
}

fn start_device_worker(sandbox: &Sandbox) -> Process {
    let mut worker = sandbox.start("run --role devices");
    worker.wait_for("metrics are at", 1);
    worker
}

#[test]
fn workers_that_come_and_go_publish_what_one_would() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    sandbox.set("kafka.partitions", &PARTITIONS.to_string()).set("metrics.listen", "127.0.0.1:0");
    let mut others = sandbox.start("run --role aggregate,rates");
    others.wait_for("aggregate: working on", 1);
    let mut workers = Vec::new();
    for (count, minutes) in [(2, 0..65), (4, 65..110), (3, 110..130), (1, 130..150), (4, 150..MINUTES)] {
        workers.drain(count.min(workers.len())..).for_each(|worker: Process| drop(worker.stop()));
        workers.resize_with(count, || start_device_worker(&sandbox));
        // The input does not wait for every rebalance.
        if count != 3 {
            wait_until_shared(&workers);
        }
        input::write(&kafka, Source::Collect, minutes);
    }
    let end = NOON + 60 * MINUTES;
    kafka.wait_for(&mut others, end);
    kafka.wait_for_all_shards(end);

    let mut alone = Sandbox::new();
    let reference = Kafka::at(&kafka.brokers, &mut alone);
    reference.wait_for(&mut start_run(alone.set("kafka.flows_topic", &kafka.input)), end);
    let expected = reference.outputs();
    expected.assert_all_kinds_present();
    let last = expected.device_forecasts.iter().filter(|forecast| forecast.origin == end.hour()).count();
    let tracked =
        Vec::from_iter(workers.iter().map(|worker| worker.metric("tracked_devices").unwrap() as usize));
    assert!(tracked.iter().sum::<usize>() == last && !tracked.contains(&last), "{tracked:?} of {last}");
    kafka.outputs().assert_equals(expected);
    assert_eq!(kafka.counters(), reference.counters());
}

#[test]
fn a_deployed_model_takes_over_at_the_same_close_on_every_worker() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    let mut workers =
        vec![start_run(sandbox.set("metrics.listen", "127.0.0.1:0")), start_device_worker(&sandbox)];
    let advance = |workers: &mut [Process], minutes: Range<i64>| {
        wait_until_shared(workers);
        write_minutes(&kafka, minutes.clone(), 4);
        kafka.wait_for(&mut workers[0], NOON + 60 * minutes.end);
        kafka.wait_for_all_shards(NOON + 60 * minutes.end);
    };
    advance(&mut workers, 0..63);
    sandbox.write("devices.onnx", edited("devices.onnx", &[("ganet-c-", "trained-")]));
    sandbox.run("deploy .");
    advance(&mut workers, 63..123);
    workers.extend([(); 2].map(|()| start_device_worker(&sandbox)));
    advance(&mut workers, 123..183);
    assert!(workers.iter().all(|worker| worker.metric("model_info{model=\"trained-") == Some(1.0)));
    sandbox.run("deploy --reset");
    advance(&mut workers, 183..243);
    assert_eq!(device_takeovers(&kafka), ["ganet-c 60", "trained 120", "ganet-c 240"]);
    assert_eq!(kafka.values::<DeviceForecast>(Topic::DeviceForecasts).len(), 4 * 8);
}

#[test]
fn volumes_and_their_revisions_tell_what_was_sent_from_what_was_received() {
    let later = NOON + Hour::SECONDS;
    let flows = [
        flow(device(1), PEER, NOON..NOON + 1, 100),
        flow(PEER, device(1), NOON..NOON + 1, 20),
        flow(device(2), device(1), NOON..NOON + 1, 3),
        flow(PEER, device(2), later - 600..later + 600, 8_000),
    ];
    let mut volumes = replay(&flows.map(|flow| Message::Flows(vec![flow]))).outputs.volumes;
    volumes.retain(|volume| volume.hour == NOON.hour());
    volumes.sort_by_key(|volume| (volume.as_of, volume.device.clone()));
    let found = volumes
        .iter()
        .map(|volume| (&*volume.device, volume.bytes, volume.bytes_sent.zip(volume.bytes_received).unwrap()));
    assert_eq!(
        Vec::from_iter(found),
        [("10.0.0.1", 123, (100, 23)), ("10.0.0.2", 3, (3, 0)), ("10.0.0.2", 4_003, (3, 4_000))]
    );
}

#[test]
fn a_record_that_revises_a_day_costs_state_for_itself_alone() {
    let mut settings = Settings::default();
    settings.rates.streams.clear();
    let [plain, revised] = [false, true].map(|has_long_record| {
        let mut pipeline = Pipeline::new(&settings, 1);
        let mut before = 0;
        for hour in 0..27 {
            let time = NOON + hour * Hour::SECONDS + 600;
            let mut flows = Vec::from_iter(
                (0..4_000)
                    .map(|number| flow(device(number), PEER, time..time + 1, 1_000 + u64::from(number))),
            );
            flows.extend(
                (has_long_record && hour == 25)
                    .then(|| flow(device(1), PEER, time - 24 * Hour::SECONDS..time + 1, 1 << 30)),
            );
            pipeline.feed(0, &Message::Flows(flows));
            before = if hour <= 25 { pipeline.device_state_written } else { before };
            pipeline.commit(0);
        }
        let revisions =
            pipeline.outputs.volumes.iter().filter(|volume| volume.as_of > volume.hour + 1).count();
        assert_eq!(revisions, if has_long_record { 24 } else { 0 });
        pipeline.device_state_written - before
    });
    assert!(revised < plain + plain / 10, "{revised} bytes against {plain}");
}
