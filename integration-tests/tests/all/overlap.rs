//! The same synthetic traffic through different layouts of routers gives its true volumes.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::LazyLock;

use flowseer_decoding::{Address, Direction, Flow};
use flowseer_operators::settings::{ExporterSettings, Settings};
use flowseer_operators::tally::Counter;
use flowseer_schemas::Hour;
use flowseer_schemas::messages::Direction as Way;

use crate::harness::operators::{Message, Pipeline, replay_with};
use crate::harness::traffic;

static FLOWS: LazyLock<Vec<Flow>> = LazyLock::new(|| traffic::decode(&traffic::exports()));

fn hash(value: impl Hash) -> u32 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value) as u32
}

fn path(flow: &Flow, salt: u8) -> u32 {
    hash((flow.src_addr, flow.dst_addr, flow.src_port, flow.dst_port, salt))
}

fn device(flow: &Flow) -> Option<Address> {
    [flow.src_addr, flow.dst_addr]
        .into_iter()
        .flatten()
        .find(|address| matches!(address.octets(), [0xfd, ..] | [.., 10, _, _, _]))
}

fn at(router: u32, flow: &Flow) -> Flow {
    Flow { exporter: Address::v4(0xc000_0200 + router), ..*flow }
}

fn reports(flows: &[Flow], route: impl Fn(&Flow) -> Vec<Flow>) -> Vec<Flow> {
    let mut reports: Vec<_> = flows.iter().flat_map(route).collect();
    reports.sort();
    reports
}

fn devices_only(settings: &mut Settings) {
    settings.rates.streams.clear();
}

fn run(route: impl Fn(&Flow) -> Vec<Flow>) -> Pipeline {
    replay_with(devices_only, &[Message::Flows(reports(&FLOWS, route))])
}

fn truth() -> BTreeMap<(Hour, std::sync::Arc<str>), u64> {
    let alone = run(|flow| vec![at(1, flow)]);
    assert_eq!(alone.tally.get(Counter::DuplicateBytes), 0);
    assert_eq!(
        alone.outputs.totals().values().sum::<u64>(),
        alone.tally.get(Counter::ReportedBytes) + alone.tally.get(Counter::BytesBetweenDevices)
            - alone.tally.get(Counter::UnmatchedIpv4Bytes)
            - alone.tally.get(Counter::UnmatchedIpv6Bytes)
    );
    alone.outputs.hourly()
}

type Route = fn(&Flow) -> Vec<Flow>;

/// The core holds its records for three minutes more, so some miss the close that the edge's are in time for.
fn edge_and_slow_core(flow: &Flow) -> Vec<Flow> {
    vec![at(1, flow), Flow { received: flow.received + 180_000, exported: None, ..at(2, flow) }]
}

#[test]
fn every_layout_gives_the_true_volumes_and_loads_by_default() {
    let layouts: [(&str, u64, Route); 8] = [
        ("an edge and a core", 1, |flow| vec![at(1, flow), at(2, flow)]),
        ("an edge and a core with a longer time-out", 1, edge_and_slow_core),
        ("three in a row", 2, |flow| vec![at(1, flow), at(2, flow), at(3, flow)]),
        ("a pair that shares the load", 0, |flow| vec![at(1 + path(flow, 0) % 2, flow)]),
        ("one router for each direction", 0, |flow| {
            vec![at(1 + u32::from(flow.src_addr < flow.dst_addr), flow)]
        }),
        ("a pair behind a core", 1, |flow| vec![at(1 + path(flow, 0) % 2, flow), at(9, flow)]),
        ("two edges and two cores", 1, |flow| {
            vec![at(1 + path(flow, 0) % 2, flow), at(8 + path(flow, 1) % 2, flow)]
        }),
        ("forty branches and a centre", 1, |flow| vec![at(1 + hash(device(flow)) % 40, flow), at(99, flow)]),
    ];
    let truth = truth();
    let network_loads = |pipeline: &Pipeline| {
        Way::BOTH.map(|way| {
            Vec::from_iter(
                pipeline.load_outputs.series("network", way).into_iter().filter(|&(_, bytes)| bytes > 0),
            )
        })
    };
    let true_loads = network_loads(&run(|flow| vec![at(1, flow)]));
    for (name, extra_copies, route) in layouts {
        let pipeline = run(route);
        assert_eq!(pipeline.outputs.hourly(), truth, "{name}");
        for (found, truth) in network_loads(&pipeline).iter().zip(&true_loads) {
            // In the first ten minutes, a small branch has had too few flows to show that the centre sees them too.
            assert_eq!(found[2..], truth[2..], "{name}");
            assert!(
                found.iter().zip(truth).all(|(found, truth)| found.1.abs_diff(truth.1) <= truth.1 / 200),
                "{name}"
            );
        }
        assert_eq!(
            pipeline.tally.get(Counter::DuplicateBytes),
            extra_copies * truth.values().sum::<u64>(),
            "{name}"
        );
    }
}

#[test]
fn a_core_that_sees_only_some_of_the_edges_traffic_adds_nothing() {
    let pipeline = run(|flow| {
        [Some(at(1, flow)), path(flow, 0).is_multiple_of(50).then(|| at(2, flow))]
            .into_iter()
            .flatten()
            .collect()
    });
    assert_eq!(pipeline.outputs.hourly(), truth());
}

#[test]
fn a_declared_layout_overrules_the_records() {
    let declared = |layers: [&str; 2], route: Route| {
        let entry = |(router, layer): (u8, &str)| ExporterSettings {
            addresses: vec![format!("192.0.2.{router}/32").parse().unwrap()],
            layer: Some(layer.to_owned()),
            ..Default::default()
        };
        let change = |settings: &mut Settings| {
            devices_only(settings);
            settings.exporters = (1..).zip(layers).map(entry).collect();
        };
        replay_with(change, &[Message::Flows(reports(&FLOWS, route))]).outputs.hourly()
    };
    let truth = truth();
    // A proxy in between changes every port.
    assert_eq!(
        declared(["edge", "core"], |flow| vec![
            at(1, flow),
            Flow { src_port: Some(1), dst_port: Some(1), ..at(2, flow) }
        ]),
        truth
    );
    // Sharing the load packet by packet gives both routers every flow.
    let doubled: BTreeMap<_, _> = truth.into_iter().map(|(key, bytes)| (key, 2 * bytes)).collect();
    assert_eq!(declared(["edge", "edge"], |flow| vec![at(1, flow), at(2, flow)]), doubled);
}

#[test]
fn neither_partitions_nor_batches_nor_restarts_change_what_is_removed() {
    // Unclear layouts, whose verdicts hang on the exact samples.
    let all = reports(&FLOWS, |flow| {
        let second = path(flow, 1).is_multiple_of(8).then(|| edge_and_slow_core(flow)[1]);
        [Some(at(1 + path(flow, 0) % 3, flow)), second].into_iter().flatten().collect()
    });
    let mut settings = Settings::default();
    devices_only(&mut settings);
    let [straight, disturbed] = [usize::MAX, 97].map(|batch| {
        let mut pipeline = Pipeline::new(&settings, 3);
        for partition in if batch == 97 { [2, 0, 1] } else { [0, 1, 2] } {
            let own: Vec<_> = all
                .iter()
                .filter(|flow| u32::from(flow.exporter.octets()[15]) == partition + 1)
                .copied()
                .collect();
            for flows in own.chunks(batch) {
                pipeline.feed(partition, &Message::Flows(flows.to_vec()));
                pipeline.restart();
            }
        }
        pipeline.finish()
    });
    assert_eq!(straight.tally, disturbed.tally);
    straight.outputs.assert_equals(disturbed.outputs);
}

#[test]
fn a_device_behind_many_routers_that_each_report_both_sides_counts_once() {
    let sides = [Direction::Ingress, Direction::Egress];
    let pipeline = run(|flow| {
        sides.map(|side| Flow { direction: Some(side), ..at(1 + path(flow, 0) % 50, flow) }).into()
    });
    assert_eq!(pipeline.outputs.hourly(), truth());
    let found = &pipeline.outputs.thresholds[0].overlaps;
    assert_eq!(BTreeSet::from_iter(found.iter().map(|pair| &pair.with)).len(), 50);
    for pair in found {
        assert_eq!((&pair.point, pair.duplicate_bytes), (&format!("{} egress", pair.with), pair.bytes));
    }
}

#[test]
fn routers_with_unreported_nat_between_them_are_suspected() {
    let translated = |flow: &Flow| Flow { src_port: flow.src_port.map(|port| port ^ 0x555), ..at(2, flow) };
    let is_suspected =
        |pipeline: Pipeline| pipeline.outputs.thresholds[0].overlaps.iter().any(|pair| pair.suspected);
    assert!(is_suspected(run(|flow| vec![at(1, flow), translated(flow)])));
    assert!(!is_suspected(run(|flow| vec![at(1 + path(flow, 0) % 2, flow)])));
}

#[test]
fn routers_that_sample_the_same_traffic_are_averaged() {
    let sampled = |router: u32, flow: &Flow, bytes: u64| Flow {
        bytes: Some(bytes),
        packets: Some(50),
        reverse_bytes: None,
        post_bytes: None,
        sampling_rate: Some(1_000),
        ..at(router, flow)
    };
    // Each router is a little off, and which of them is too high changes from device to device.
    let estimate = |router: u32, flow: &Flow| {
        sampled(router, flow, [49_900, 50_100][(router ^ hash(device(flow))) as usize % 2])
    };
    let total = |pipeline: Pipeline| pipeline.outputs.totals().values().sum::<u64>() as f64;
    let exact = total(run(|flow| vec![sampled(1, flow, 50_000)]));
    let both = total(run(|flow| vec![estimate(1, flow), estimate(2, flow)]));
    assert!(exact > 1e9 && (both / exact - 1.0).abs() < 0.0005, "{both} against {exact}");
}
