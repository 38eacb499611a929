//! Overruns: devices that move far more in the open hour than was forecast.

use flowseer_decoding::Flow;
use flowseer_operators::settings::Settings;
use flowseer_schemas::messages::Overrun;

use crate::harness::flows::{START, address, flow};
use crate::harness::operators::Pipeline;

const HOUR: i64 = 3_600;
const HOURS: i64 = 4;

/// Twenty devices, of which the nth moves n MB in every ten minutes. The last is far heavier than the threshold.
fn usual() -> Vec<Flow> {
    let of_device = |number: u64| {
        let bytes = if number == 20 { 1_000 } else { number } * 1_000_000;
        (0..HOURS * HOUR)
            .step_by(600)
            .map(move |start| flow(&format!("10.0.0.{number}"), "203.0.113.1", start..start + 30, bytes))
    };
    (1..=20).flat_map(of_device).collect()
}

/// A gigabyte a minute, as a router with an active time-out of one minute reports it.
fn transfer(device: &str, start: i64, minutes: i64) -> impl Iterator<Item = Flow> {
    (0..minutes).map(move |minute| Flow {
        src_port: Some(50_000),
        ..flow(device, "203.0.113.2", start + 60 * minute..start + 60 * (minute + 1), 1_000_000_000)
    })
}

fn overruns(flows: &[Flow]) -> Vec<Overrun> {
    let mut settings = Settings::default();
    settings.rates.streams.clear();
    let mut pipeline = Pipeline::new(&settings, 1);
    pipeline.listen(0..3 * HOUR + 1_000, flows);
    pipeline.restart();
    pipeline.listen(3 * HOUR + 1_000..HOURS * HOUR + 180, flows);
    pipeline.load_outputs.overruns
}

#[test]
fn a_surprise_is_told_once_within_ten_minutes_wherever_in_the_hour_it_starts() {
    assert_eq!(overruns(&usual()), [], "a heavy device that was forecast so is no overrun");
    let starts = [0, 59, 290, 1_100, 3_000];
    let mut flows = usual();
    for (number, start) in (1..).zip(starts) {
        flows.extend(transfer(&format!("10.0.0.{number}"), 3 * HOUR + start, 9).collect::<Vec<_>>());
    }
    flows.extend(transfer("10.9.9.9", 3 * HOUR + 700, 1));
    let found = overruns(&flows);
    assert_eq!(found.len(), 6, "{found:?}");
    let of = |device: &str| found.iter().find(|overrun| &*overrun.device == device).unwrap();
    for (number, start) in (1..).zip(starts) {
        let overrun = of(&format!("10.0.0.{number}"));
        let published = overrun.as_of.first_second() + 120;
        assert!((60..=600).contains(&(published - (START + 3 * HOUR + start))), "{overrun:?}");
        assert!(
            overrun.bytes > overrun.threshold
                && overrun.bytes_p90.is_some_and(|p90| overrun.bytes > 10 * p90),
            "{overrun:?}"
        );
    }
    assert_eq!((of("10.9.9.9").bytes, of("10.9.9.9").bytes_p90), (1_000_000_000, None));
}

#[test]
fn routers_in_series_count_once_and_routers_that_share_the_load_add_up() {
    let at = |router: u8, flow: Flow| Flow { exporter: address(&format!("192.0.2.{router}")), ..flow };
    let surprise = || transfer("10.9.9.9", 3 * HOUR, 2);
    let in_series =
        Vec::from_iter(usual().into_iter().chain(surprise()).flat_map(|flow| [at(1, flow), at(2, flow)]));
    let halves = |flow: Flow| {
        [1, 2].map(|router| Flow {
            bytes: flow.bytes.map(|bytes| bytes / 2),
            dst_port: Some(router.into()),
            ..at(router, flow)
        })
    };
    let shared = Vec::from_iter(usual().into_iter().chain(surprise()).flat_map(halves));
    for flows in [in_series, shared] {
        assert_eq!(Vec::from_iter(overruns(&flows).iter().map(|overrun| overrun.bytes)), [2_000_000_000]);
    }
}
