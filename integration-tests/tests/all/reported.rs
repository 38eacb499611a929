//! Inputs of the kinds that other tools' users have reported as miscounted, and the files that people hold.

use std::collections::BTreeMap;

use flowseer_decoding::datagram::build::Header;
use serde::Deserialize;

use crate::harness::kafka::Kafka;
use crate::harness::{Sandbox, outside_data, succeed};
use crate::recovery::NOON;

#[derive(Deserialize)]
struct Case {
    input: String,
    tolerance: f64,
    /// By device and hour.
    expected: BTreeMap<String, BTreeMap<String, u64>>,
}

#[test]
fn each_reported_case_gives_its_true_volumes() {
    let Some(outside) = outside_data() else { return };
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(outside.join("netflow/reported"), sandbox.path("cases")).unwrap();
    let cases: BTreeMap<String, Case> = serde_json::from_str(&sandbox.read("cases/expected.json")).unwrap();
    assert_eq!(cases.len(), 17);
    let mut wrong = Vec::new();
    for (name, Case { input, tolerance, expected }) in cases {
        let mut errors = BTreeMap::<_, i64>::new();
        for ((hour, device), bytes) in sandbox.backtest(&format!("cases/{input} --only devices")).hourly() {
            errors.insert((device.to_string(), hour.to_string().replace(":00:00Z", ":00Z")), bytes as i64);
        }
        for (device, hours) in &expected {
            hours.iter().for_each(|(hour, &bytes)| {
                *errors.entry((device.clone(), hour.clone())).or_default() -= bytes as i64
            });
        }
        let error = errors.values().map(|error| error.abs()).sum::<i64>() as f64
            / expected.values().flat_map(BTreeMap::values).sum::<u64>() as f64;
        wrong.extend((error > tolerance).then_some((name, error)));
    }
    assert_eq!(wrong, []);
}

fn total(sandbox: &Sandbox, files: &str) -> u64 {
    sandbox.backtest(&format!("{files} --only devices")).totals()["10.0.0.5"]
}

#[test]
fn logs_with_other_rows_among_their_flows_count_each_flow_once() {
    let sandbox = Sandbox::new();
    let event = |kind: &str, counters: &str| {
        format!(
            r#"{{"timestamp":"2024-06-03T14:02:05.000000+0200","flow_id":7,"event_type":"{kind}","src_ip":"10.0.0.5","src_port":4,"dest_ip":"8.8.8.8","dest_port":443,"proto":"TCP"{counters}}}"#
        ) + "\n"
    };
    let times = r#""start":"2024-06-03T14:01:00.000000+0200","end":"2024-06-03T14:01:05.000000+0200""#;
    let both = format!(r#","flow":{{"bytes_toserver":1000,"bytes_toclient":4000,{times}}}"#);
    let stats = r#"{"timestamp":"2024-06-03T14:02:05.000000+0200","event_type":"stats","stats":{"flow":{"memuse":1}}}"#;
    let one_way = event("netflow", &format!(r#","netflow":{{"bytes":1000,{times}}}"#));
    sandbox.write(
        "eve.json",
        [
            event("dns", "").repeat(300),
            event("alert", &both),
            event("flow", &both),
            one_way,
            stats.to_owned(),
        ]
        .concat(),
    );
    // Both ends' interfaces log a flow between them.
    sandbox.write(
        "vpc.log",
        "interface-id srcaddr dstaddr pkt-srcaddr srcport dstport protocol bytes start end log-status
eni-1 10.0.9.9 10.0.0.6 10.0.0.5 4 443 6 5000 1717416000 1717416058 OK
eni-2 10.0.0.5 10.0.0.6 - 4 443 6 5000 1717416003 1717416061 OK
eni-1 - - - - - - - 1717416540 1717416598 SKIPDATA\n",
    );
    sandbox.write("nfdump.csv", "firstSeen,lastSeen,srcAddr,dstAddr,inBytes,outBytes,routerIP\n2024-06-03 12:00:00.000,2024-06-03 12:00:01.000,10.0.0.5,8.8.8.8,1000,4000,192.0.2.1\n");
    for file in ["eve.json", "vpc.log", "nfdump.csv"] {
        assert_eq!(
            (total(&sandbox, file), sandbox.read("backtest/rejected.jsonl")),
            (5_000, String::new()),
            "{file}"
        );
    }
}

#[test]
fn ipfix_files_keep_their_own_templates_and_any_input_can_come_through_a_pipe() {
    let sandbox = Sandbox::new();
    let header = |second| Header { exported: NOON + second, ..Header::default() };
    let one = [(8, 0x0a00_0005, 4), (12, 0x0808_0808, 4), (1, 100, 4)];
    let other = [(1, 7, 4), (8, 0x0a00_0005, 4), (12, 0x0808_0404, 4)];
    for (name, fields) in [("a.ipfix", one), ("b.ipfix", other)] {
        sandbox.write(
            name,
            [
                header(0).ipfix_record(&fields),
                header(9).ipfix(&[flowseer_decoding::datagram::build::data(256, &fields)]),
            ]
            .concat(),
        );
    }
    assert_eq!(total(&sandbox, "a.ipfix b.ipfix"), 214);
    let piped =
        succeed(sandbox.command("decode -").stdin(std::fs::File::open(sandbox.path("a.ipfix")).unwrap()));
    assert_eq!((piped.lines().count(), piped), (2, sandbox.run("decode a.ipfix")));
    sandbox.write("cut.ipfix", &std::fs::read(sandbox.path("a.ipfix")).unwrap()[..60]);
    assert!(
        total(&sandbox, "cut.ipfix") == 100 && sandbox.read("backtest/rejected.jsonl").contains("cut off")
    );
}

#[test]
fn a_file_that_cannot_be_used_is_told_why_and_soon() {
    let mut sandbox = Sandbox::new();
    sandbox.write("times.csv", format!("time,device,bytes\n{}", "noon,a,1\n".repeat(5_000)));
    sandbox.refuses("backtest times.csv --out out", &["its first 1000 rows", "\"noon\" is not a time"]);
    sandbox.write("notes.txt", "some words\n");
    sandbox.refuses("backtest notes.txt --out out", &["format is not recognised"]);
    sandbox.write(
        "by-as.ipfix",
        Header { exported: NOON, ..Header::default() }.ipfix_record(&[(16, 64_500, 4), (1, 900, 4)]),
    );
    assert!(sandbox.log_of("backtest by-as.ipfix --out out").contains("have no IP address"));
    sandbox.write("nfcapd.202401011200", [0x0c, 0xa5, 2, 0]);
    let mut command =
        sandbox.environment("PATH", "/nowhere").command("backtest nfcapd.202401011200 --out out");
    assert!(
        String::from_utf8(command.output().unwrap().stderr).unwrap().contains("takes the program `nfdump`")
    );
}

/// The layouts come from the outside data's generator.
#[test]
#[ignore = "./just acceptance"]
fn hard_layouts_live_on_several_workers_equal_their_backtests() {
    let Some(outside) = outside_data() else { return };
    let layouts = Sandbox::new();
    layouts.python(&outside.join("tools/layouts.py"), ". --seed 7");
    for name in [
        "ingress-and-egress-sampled",
        "every-datagram-twice",
        "series-sampled-short-flows",
        "traffic-between-twelve-sites",
        "fail-over-of-long-flows",
        "partial-overlap",
    ] {
        let mut sandbox = Sandbox::new();
        let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
        let mut workers = [crate::live::start_run(&sandbox), sandbox.start("run --role aggregate,devices")];
        ["aggregate", "devices"]
            .iter()
            .for_each(|role| workers[1].wait_for(&format!("{role}: working on"), 1));
        let capture = layouts.path(&format!("{name}.pcap")).display().to_string();
        sandbox.run(&format!("produce {capture}"));
        let backtest = sandbox.backtest(&capture);
        let last = backtest.rates.last().unwrap().second;
        kafka.wait_for(&mut workers[0], last);
        kafka.wait_for_all_shards(last);
        let live = kafka.outputs();
        assert_eq!(kafka.counters()["volume_bytes"], live.totals().values().sum::<u64>());
        live.assert_equals(backtest.closed_by(last));
        let counters = &sandbox.scores("backtest")["counters"];
        let sum =
            |names: &str| names.split(' ').map(|name| counters[name].as_u64().unwrap_or(0)).sum::<u64>();
        assert_eq!(
            sum("reported_bytes bytes_between_devices"),
            sum("volume_bytes duplicate_bytes"),
            "{name}"
        );
    }
}
