//! One set of synthetic flows, written as each producer would write it.

use flowseer_decoding::datagram::{Decoded, Decoder};
use flowseer_decoding::{Address, Flow};
use flowseer_evaluation::synthetic::{Export, Generator, Scenario};
use flowseer_schemas::{Millis, Second};
use prost::encoding::{bytes, encode_varint, uint64};
use serde_json::{Value, json};

/// Forty minutes across the end of an hour, through three exporters.
pub const GENERATE: &str = "generate --out flows.pcap --start 2024-01-01T11:40:00Z --duration 40m --flows-per-second 2 --active-timeout 5m";

pub fn exports() -> Vec<Export> {
    let scenario = Scenario {
        start: Second(1_704_109_200),
        flows_per_second: 2.0,
        active_timeout_seconds: 300,
        ..Scenario::default()
    };
    Generator::new(&scenario).unwrap().take(2_400).flat_map(|(_, exports)| exports).collect()
}

pub fn decode(exports: &[Export]) -> Vec<Flow> {
    let mut decoder = Decoder::default();
    let mut decoded = Decoded::default();
    for export in exports {
        decoder.decode(export.datagram(), &mut decoded).unwrap();
    }
    decoded.flows.iter().collect()
}

fn nanos(time: Option<Millis>) -> u64 {
    time.unwrap().0 as u64 * 1_000_000
}

/// As in `2024-01-01 11:40:00.250`.
pub fn local(time: Option<Millis>) -> String {
    time.unwrap().to_string().replace('T', " ").replace('Z', "")
}

pub fn seconds(millis: i64) -> String {
    format!("{}.{:03}000", millis / 1_000, millis % 1_000)
}

fn protocol(flow: &Flow) -> &'static str {
    if flow.protocol == Some(6) { "tcp" } else { "udp" }
}

pub fn goflow2_json(flow: &Flow) -> Value {
    json!({
        "type": "IPFIX", "time_received_ns": nanos(Some(flow.received)), "sampling_rate": 0, "sampler_address": flow.exporter,
        "time_flow_start_ns": nanos(flow.start), "time_flow_end_ns": nanos(flow.end), "bytes": flow.bytes, "packets": flow.packets,
        "src_addr": flow.src_addr, "dst_addr": flow.dst_addr, "proto": protocol(flow).to_uppercase(),
        "src_port": flow.src_port, "dst_port": flow.dst_port, "as_path": [], "next_hop": "",
    })
}

pub fn goflow2_protobuf(flow: &Flow) -> Vec<u8> {
    let octets = |address: Address| address.octets()[if address.is_v4() { 12 } else { 0 }..].to_vec();
    let mut message = Vec::new();
    for (tag, number) in [
        (1, 4),
        (9, flow.bytes.unwrap()),
        (20, flow.protocol.unwrap().into()),
        (21, flow.src_port.unwrap().into()),
        (22, flow.dst_port.unwrap().into()),
        (110, nanos(Some(flow.received))),
        (111, nanos(flow.start)),
        (112, nanos(flow.end)),
    ] {
        uint64::encode(tag, &number, &mut message);
    }
    for (tag, address) in [(6, flow.src_addr.unwrap()), (7, flow.dst_addr.unwrap()), (11, flow.exporter)] {
        bytes::encode(tag, &octets(address), &mut message);
    }
    let mut length = Vec::new();
    encode_varint(message.len() as u64, &mut length);
    [length, message].concat()
}

pub fn pmacct(flow: &Flow) -> Value {
    json!({
        "event_type": "purge", "peer_ip_src": flow.exporter, "ip_src": flow.src_addr, "ip_dst": flow.dst_addr,
        "port_src": flow.src_port, "port_dst": flow.dst_port, "ip_proto": protocol(flow), "sampling_rate": 0,
        "timestamp_start": local(flow.start), "timestamp_end": local(flow.end), "timestamp_arrival": local(Some(flow.received)),
        "packets": flow.packets, "bytes": flow.bytes,
    })
}

pub fn nfdump_json(flow: &Flow) -> Value {
    let time = |time| local(time).replace(' ', "T");
    let family = if flow.src_addr.unwrap().is_v4() { 4 } else { 6 };
    json!({
        "type": "FLOW", "sampled": 0, "first": time(flow.start), "last": time(flow.end), "received": time(Some(flow.received)),
        "in_packets": flow.packets, "in_bytes": flow.bytes, "out_bytes": flow.bytes, "proto": flow.protocol,
        "src_port": flow.src_port, "dst_port": flow.dst_port, format!("src{family}_addr"): flow.src_addr,
        format!("dst{family}_addr"): flow.dst_addr, "ip4_router": flow.exporter,
    })
}

/// A third of the bytes go the other way.
pub fn zeek_json(flow: &Flow) -> Value {
    let start = flow.start.unwrap();
    let bytes = flow.bytes.unwrap();
    let number = |millis| seconds(millis).parse::<f64>().unwrap();
    json!({
        "ts": number(start.0), "uid": "C\"x", "id.orig_h": flow.src_addr, "id.orig_p": flow.src_port, "id.resp_h": flow.dst_addr,
        "id.resp_p": flow.dst_port, "proto": protocol(flow), "duration": number(flow.end.unwrap() - start),
        "orig_bytes": 1, "orig_ip_bytes": bytes - bytes / 3, "resp_ip_bytes": bytes / 3,
    })
}

pub fn lines(flows: &[Flow], write: impl Fn(&Flow) -> Value) -> String {
    flows.iter().map(|flow| format!("{}\n", write(flow))).collect()
}

/// The named values of each flow's object, as rows.
pub fn table(flows: &[Flow], write: impl Fn(&Flow) -> Value, columns: &str, separator: &str) -> String {
    let cell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let row = |object: Value| {
        columns.split(',').map(|name| cell(&object[name])).collect::<Vec<_>>().join(separator) + "\n"
    };
    columns.replace(',', separator) + "\n" + &flows.iter().map(write).map(row).collect::<String>()
}

pub fn zeek_log(flows: &[Flow]) -> String {
    let columns = "uid,ts,id.orig_h,id.orig_p,id.resp_h,id.resp_p,proto,duration,orig_bytes,orig_ip_bytes,resp_ip_bytes";
    let table = table(flows, zeek_json, columns, "\t").replace("\nC\"x", "\n\"x");
    format!(
        "#separator \\x09\n#unset_field\t-\n#path\tconn\n#fields\t{}#close\t2024-01-01-13-00-00\n",
        table.replacen('\n', "\n#types\tstring\ttime\n", 1)
    )
}

pub fn nfdump_csv(flows: &[Flow]) -> String {
    let row = |flow: &Flow| {
        json!({
            "ts": local(flow.start), "te": local(flow.end), "td": "    0.000", "sa": flow.src_addr, "da": flow.dst_addr,
            "sp": flow.src_port, "dp": flow.dst_port, "pr": protocol(flow).to_uppercase(), "ibyt": flow.bytes, "obyt": 0,
            "ra": flow.exporter, "tr": "1970-01-01 00:00:00.000",
        })
    };
    table(flows, row, "ts,te,td,sa,da,sp,dp,pr,ibyt,obyt,ra,tr", ",")
        + "Summary\nflows,bytes,packets,avg_bps,avg_pps,avg_bpp\n9,9,9,0,0,1\n"
}

/// As nfdump writes it from 1.7.5 on.
pub fn nfdump_short_csv(flows: &[Flow]) -> String {
    let row = |flow: &Flow| {
        json!({
            "firstSeen": local(flow.start), "duration": seconds(flow.end.unwrap() - flow.start.unwrap()), "proto": flow.protocol,
            "srcAddr": flow.src_addr, "dstAddr": flow.dst_addr, "bytes": flow.bytes, "flows": 1,
        })
    };
    table(flows, row, "firstSeen,duration,proto,srcAddr,dstAddr,bytes,flows", ",")
}
