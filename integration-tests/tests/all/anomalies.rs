//! Anomalies: planted ones are found, and neither real traffic, flushes nor gaps raise many.

use std::collections::BTreeMap;

use flowseer_schemas::Second;
use flowseer_schemas::messages::{Anomaly, AnomalyKind, Rate};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::harness::{Sandbox, outside_data};

const DAY: i64 = 86_400;
const PLANTED: i64 = 200;

fn events(sandbox: &Sandbox, counts: &BTreeMap<Second, u64>) -> Vec<Anomaly> {
    let rows: String = counts.iter().map(|(second, flows)| format!("{},{flows}\n", second.0)).collect();
    sandbox.write("rates.csv", format!("time,flows\n{rows}"));
    sandbox.run("backtest rates.csv --out out");
    crate::harness::outputs::anomalies(&sandbox.path("out"))
}

/// The root mean square error of the 30-second mean, over the ten minutes before `start`. None if they have a gap.
fn usual_error(counts: &BTreeMap<Second, u64>, start: Second) -> Option<f64> {
    let before: Vec<f64> = counts.range(start - 630..start + 10).map(|(_, &flows)| flows as f64).collect();
    let errors = before
        .get(..630)
        .filter(|_| before.len() == 640)?
        .windows(31)
        .map(|window| window[30] - window[..30].iter().sum::<f64>() / 30.0);
    Some((errors.map(|error| error * error).sum::<f64>() / 600.0).sqrt())
}

/// On the second day. The detector's settings were chosen on the first.
fn planted_and_untouched(name: &str, most_untouched: usize) {
    let (Some(outside), sandbox) = (outside_data(), Sandbox::new()) else { return };
    let file = std::fs::File::open(outside.join(format!("data/rates/{name}.csv.gz"))).unwrap();
    let text = std::io::read_to_string(flate2::read::GzDecoder::new(file)).unwrap();
    let row = |line: &str| {
        line.split_once(',')
            .map(|(time, flows)| (serde_json::from_value(time.into()).unwrap(), flows.parse().unwrap()))
    };
    let all: BTreeMap<Second, u64> = text.lines().skip(1).filter_map(row).collect();
    let day = *all.keys().next().unwrap() + DAY;
    let original: BTreeMap<_, _> =
        all.range(day - 1_000..day + DAY).map(|(&second, &flows)| (second, flows)).collect();

    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut changed = original.clone();
    let mut planted = Vec::<(Second, AnomalyKind)>::new();
    while planted.len() < PLANTED as usize {
        let start = day + rng.random_range(0..DAY - 20);
        let kind = [AnomalyKind::Surge, AnomalyKind::Drop][planted.len() % 2];
        let Some(error) = usual_error(&original, start)
            .filter(|_| planted.iter().all(|(other, _)| (start - *other).abs() > 60))
        else {
            continue;
        };
        let shift = (6.0 * error).round() as i64 * if kind == AnomalyKind::Surge { 1 } else { -1 };
        changed
            .range_mut(start..start + 10)
            .for_each(|(_, flows)| *flows = flows.saturating_add_signed(shift));
        planted.push((start, kind));
    }
    let untouched = events(&sandbox, &original);
    let found = events(&sandbox, &changed);
    let untouched = untouched.iter().filter(|event| event.start >= day).count();
    // An event is published three seconds after its start.
    let in_time = planted.iter().filter(|&&(start, kind)| {
        found.iter().any(|event| event.kind == kind && (-2..=0).contains(&(event.start - start)))
    });
    let in_time = in_time.count();
    let others = found
        .iter()
        .filter(|event| planted.iter().all(|&(start, _)| !(-2..10).contains(&(event.start - start))))
        .count();
    println!(
        "{name}: {in_time} of {PLANTED} found within 3 s, with {others} other events; {untouched} on the untouched day"
    );
    assert!(in_time >= 190 && untouched <= most_untouched && others <= most_untouched + 5);
}

#[test]
fn in_the_world_cups_requests() {
    planted_and_untouched("worldcup", 5);
}

#[test]
fn in_a_stream_of_tweets() {
    planted_and_untouched("twitter", 25);
}

#[test]
fn regular_flushes_and_gaps_are_no_events_and_a_surge_among_them_is_one() {
    let sandbox = Sandbox::new();
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for (period, length) in [(5, 1), (30, 1), (60, 1), (60, 4), (45, 2), (120, 1)] {
        let rate = |second: i64| {
            let flush = if second % period < length { 40 * period / length } else { 0 };
            let flows = rng.random_range(90..110)
                + flush
                + rng.random_range(0..=flush / 10)
                + if (3_010..3_020).contains(&second) { 900 } else { 0 };
            Rate { second: Second(1_704_067_200 + second), stream: "all".into(), flows: flows as u64 }
        };
        let counts = (0..4_000)
            .filter(|second| !(1_500..1_620).contains(second))
            .map(rate)
            .map(|rate| (rate.second, rate.flows))
            .collect();
        let found: Vec<_> = events(&sandbox, &counts)
            .iter()
            .map(|event| (event.start.0 - 1_704_067_200, event.kind))
            .collect();
        assert!(
            matches!(found[..], [(3_010..=3_012, AnomalyKind::Surge)]),
            "{length} s in {period}: {found:?}"
        );
    }
}
