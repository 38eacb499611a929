//! Flows in files, as other programs write them.

use std::io::Write;

use flowseer_decoding::Flow;

use crate::harness::kafka::Kafka;
use crate::harness::traffic::{self, GENERATE, goflow2_json, lines, nfdump_json, pmacct, zeek_json};
use crate::harness::{Sandbox, outside_data};
use crate::live::{assert_live_equals_backtest, start_run};

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn own_json(flow: &Flow) -> serde_json::Value {
    serde_json::to_value(flow.json()).unwrap()
}

#[test]
fn the_same_flows_give_the_same_volumes_in_every_format() {
    let sandbox = Sandbox::new();
    let mut flows = traffic::decode(&traffic::exports());
    sandbox.run(GENERATE);
    let captured = sandbox.backtest("flows.pcap");
    assert!(captured.volumes.len() > 50);
    flows.reverse();
    let table = traffic::table(&flows, own_json, "start,end,src_addr,dst_addr,bytes,sampling_rate", ",");
    sandbox.write("table.csv", &table);
    sandbox.write("to_parquet.py", "import pandas as pd\npd.read_csv('table.csv', parse_dates=['start', 'end']).to_parquet('table.parquet')");
    sandbox.python("to_parquet.py".as_ref(), "");

    let nfdump_array =
        serde_json::to_string_pretty(&flows.iter().map(nfdump_json).collect::<Vec<_>>()).unwrap();
    // With the receive time, the rates and the forecasts are the same too.
    for (name, content, has_receive_time) in [
        ("decoded", sandbox.run("decode flows.pcap").into_bytes(), true),
        ("goflow2", gzip(&lines(&flows, goflow2_json)), true),
        ("pmacct", lines(&flows, pmacct).into_bytes(), true),
        ("nfdump-json", zstd::encode_all(nfdump_array.as_bytes(), 1).unwrap(), true),
        ("nfdump-csv", traffic::nfdump_csv(&flows).into_bytes(), false),
        ("nfdump-short-csv", traffic::nfdump_short_csv(&flows).into_bytes(), false),
        ("zeek", traffic::zeek_log(&flows).into_bytes(), false),
        ("zeek-json", lines(&flows, zeek_json).into_bytes(), false),
        ("csv", table.into_bytes(), false),
        ("parquet", std::fs::read(sandbox.path("table.parquet")).unwrap(), false),
    ] {
        sandbox.write(name, content);
        let outputs = sandbox.backtest(name);
        assert_eq!(
            (name, sandbox.read("backtest/rejected.jsonl"), outputs.hourly()),
            (name, String::new(), captured.hourly())
        );
        if has_receive_time {
            outputs.assert_equals(captured.clone());
        }
    }
}

#[test]
fn a_folder_gives_its_flows_and_names_what_it_skips_or_cannot_read() {
    let sandbox = Sandbox::new();
    let flows = traffic::decode(&traffic::exports());
    sandbox.write("all.log", traffic::zeek_log(&flows));
    std::fs::create_dir_all(sandbox.path("logs/later")).unwrap();
    let (first, second) = flows.split_at(flows.len() / 2);
    sandbox.write("logs/later/conn.log.gz", gzip(&traffic::zeek_log(first)));
    sandbox.write(
        "logs/conn.log",
        traffic::zeek_log(second) + "x\t1704110000.0\t10.0.0.1\t1\tnowhere\t2\ttcp\t-\t-\t5\t5\nx\t17041",
    );
    sandbox.write("logs/dns.log", "#fields\tts\tid.orig_h\tquery\n1704110000.0\t10.0.0.1\texample.org\n");
    sandbox.backtest("all.log").assert_equals(sandbox.backtest("logs"));
    let counters = &sandbox.scores("backtest")["counters"];
    assert_eq!((&counters["skipped_files"], &counters["unreadable_rows"]), (&1.into(), &2.into()));
    assert!(sandbox.read("backtest/rejected.jsonl").contains(r#"\"nowhere\" is not an IP address"#));

    let packed = gzip(&traffic::zeek_log(&flows));
    sandbox.write("cut.gz", &packed[..packed.len() / 2]);
    assert!(sandbox.log_of("backtest cut.gz --out cut").contains("cut off"));
    assert!(sandbox.scores("cut")["counters"]["records"].as_u64() > Some(flows.len() as u64 / 3));
}

#[test]
fn nfdumps_counters_are_not_scaled_again() {
    let sandbox = Sandbox::new();
    sandbox.write("rate.toml", "[[exporters]]\naddresses = ['192.0.2.1']\nsampling_rate = 10");
    let json = |sampled| {
        format!(
            r#"{{"sampled": {sampled}, "first": 1704110000, "src4_addr": "10.0.0.1", "in_bytes": 5, "ip4_router": "192.0.2.1"}}"#
        )
    };
    for (content, bytes) in
        [("ts,sa,da,ibyt,ra\n1704110000,10.0.0.1,::,5,192.0.2.1".to_owned(), 5), (json(1), 5), (json(0), 50)]
    {
        sandbox.write("flows", content);
        assert_eq!(sandbox.backtest("flows --config rate.toml").totals()["10.0.0.1"], bytes);
    }
}

#[test]
fn a_table_that_would_lose_rows_or_a_direction_says_so() {
    let sandbox = Sandbox::new();
    let row = "1704110000,10.0.0.1,10.0.0.2,5,";
    sandbox.write("flows.csv", format!("time,src_ip,dest_ip,bytes,note\n{row}\"two\nlines\"\n{row}\n"));
    assert_eq!(sandbox.backtest("flows.csv").totals()["10.0.0.2"], 10);
    sandbox.write("flows.csv", format!("time,src_ip,dest_ip,bytes,note\n{row}\"open\n{row}\n"));
    sandbox.refuses("decode flows.csv", &["line 2", "quote"]);
    sandbox.write("flows.csv", format!("time,src_ip,whither,bytes,note\n{row}\n"));
    assert!(sandbox.log_of("decode flows.csv").contains("only one of the columns"));
}

#[test]
fn local_times_are_read_in_the_zone_that_is_set() {
    let mut sandbox = Sandbox::new();
    sandbox.write("flows.csv", "ts,sa,da,ibyt\n2024-07-01 14:30:00,10.0.0.1,203.0.113.9,5\n");
    assert!(sandbox.log_of("decode flows.csv").contains("flows.time_zone"));
    assert!(
        sandbox
            .set("flows.time_zone", "Europe/Prague")
            .run("decode flows.csv")
            .contains("2024-07-01T12:30:00.000Z")
    );
}

#[test]
fn a_file_of_flows_gives_through_kafka_what_its_backtest_does() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    sandbox.write("conn.log", traffic::zeek_log(&traffic::decode(&traffic::exports())));
    sandbox.run("produce conn.log");
    sandbox.refuses("produce conn.log", &["already holds"]);
    assert_live_equals_backtest(&sandbox, &kafka, start_run(&sandbox), "conn.log");
}

#[test]
fn a_real_servers_zeek_logs_give_its_bytes_in_any_order() {
    let (Some(outside), sandbox) = (outside_data(), Sandbox::new()) else { return };
    std::os::unix::fs::symlink(outside.join("data/zeek"), sandbox.path("zeek")).unwrap();
    let mut files = Vec::new();
    for day in ["zeek/2024-04-20", "zeek/2024-04-19"] {
        files.extend(
            std::fs::read_dir(sandbox.path(day))
                .unwrap()
                .map(|file| format!("{day}/{}", file.unwrap().file_name().display())),
        );
    }
    let shuffled = sandbox.backtest(&format!("{} --only devices", files.join(" ")));
    assert_eq!(
        (shuffled.totals()["10.0.0.1"], &sandbox.scores("backtest")["counters"]["records"]),
        (133_237_373, &70_440.into())
    );
    shuffled.assert_equals(sandbox.backtest("zeek --only devices"));
}
