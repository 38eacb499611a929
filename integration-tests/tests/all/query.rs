//! `flowseer query`.

use serde_json::{Value, json};

use crate::harness::kafka::Kafka;
use crate::harness::traffic::{GENERATE, decode, exports};
use crate::harness::{Sandbox, succeed};

fn query(sandbox: &Sandbox, sql: &str, rest: &str) -> String {
    succeed(sandbox.command("query").arg(sql).args(rest.split_whitespace()))
}

const FLOWS: &str = "start,end,src_addr,dst_addr,dst_port,bytes,sampling_rate
2024-01-01T00:00:00Z,2024-01-01T00:00:05Z,10.0.0.1,203.0.113.1,443,100,10
2024-01-01T00:00:01Z,2024-01-01T00:00:06Z,fd00::7,2001:db8::1,23,7,1
2024-01-01T00:00:02Z,2024-01-01T00:00:07Z,203.0.113.1,10.0.0.1,,20,1
not a time,,10.0.0.1,10.0.0.2,1,1,1
";

#[test]
fn files_are_queried_with_addresses_as_text_in_three_formats() {
    let sandbox = Sandbox::new();
    sandbox.write("flows.csv", FLOWS);
    let top = "SELECT src_addr, sum(volume) AS bytes FROM flows WHERE outgoing GROUP BY 1 ORDER BY 2 DESC";
    assert_eq!(query(&sandbox, top, "flows.csv --format csv"), "src_addr,bytes\n10.0.0.1,1000\nfd00::7,7\n");
    assert!(query(&sandbox, top, "flows.csv").contains("| 10.0.0.1 | 1000  |"));
    let one = query(
        &sandbox,
        "SELECT dst_port, start FROM flows WHERE in_network(src_addr, '203.0.113.0/24') AND dst_addr = '10.0.0.1'",
        "flows.csv --format json",
    );
    assert_eq!(
        serde_json::from_str::<Value>(&one).unwrap(),
        json!({"dst_port": null, "start": "2024-01-01T00:00:02Z"})
    );
    assert_eq!(
        query(
            &sandbox,
            "SELECT count(*) AS n FROM flows a JOIN flows b ON a.src_addr = b.dst_addr",
            "flows.csv --format csv"
        ),
        "n\n2\n"
    );
    assert_eq!(query(&sandbox, "SELECT bytes FROM flows WHERE false", "flows.csv --format csv"), "bytes\n");
    assert!(query(&sandbox, "DESCRIBE flows", "flows.csv").contains("in_if"));

    for (sql, phrase) in [
        ("SELECT nothing FROM flows", "No field named nothing"),
        ("COPY flows TO 'out.csv'", "not supported"),
        ("SELEC", "SELEC"),
    ] {
        let log = sandbox.spawn(sandbox.command("query").args([sql, "flows.csv"])).failure();
        assert!(log.contains(phrase), "{log}");
    }
    assert!(!sandbox.path("out.csv").exists());
}

#[test]
fn a_stretch_of_a_topic_has_the_flows_that_were_received_in_it() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    sandbox.run(GENERATE);
    sandbox.run("produce flows.pcap");
    let (from, to) = ("2024-01-01T11:55:07Z", "2024-01-01T12:03:00Z");
    let mut flows = decode(&exports());
    flows.retain(|flow| (from..to).contains(&&*flow.received.second().to_string()));
    let expected =
        format!("n,bytes\n{},{}\n", flows.len(), flows.iter().flat_map(|flow| flow.bytes).sum::<u64>());
    let sql = "SELECT count(*) AS n, sum(bytes) AS bytes FROM flows";
    assert_eq!(
        query(&sandbox, sql, &format!("--topic {} --from {from} --to {to} --format csv", kafka.input)),
        expected
    );
    assert_eq!(
        query(
            &sandbox,
            &format!("{sql} WHERE received >= '{from}' AND received < '{to}'"),
            "flows.pcap --format csv"
        ),
        expected
    );
}
