//! The promises that hold for any input, tried on seeded synthetic traffic.

use flowseer_evaluation::synthetic::{Export, Generator, Scenario};
use flowseer_operators::settings::Settings;
use flowseer_operators::tally::Counter;
use flowseer_schemas::Second;
use flowseer_schemas::messages::Rate;
use flowseer_schemas::raw::Heartbeat;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::harness::operators::{Message, Pipeline, rate_forecaster};

const PARTITIONS: u32 = 3;
const START: Second = Second(1_704_103_200 + 3_000);

/// Four hours, of which some are left out: long flows then revise closed hours and reach into gaps.
fn traffic(seed: u64) -> Vec<Export> {
    let scenario = Scenario {
        seed,
        start: START,
        devices: 30,
        flows_per_second: 1.0,
        flush_seconds: vec![1, 2, 10],
        ..Scenario::default()
    };
    let kept =
        |second: Second| matches!(second - START, 0..900 | 1_000..1_300 | 4_100..4_500 | 12_000..12_400);
    let seconds = Generator::new(&scenario).unwrap().take(12_400);
    // The templates are sent again each minute, so later stretches can be decoded.
    seconds.filter(|(second, _)| kept(*second)).flat_map(|(_, exports)| exports).collect()
}

#[derive(Clone, Copy, Debug)]
enum Heartbeats {
    None,
    Recorded,
    Live,
}

fn heartbeats() -> impl Strategy<Value = Heartbeats> {
    prop_oneof![Just(Heartbeats::None), Just(Heartbeats::Recorded), Just(Heartbeats::Live)]
}

/// One exporter on each partition.
fn topic(exports: &[Export], heartbeats: Heartbeats) -> Vec<Vec<Message>> {
    let mut partitions = vec![Vec::new(); PARTITIONS as usize];
    let mut last = START - 100;
    for export in exports {
        let second = export.received.second();
        let heartbeat = match heartbeats {
            Heartbeats::Recorded if second > last => Some(Heartbeat::Recorded { at: export.received }),
            Heartbeats::Live if second > last => {
                let from = if second - last > 30 { second } else { last };
                Some(Heartbeat::Live { collector: "c".to_owned(), from: from.start(), to: second.start() })
            }
            _ => None,
        };
        last = second;
        partitions.iter_mut().for_each(|messages| messages.extend(heartbeat.clone().map(Message::Heartbeat)));
        let std::net::IpAddr::V4(exporter) = export.exporter else { unreachable!() };
        partitions[usize::from(exporter.octets()[3]) - 1].push(Message::Datagram(export.clone()));
    }
    partitions
}

/// Reads so many messages of a partition and commits, then perhaps restarts.
type Step = (u32, usize, bool);

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let size = prop_oneof![4 => 1..4_usize, 4 => 1..150_usize, 1 => 1..2_000_usize];
    prop::collection::vec((0..PARTITIONS, size, prop::bool::weighted(0.1)), 50..150)
}

/// With few groups, since every restart loads them all.
fn settings() -> Settings {
    let mut settings = Settings::default();
    settings.loads.max_interfaces = 2;
    settings.loads.steps = 3;
    settings
}

fn run(topic: &[Vec<Message>], steps: &[Step]) -> Pipeline {
    let mut pipeline = Pipeline::new(&settings(), PARTITIONS);
    let mut unread: Vec<_> = topic.iter().map(|messages| messages.iter()).collect();
    let the_rest = (0..PARTITIONS).map(|partition| (partition, usize::MAX, false));
    for (partition, size, restart) in steps.iter().copied().chain(the_rest) {
        unread[partition as usize].by_ref().take(size).for_each(|message| pipeline.feed(partition, message));
        pipeline.commit(partition);
        if restart {
            pipeline.restart();
        }
    }
    pipeline.finish()
}

#[test]
fn rate_forecasts_of_a_busy_stream_are_equal_to_the_bit_in_any_batches() {
    let rate = |second: i64| Rate {
        second: START + second,
        stream: "all".into(),
        flows: 1_000_000 + (second * second * 7_919 % 50_021) as u64,
    };
    let rates: Vec<_> = (0..500).map(rate).collect();
    let [whole, single, odd] = [500, 1, 37].map(|batch| {
        let mut forecaster = rate_forecaster(&Settings::default());
        rates
            .chunks(batch)
            .flat_map(|rates| forecaster.observe(rates.to_vec()).unwrap().forecasts)
            .collect::<Vec<_>>()
    });
    assert!(whole.len() == 351 && whole == single && whole == odd);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn batch_sizes_interleaving_and_restarts_change_nothing(seed: u64, heartbeats in heartbeats(), steps in steps()) {
        let topic = topic(&traffic(seed), heartbeats);
        let straight = run(&topic, &[]);
        let disturbed = run(&topic, &steps);
        straight.outputs.assert_all_kinds_present();
        prop_assert!(straight.outputs.gaps.len() > 2);
        prop_assert_eq!(&straight.tally, &disturbed.tally);
        straight.outputs.assert_equals(disturbed.outputs);
        prop_assert!(!straight.load_outputs.forecasts.is_empty());
        straight.load_outputs.assert_identical(disturbed.load_outputs);
    }

    #[test]
    fn device_workers_that_come_and_go_between_the_rounds_of_a_close_change_nothing(seed: u64, heartbeats in heartbeats(), changes in prop::collection::vec((0..3_usize, 1..=5_usize), 24)) {
        let topic = topic(&traffic(seed), heartbeats);
        let mut pipeline = Pipeline::new(&settings(), PARTITIONS);
        pipeline.rebalance(2);
        for (part, &(rounds, workers)) in changes.iter().enumerate() {
            for (partition, messages) in (0..).zip(&topic) {
                let [start, end] = [part, part + 1].map(|part| messages.len() * part / changes.len());
                messages[start..end].iter().for_each(|message| pipeline.feed(partition, message));
            }
            pipeline.hand_over(0..PARTITIONS);
            (0..=rounds).for_each(|_| _ = pipeline.step());
            pipeline.rebalance(workers);
        }
        let alone = run(&topic, &[]);
        let shared = pipeline.finish();
        prop_assert_eq!(&alone.tally, &shared.tally);
        alone.outputs.assert_equals(shared.outputs);
        alone.load_outputs.assert_identical(shared.load_outputs);
    }

    #[test]
    fn changing_the_future_changes_no_earlier_forecast(seed: u64, other: u64, heartbeats in heartbeats(), cut in prop_oneof![730..890_i64, 4_330..4_490_i64]) {
        let cut = START + cut;
        let original = traffic(seed);
        let is_past = |export: &Export| export.received.second() < cut;
        let past = original.iter().filter(|export| is_past(export)).cloned();
        let changed: Vec<_> = past.chain(traffic(other).into_iter().filter(|export| !is_past(export))).collect();
        let [original, changed] = [original, changed].map(|exports| run(&topic(&exports, heartbeats), &[]).outputs);
        prop_assert_ne!(&original.volumes, &changed.volumes);
        let known = original.closed_by(cut);
        known.assert_all_kinds_present();
        known.assert_equals(changed.closed_by(cut));
    }

    #[test]
    fn every_byte_is_in_a_volume_or_a_counter(seed: u64, only_senders: bool, max_tracked in 5..40_usize, revision_hours in 0..3_u32) {
        let mut settings = Settings::default();
        settings.devices.networks = ["10.0.0.0/28", "198.18.0.0/22"].map(|network| network.parse().unwrap()).into();
        (settings.devices.only_senders, settings.devices.max_tracked, settings.devices.revision_hours) = (only_senders, max_tracked, revision_hours);
        let mut pipeline = Pipeline::new(&settings, 1);
        traffic(seed).into_iter().for_each(|export| pipeline.feed(0, &Message::Datagram(export)));
        let Pipeline { tally, outputs, .. } = pipeline.finish();

        let sum = |counters: &[Counter]| counters.iter().map(|&counter| tally.get(counter)).sum::<u64>();
        let published: u64 = outputs.hourly().values().sum();
        use Counter::*;
        prop_assert!(published > 0 && published == tally.get(VolumeBytes));
        prop_assert_eq!(
            sum(&[Ipv4Bytes, Ipv6Bytes, BytesBetweenDevices]),
            published + sum(&[DuplicateBytes, UnmatchedIpv4Bytes, UnmatchedIpv6Bytes, TooOldBytes, NeverSentBytes, OverDeviceLimitBytes])
        );
    }
}
