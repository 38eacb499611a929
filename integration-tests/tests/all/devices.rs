//! What is a device, what it is called, and when it is unknown.

use std::net::Ipv4Addr;

use flowseer_decoding::datagram::build::Header;
use flowseer_decoding::{Address, Flow};
use flowseer_evaluation::synthetic::Export;
use flowseer_operators::settings::Settings;
use flowseer_schemas::messages::Direction;
use flowseer_schemas::raw::Heartbeat;
use flowseer_schemas::{Hour, Second};

use crate::harness::Sandbox;
use crate::harness::operators::{Message, Pipeline, replay_with};
use crate::recovery::NOON;

const PEER: u32 = 0xcb00_7109;

fn flow(src: u32, dst: u32, time: Second, bytes: u64, rate: u32) -> Flow {
    let [src_addr, dst_addr] = [src, dst].map(|bits| Some(Address::v4(bits)));
    Flow {
        received: time.start(),
        src_addr,
        dst_addr,
        bytes: Some(bytes),
        sampling_rate: Some(rate),
        ..Flow::default()
    }
}

fn without_rates(settings: &mut Settings) {
    settings.rates.streams.clear();
}

#[test]
fn a_scan_changes_no_threshold_and_no_forecast_and_is_still_published() {
    for rate in [1, 1_000] {
        let [calm, scanned] = [0, 3_000].map(|targets| {
            let hour = |hour: i64| {
                let time = NOON + hour * Hour::SECONDS;
                // This exporter sees only what devices receive. The last one gets nothing but small replies.
                let downloads = (1..=50).map(move |device| {
                    flow(PEER, 0x0a00_0000 + device, time, 10_000 * u64::from(device), rate)
                });
                let replies = (0..200).map(move |_| flow(PEER, 0x0a00_00ff, time, 52, rate));
                let probes = (0..targets).flat_map(move |target| {
                    [40, 60].map(|bytes| flow(PEER, 0x0a04_0000 + target, time, bytes, rate))
                });
                Message::Flows(downloads.chain(replies).chain(probes.filter(|_| hour < 2)).collect())
            };
            replay_with(without_rates, &[0, 1, 2].map(hour)).outputs
        });
        assert_eq!((&scanned.thresholds, calm.device_forecasts.len()), (&calm.thresholds, 3 * 51));
        assert_eq!(scanned.device_forecasts, calm.device_forecasts);
        assert_eq!(scanned.totals()["10.4.0.9"], 200 * u64::from(rate));
    }
}

/// Two collectors with one exporter each, and a third exporter that sees all of device 3 too.
fn two_collectors(is_dead: impl Fn(i64) -> bool, restarts: bool) -> Pipeline {
    let mut settings = Settings::default();
    without_rates(&mut settings);
    let mut pipeline = Pipeline::new(&settings, 1);
    for second in (0..30 * Hour::SECONDS).step_by(20) {
        let now = NOON + second;
        for (collector, reports) in [("a", &[(1, 1), (3, 3)][..]), ("b", &[(2, 2), (2, 3)])] {
            if collector == "b" && is_dead(second) {
                continue;
            }
            for &(exporter, device) in reports.iter().filter(|_| second % 60 == 0) {
                let fields = [(8, 0x0a00_0000 + device, 4), (12, PEER.into(), 4), (1, 50_000, 4)];
                let payload = Header { exported: now, sequence: second as u32, ..Header::default() }
                    .ipfix_record(&fields);
                pipeline.feed(
                    0,
                    &Message::Datagram(Export {
                        exporter: Ipv4Addr::new(192, 0, 2, exporter).into(),
                        received: now.start(),
                        payload,
                    }),
                );
            }
            pipeline.feed(
                0,
                &Message::Heartbeat(Heartbeat::Live {
                    collector: collector.to_owned(),
                    from: now.start(),
                    to: (now + 20).start(),
                }),
            );
        }
        if restarts && second % 9_000 == 0 {
            pipeline.restart();
        }
    }
    pipeline.finish()
}

#[test]
fn a_dead_collectors_devices_are_unknown_and_not_silent() {
    let dead = 22 * Hour::SECONDS + 1_800..28 * Hour::SECONDS + 900;
    let Pipeline { outputs, load_outputs, .. } = two_collectors(|second| dead.contains(&second), false);
    let partial = outputs
        .volumes
        .iter()
        .filter(|volume| volume.partial)
        .map(|volume| (volume.hour - NOON.hour(), &*volume.device));
    assert_eq!(Vec::from_iter(partial), [(22, "10.0.0.2"), (28, "10.0.0.2")]);
    assert!(outputs.gaps.iter().all(|gap| gap.exporters == ["192.0.2.2"]));
    assert_eq!(outputs.gaps.iter().map(|gap| gap.end - gap.start).sum::<i64>(), dead.end - dead.start);
    let at_the_end = outputs.device_forecasts.iter().filter(|forecast| forecast.origin == NOON.hour() + 28);
    let chances = Vec::from_iter(at_the_end.map(|forecast| forecast.steps[0].p_active));
    assert!(chances.len() == 3 && chances.iter().all(|&chance| chance > 0.8), "{chances:?}");
    let unknown = load_outputs
        .loads
        .iter()
        .filter(|load| load.observed == 0.0 && load.direction == Some(Direction::Out));
    let unknown = Vec::from_iter(unknown.map(|load| load.time.first_second() - NOON));
    assert_eq!(unknown, Vec::from_iter(dead.clone().step_by(300)), "so is the network's load");
    let restarted = two_collectors(|second| dead.contains(&second), true);
    outputs.assert_equals(restarted.outputs);
    load_outputs.assert_identical(restarted.load_outputs);
}

const FLOWS: &str = "time,exporter,src_addr,dst_addr,bytes
2024-01-01T12:00:00Z,192.0.2.1,10.0.0.7,8.8.8.8,1
2024-01-01T12:00:00Z,192.0.2.2,10.0.0.7,8.8.8.8,20
2024-01-01T12:00:00Z,192.0.2.3,10.0.0.7,8.8.8.8,300
2024-01-01T12:00:00Z,192.0.2.1,10.1.0.1,8.8.4.4,4000
2024-01-01T12:00:00Z,192.0.2.1,10.1.9.1,8.8.4.4,50000
2024-01-01T12:00:00Z,192.0.2.3,fd00::1,2001:db8::1,600000
2024-01-01T12:00:00Z,192.0.2.2,10.1.0.1,8.8.4.4,7000000
2024-01-01T12:00:00Z,192.0.2.3,198.51.100.7,8.8.4.4,80000000
";

fn totals(sandbox: &Sandbox, file: &str) -> String {
    let totals = sandbox.backtest(&format!("{file} --only devices")).totals();
    Vec::from_iter(totals.iter().map(|(device, bytes)| format!("{device}={bytes}"))).join(" ")
}

#[test]
fn sites_have_their_own_addresses_and_names_join_addresses_however_the_file_was_saved() {
    let mut sandbox = Sandbox::new();
    sandbox.write("flows.csv", FLOWS);
    let site =
        |exporter, site| format!("[[exporters]]\naddresses = ['192.0.2.{exporter}']\nsite = '{site}'\n");
    sandbox.write("flowseer.toml", site(1, "north") + &site(2, "south"));
    sandbox.environment("FLOWSEER_CONFIG", "flowseer.toml").set("devices.names", "names.csv");
    for saved in [
        "prefix,name,site\n10.1.0.0/16,lab,\nfd00::/64,lab,\n10.1.9.0/24,printers,\n10.1.0.1,nas,south\n198.51.100.7,web,\n",
        "\u{feff}Our devices\r\n\r\nSite;Name;Prefix\r\n;lab;10.1.2.3/16\r\n;;\r\n;lab;FD00:0::/64\r\n; printers ;10.1.9.0/24\r\nSouth;\"nas\";10.1.0.1\r\n;web;198.51.100.7/32",
    ] {
        sandbox.write("names.csv", saved);
        assert_eq!(
            totals(&sandbox, "flows.csv"),
            "10.0.0.7=300 10.0.0.7@north=1 10.0.0.7@south=20 lab=604000 nas=7000000 printers=50000 web=80000000"
        );
    }
    for (saved, cause) in [
        ("prefix,name\n10.1.0.0/16,a\n10.1.0.0/16,b\n", "line 3: 10.1.0.0/16 is named both"),
        ("prefix,name\n10.1.0.0/33,a\n", "neither an address nor a prefix"),
        ("prefix,name,site\n10.1.0.0/16,a,east\n", "\"east\""),
        ("10.1.0.0/16,a\n", "`prefix,name`"),
    ] {
        sandbox.write("names.csv", saved);
        sandbox.refuses("backtest flows.csv --out out", &["`devices.names`", cause]);
    }
}

#[test]
fn networks_prefixes_and_names_apply_to_the_addresses_in_a_table() {
    let mut sandbox = Sandbox::new();
    let rows =
        [("10.0.0.1", 1), ("10.0.0.2", 20), ("10.9.0.1", 300), ("8.8.8.8", 4_000), ("printer", 50_000)];
    let rows = rows.map(|(device, bytes)| format!("2024-03-25 14:00:00+00,{device},{bytes}\n"));
    sandbox.write("table.csv", format!("time,device,bytes\n{}", rows.concat()));
    assert_eq!(
        totals(&sandbox, "table.csv"),
        "10.0.0.1=1 10.0.0.2=20 10.9.0.1=300 8.8.8.8=4000 printer=50000"
    );
    sandbox.write("names.csv", "prefix,name\n10.9.0.0/16,printer\n");
    sandbox
        .set("devices.networks", r#"["10.0.0.0/8"]"#)
        .set("devices.ipv4_prefix", "24")
        .set("devices.names", "names.csv");
    assert_eq!(totals(&sandbox, "table.csv"), "10.0.0.0/24=21 printer=50300");
    assert_eq!(sandbox.scores("backtest")["counters"]["unmatched_ipv4_bytes"], 4_000);
}
