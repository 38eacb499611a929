//! `flowseer collect`, between UDP on loopback and real Apache Kafka.

use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use flowseer_schemas::messages::{Gap, Rate};
use flowseer_schemas::topics::Topic;
use rdkafka::Message;

use crate::harness::brokers::Broker;
use crate::harness::kafka::Kafka;
use crate::harness::{Process, Sandbox, needs, now, traffic, wait_until};
use crate::live::start_run;

pub fn start_collect(sandbox: &Sandbox, listen: &str) -> (Process, Vec<SocketAddr>) {
    let mut collect = sandbox.start(&format!("collect --listen {listen}"));
    collect.wait_for("listening on", 1);
    let log = collect.log();
    let line = log.split_once("listening on ").unwrap().1.lines().next().unwrap();
    (collect, line.split(' ').map(|address| address.parse().unwrap()).collect())
}

/// From the last report in a log.
pub fn counter(log: &str, name: &str) -> u64 {
    let report = log.rsplit_once("since the start:").unwrap().1.lines().next().unwrap();
    report.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')?.parse().ok()).unwrap_or(0)
}

/// Each datagram's key and value.
fn datagrams(kafka: &Kafka) -> Vec<(String, Vec<u8>)> {
    let messages = kafka.messages(Topic::Flows);
    messages
        .iter()
        .filter_map(|message| {
            Some((str::from_utf8(message.key()?).unwrap().to_owned(), message.payload()?.to_vec()))
        })
        .collect()
}

#[test]
fn datagrams_of_allowed_exporters_arrive_whole_and_in_order() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    let (collect, addresses) =
        start_collect(sandbox.set("collect.allowed", r#"["127.0.0.2/31"]"#), "127.0.0.1:0");
    sandbox.refuses(&format!("collect --listen {}", addresses[0]), &["cannot listen", "in use"]);
    let payloads: Vec<_> =
        (1..60).map(|number| vec![number as u8; if number == 7 { 65_000 } else { number }]).collect();
    for sender in ["127.0.0.2", "127.0.0.3", "127.0.0.4"] {
        let socket = UdpSocket::bind((sender, 0)).unwrap();
        payloads.iter().for_each(|payload| assert!(socket.send_to(payload, addresses[0]).is_ok()));
        std::thread::sleep(Duration::from_millis(100));
    }
    let log = collect.stop();
    let written = datagrams(&kafka);
    for sender in ["127.0.0.2", "127.0.0.3"] {
        assert!(
            written.iter().filter(|(key, _)| key == sender).map(|(_, value)| value).eq(&payloads),
            "{log}"
        );
    }
    assert_eq!((written.len(), counter(&log, "refused_datagrams")), (2 * 59, 59));
}

#[test]
fn it_listens_on_both_families() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    let Some(v6) = needs("IPv6 on loopback", UdpSocket::bind("[::1]:0").ok()) else { return };
    let (collect, addresses) = start_collect(&sandbox, "127.0.0.1:0,[::1]:0");
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"four", addresses[0]).unwrap();
    v6.send_to(b"six", addresses[1]).unwrap();
    collect.stop();
    let mut written = datagrams(&kafka);
    written.sort();
    assert_eq!(written, [("127.0.0.1".to_owned(), b"four".to_vec()), ("::1".to_owned(), b"six".to_vec())]);
}

#[test]
fn what_the_kernel_drops_is_counted() {
    let mut sandbox = Sandbox::new();
    let Some(kafka) = Kafka::for_sandbox(&mut sandbox) else { return };
    let (mut collect, addresses) = start_collect(&sandbox, "127.0.0.1:0");
    collect.signal("STOP");
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    (0..2_000).for_each(|_| assert!(socket.send_to(&[9; 60_000], addresses[0]).is_ok()));
    collect.signal("CONT");
    collect.wait_for("kernel_drops", 1);
    let log = collect.stop();
    assert_eq!(counter(&log, "kernel_drops") + datagrams(&kafka).len() as u64, 2_000);
}

#[test]
fn while_kafka_is_away_it_buffers_and_what_does_not_fit_is_a_gap() {
    let (Some(mut broker), mut sandbox) = (Broker::single(), Sandbox::new()) else { return };
    let kafka = Kafka::at(&broker.address, &mut sandbox);
    let (mut collect, addresses) = start_collect(sandbox.set("collect.buffer_megabytes", "1"), "127.0.0.1:0");
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let mut v5 = traffic::exports().into_iter().find(|export| export.payload[1] == 5).unwrap().payload;
    v5.resize(8_000, 0);
    wait_until("it has listened for a while", || kafka.messages(Topic::Flows).len() > 4 * 25);

    broker.kill();
    std::thread::sleep(Duration::from_secs(3));
    let buffering = now().second();
    let mut sent = 0;
    while !collect.log().contains("dropping") || sent < 200 {
        socket.send_to(&v5, addresses[0]).unwrap();
        sent += 1;
        std::thread::sleep(Duration::from_millis(5));
    }
    let dropping = now().second();
    broker.start();
    collect.wait_for("has room again", 1);
    let mut run = start_run(&sandbox);
    wait_until("the gap is published", || kafka.messages(Topic::Gaps).len() == 3);
    run.assert_running();

    let log = collect.stop();
    assert!(counter(&log, "buffer_drops") > 0);
    assert_eq!(
        counter(&log, "buffer_drops") + counter(&log, "kernel_drops") + datagrams(&kafka).len() as u64,
        sent
    );
    let gap = kafka.values::<Gap>(Topic::Gaps).remove(0);
    assert!((buffering..=dropping).contains(&gap.start) && gap.end > dropping, "{gap:?}");
    let silence = kafka.values::<Rate>(Topic::Rates).into_iter().filter(|rate| rate.second == buffering - 1);
    assert_eq!(
        silence.map(|rate| rate.flows).collect::<Vec<_>>(),
        [0, 0, 0],
        "quiet time that was buffered is no gap"
    );
}
