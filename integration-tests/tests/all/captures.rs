//! Captures of real exporters, against totals that other decoders have confirmed.

use flowseer_schemas::Millis;
use serde_json::Value;

use crate::harness::{Sandbox, outside_data};

fn with_captures() -> Option<Sandbox> {
    let outside = outside_data()?;
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(outside.join("netflow/captures"), sandbox.path("captures")).unwrap();
    Some(sandbox)
}

fn cases(sandbox: &Sandbox) -> serde_json::Map<String, Value> {
    let cases: serde_json::Map<_, _> = serde_json::from_str(&sandbox.read("captures/expected.json")).unwrap();
    assert_eq!(cases.len(), 45);
    cases
}

#[test]
fn every_capture_decodes_to_its_expected_totals() {
    let Some(sandbox) = with_captures() else { return };
    let mut differences = Vec::new();
    for (name, expected) in cases(&sandbox) {
        let printed = sandbox.run(&format!("decode captures/{name}.pcap"));
        let flows: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let sum = |key: &str| flows.iter().filter_map(|flow| flow[key].as_u64()).sum::<u64>();
        let times = |key: &'static str| {
            flows.iter().filter_map(move |flow| serde_json::from_value::<Millis>(flow[key].clone()).ok())
        };
        let scaled = flows
            .iter()
            .map(|flow| flow["bytes"].as_u64().unwrap_or(0) * flow["sampling_rate"].as_u64().unwrap_or(1));
        let mut compare = |key: &str, found: Value, due: &Value| {
            if !due.is_null() && found != *due {
                differences.push(format!("{name}: {key} is {found}, not {due}"));
            }
        };
        compare("flow_records", flows.len().into(), &expected["flow_records"]);
        for key in ["bytes", "reverse_bytes"] {
            compare(key, sum(key).into(), &expected[key].as_u64().unwrap_or(0).into());
        }
        compare("packets", sum("packets").into(), &expected["packets"]);
        compare("scaled_bytes", scaled.sum::<u64>().into(), &expected["scaled_bytes"]);
        compare("first_start", serde_json::json!(times("start").min()), &expected["first_start"]);
        compare("last_end", serde_json::json!(times("end").max()), &expected["last_end"]);
        for flow in &flows {
            compare(
                "sampling_rate",
                flow["sampling_rate"].as_u64().unwrap_or(1).into(),
                &expected["sampling_rate"].as_u64().unwrap_or(1).into(),
            );
        }
    }
    assert_eq!(differences, [""; 0]);
}

#[test]
fn the_counters_of_peculiar_exporters_become_the_right_volumes() {
    let Some(mut sandbox) = with_captures() else { return };
    sandbox.set("devices.networks", r#"["0.0.0.0/0", "::/0"]"#);
    // Every flow is between two devices, except that a wireless controller names one.
    for (name, bytes) in [
        ("v9-cisco-asa-initiator-responder", 2 * (606 + 64_997)),
        ("v9-cisco-asa-total-bytes", 2 * 888),
        ("v9-paloalto-panos", 2 * 617),
        ("v9-fortigate-521", 2 * 152),
        ("v9-fortigate-542", 2 * 29_492),
        // Two of its three packets are reported both as they enter and as they leave.
        ("v9-zero-length-fields", 2 * 96),
        ("v9-absolute-ms-zero-uptime", 2 * 103_623),
        ("v9-ubiquiti-edgerouter", 2 * 20_418),
        ("v9-cisco-wlc", 142_991_108),
        ("ipfix-yaf", 2 * (304 + 292)),
        ("ipfix-openbsd-pflow-data-before-template", 2 * 99_323),
        ("v5-juniper-mx80-sampled", 2 * 3_989_000),
        ("sflow-three-samples", 2 * 1_098_752),
    ] {
        let totals = sandbox.backtest(&format!("captures/{name}.pcap --only devices")).totals();
        assert_eq!(totals.values().sum::<u64>(), bytes, "{name}");
    }
}

#[test]
fn what_decode_prints_is_read_back_unchanged_and_gives_the_same_bytes() {
    let Some(mut sandbox) = with_captures() else { return };
    sandbox.set("devices.networks", r#"["0.0.0.0/0", "::/0"]"#);
    for name in cases(&sandbox).keys() {
        let printed = sandbox.run(&format!("decode captures/{name}.pcap"));
        // A file with no byte count at all is refused.
        if printed.lines().all(|line| line.contains(r#""bytes":null"#)) {
            continue;
        }
        sandbox.write("printed.json", &printed);
        let sorted = |text: &str| text.lines().map(str::to_owned).collect::<std::collections::BTreeSet<_>>();
        assert_eq!(sorted(&sandbox.run("decode printed.json")), sorted(&printed), "{name}");
        let [from_json, from_capture] = ["printed.json".to_owned(), format!("captures/{name}.pcap")]
            .map(|file| sandbox.backtest(&format!("{file} --only devices")).totals());
        assert_eq!(from_json, from_capture, "{name}");
    }
}
