//! Anomalies name what caused them.

use flowseer_decoding::{Address, Flow};
use flowseer_evaluation::synthetic::{Generator, Scenario};
use flowseer_operators::settings::Settings;
use flowseer_schemas::Second;
use flowseer_schemas::messages::{AnomalyKind, CauseField};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::harness::flows::{START, address, flow};
use crate::harness::operators::{Message, Pipeline};
use crate::harness::traffic::decode;

const PLANTED: i64 = 50;
const FIRST: i64 = 400;
/// What comes back within five minutes is taken for an exporter's flush.
const APART: i64 = 340;

struct Attack {
    start: Second,
    stream: &'static str,
    /// What a person would want to be told first. For a telnet scan, its port will do too.
    culprit: (CauseField, Address),
    flows: Vec<Flow>,
}

/// It adds one to five times the usual flows of its direction, for 8 to 40 seconds.
fn attack(number: i64, usual_rate: f64, rng: &mut impl Rng) -> Attack {
    let start = FIRST + number * APART + rng.random_range(0..20);
    let inside = Address::v4(0x0a00_0001 + rng.random_range(0..200));
    let outside = Address::v4(0xcb00_7100 + rng.random_range(1..255));
    let (stream, culprit) = match number % 4 {
        // A flood from forged addresses, and one from reflectors.
        0 | 1 => ("all", (CauseField::DstAddr, inside)),
        // A scan from outside, and a telnet scan from inside.
        2 => ("all", (CauseField::SrcAddr, outside)),
        _ => ("outgoing", (CauseField::SrcAddr, inside)),
    };
    let per_second = (usual_rate * rng.random_range(1.0..5.0)) as usize;
    let seconds =
        (start..start + rng.random_range(8..40)).flat_map(|second| std::iter::repeat_n(second, per_second));
    let one = |second| {
        let anyone = Address::v4(0xc612_0000 + rng.random_range(0..1 << 17));
        let any_port = rng.random_range(1_024..65_000);
        let (src, src_port, dst, dst_port, protocol) = match number % 4 {
            0 => (anyone, any_port, inside, 443, 6),
            1 => (anyone, 53, inside, any_port, 17),
            2 => (outside, any_port, Address::v4(0x0a00_0000 + rng.random_range(0..65_536)), 22, 6),
            _ => (inside, any_port, anyone, 23, 6),
        };
        let ends = Flow {
            src_addr: Some(src),
            dst_addr: Some(dst),
            src_port: Some(src_port),
            dst_port: Some(dst_port),
            ..flow("::", "::", second..second, 60)
        };
        Flow { protocol: Some(protocol), exporter: address("192.0.2.2"), ..ends }
    };
    Attack { start: START + start, stream, culprit, flows: seconds.map(one).collect() }
}

#[test]
fn the_first_cause_of_a_planted_flood_or_scan_is_the_planted_one() {
    let seed = std::env::var("CAUSES_SEED").map_or(1, |seed| seed.parse().unwrap());
    let scenario = Scenario {
        seed,
        start: START,
        flows_per_second: 60.0,
        flush_seconds: vec![1, 1],
        ..Scenario::default()
    };
    let seconds = FIRST + PLANTED * APART;
    let exports = Vec::from_iter(
        Generator::new(&scenario).unwrap().take(seconds as usize).flat_map(|(_, exports)| exports),
    );
    let mut flows = decode(&exports);
    let usual_rate = flows.len() as f64 / seconds as f64 / 2.0;
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let attacks = Vec::from_iter((0..PLANTED).map(|number| attack(number, usual_rate.max(20.0), &mut rng)));
    flows.extend(attacks.iter().flat_map(|attack| &attack.flows));
    flows.sort_by_key(|flow| flow.received);
    let mut settings = Settings::default();
    settings.rates.streams.remove("web");
    let mut pipeline = Pipeline::new(&settings, 1);
    pipeline.feed(0, &Message::Flows(flows));
    let events = pipeline.finish().outputs.anomalies;

    for has_ended in [false, true] {
        let is_named = |attack: &&Attack| {
            let mut own = events.iter().filter(|event| {
                (&*event.stream, event.kind, event.end.is_some())
                    == (attack.stream, AnomalyKind::Surge, has_ended)
                    && (event.start - attack.start).abs() <= 3
            });
            let first = own.next().and_then(|event| event.causes.first());
            first.is_some_and(|cause| {
                let is_scanned_port = attack.stream == "outgoing"
                    && (cause.field, &*cause.value) == (CauseField::DstPort, "23");
                is_scanned_port
                    || (cause.field, &cause.value) == (attack.culprit.0, &attack.culprit.1.to_string())
            })
        };
        let named = attacks.iter().filter(is_named).count();
        println!(
            "{named} of {PLANTED} found and named, {}",
            if has_ended { "at their end" } else { "after three seconds" }
        );
        assert!(named >= 45);
    }
}
