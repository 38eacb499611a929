"""goflow2's topics, one flow to a message: all roles of `run`, beside a consumer that only reads them."""

import statistics
from collections.abc import Callable, Iterator
from itertools import pairwise
from socket import inet_aton, inet_ntoa

import numpy as np
from numpy.typing import NDArray

from .bench import Bench, spread, table
from .outputs import run_flowseer
from .traffic import GRACE, Flows, Integers, Outputs, Traffic, Workload
from .workload import PARTITIONS, SENDERS, Writer

Cells = NDArray[np.int16]
"""A row of bytes for each message, with ABSENT where a message has none."""
ABSENT = -1
ADDRESSES = np.array([int.from_bytes(inet_aton(sender)) for sender in SENDERS])

# All that goflow2 2.2 writes by default, in its order.
JSON = (
    '{"type":"NETFLOW_V9","time_received_ns":%d,"sequence_num":%d,"sampling_rate":0,"sampler_address":"%s",'
    '"time_flow_start_ns":%d,"time_flow_end_ns":%d,"bytes":%d,"packets":%d,"src_addr":"%s","dst_addr":"%s",'
    '"etype":"IPv4","proto":"%s","src_port":%d,"dst_port":%d,"in_if":%d,"out_if":%d,'
    '"src_mac":"00:00:00:00:00:00","dst_mac":"00:00:00:00:00:00","src_vlan":0,"dst_vlan":0,"vlan_id":0,'
    '"ip_tos":0,"forwarding_status":0,"ip_ttl":0,"ip_flags":0,"tcp_flags":%d,"icmp_type":0,"icmp_code":0,'
    '"ipv6_flow_label":0,"fragment_id":0,"fragment_offset":0,"src_as":0,"dst_as":0,"next_hop":"0.0.0.0",'
    '"next_hop_as":0,"src_net":"0.0.0.0/0","dst_net":"0.0.0.0/0","bgp_next_hop":"","bgp_communities":[],'
    '"as_path":[],"mpls_ttl":[],"mpls_label":[],"mpls_ip":[],"observation_domain_id":0,'
    '"observation_point_id":0,"layer_stack":[],"layer_size":[],"ipv6_routing_header_addresses":[],'
    '"ipv6_routing_header_seg_left":0}'
)


def as_json(flows: Flows) -> Iterator[bytes]:
    def dotted(addresses: Integers) -> list[str]:
        return [inet_ntoa(address.to_bytes(4)) for address in addresses.tolist()]

    def numbers(*columns: Integers) -> list[list[int]]:
        return [column.tolist() for column in columns]

    tcp = flows.protocol == 6
    rows = zip(
        *numbers(flows.received * 10**6, flows.sequence),
        np.array(SENDERS)[flows.exporter].tolist(),
        *numbers(flows.start * 10**6, flows.end * 10**6, flows.bytes, flows.packets),
        dotted(flows.src),
        dotted(flows.dst),
        np.where(tcp, "TCP", "UDP").tolist(),
        *numbers(flows.src_port, flows.dst_port, flows.in_if, flows.out_if, np.where(tcp, 0x1B, 0)),
        strict=True,
    )
    return ((JSON % row).encode() for row in rows)


def varint(values: Integers) -> Cells:
    """Zero takes no bytes, since protobuf leaves such a field out."""
    rest = values[:, None] >> np.arange(0, int(values.max()).bit_length(), 7)
    return np.where(rest > 0, rest & 0x7F | (rest > 0x7F) << 7, ABSENT).astype(np.int16)


def as_protobuf(flows: Flows) -> Iterator[bytes]:
    ones = np.ones_like(flows.src)

    def number(field: int, values: Integers) -> list[Cells]:
        return [varint(np.where(values > 0, field << 3, 0)), varint(values)]

    def address(field: int, values: Integers) -> list[Cells]:
        octets = values.astype(">u4").view(np.uint8).reshape(-1, 4)
        return [varint(ones * (field << 3 | 2)), varint(ones * 4), octets.astype(np.int16)]

    fields = [
        *number(1, ones * 3),
        *number(4, flows.sequence),
        *address(6, flows.src),
        *address(7, flows.dst),
        *number(9, flows.bytes),
        *number(10, flows.packets),
        *address(11, ADDRESSES[flows.exporter]),
        *address(12, ones * 0),
        *number(18, flows.in_if),
        *number(19, flows.out_if),
        *number(20, flows.protocol),
        *number(21, flows.src_port),
        *number(22, flows.dst_port),
        *number(26, np.where(flows.protocol == 6, 0x1B, 0)),
        *number(30, ones * 0x0800),
        *number(110, flows.received * 10**6),
        *number(111, flows.start * 10**6),
        *number(112, flows.end * 10**6),
    ]
    body = np.hstack(fields)
    cells = np.hstack([varint((body != ABSENT).sum(axis=1)), body])
    present = cells != ABSENT
    data, ends = cells[present].astype(np.uint8).tobytes(), present.sum(axis=1).cumsum().tolist()
    return (data[start:end] for start, end in pairwise([0, *ends]))


def fill(
    bench: Bench, topic: str, workload: Workload, encode: Callable[[Flows], Iterator[bytes]]
) -> tuple[Outputs, int, int]:
    """Round robin, with no key and no compression. Returns the truth, and the messages and bytes written."""
    bench.create(topic, PARTITIONS)
    traffic, writer = Traffic(workload), Writer(bench.brokers, topic, {"linger.ms": 50})
    messages = size = 0

    def write(flows: Flows) -> None:
        nonlocal messages, size
        for value in encode(flows):
            writer.send(value, partition=messages % PARTITIONS)
            messages, size = messages + 1, size + len(value)

    for second in range(traffic.start, traffic.end):
        flows = traffic.draw(1000 * (second + 1))
        flows = Flows(*(np.repeat(column, len(flows.src) // len(column)) for column in flows))
        write(flows)
    # With no heartbeats, only a later flow on every partition closes the hour.
    late = np.full(PARTITIONS, 1000 * (traffic.end + GRACE + 5))
    write(Flows(*(column[:PARTITIONS] for column in flows))._replace(received=late, start=late, end=late))
    writer.producer.flush()
    return traffic.truth(traffic.end), messages, size


def run(bench: Bench) -> None:
    devices, runs = (1_000, 1) if bench.short else (100_000, bench.runs)
    rows = []
    for name, encode, flows in ("protobuf", as_protobuf, 10_000_000), ("JSON", as_json, 4_000_000):
        topic = f"{bench.prefix()}.flows"
        workload = Workload(devices, 20_000, rate=10_000) if bench.short else Workload(devices, flows)
        truth, messages, size = fill(bench, topic, workload, encode)
        ours, theirs = [], []
        for _ in range(runs):
            ours.append(messages / 1e6 / run_flowseer(bench, topic, truth)[0].cpu.total)
            consumer = bench.spawn(bench.binaries / "examples/read_topic", bench.brokers, topic)
            theirs.append(messages / 1e6 / consumer.wait().cpu.total)
            assert int(consumer.wait_for(r"(?m)^\d+$")[0]) == messages, consumer.log.read_text()
        bench.delete(topic)
        ratio = statistics.median(ours) / statistics.median(theirs)
        rows.append(
            [name, f"{messages:,}", f"{size / messages:.0f}", spread(ours), spread(theirs), f"{ratio:.2f}"]
        )
    print(f"Millions of messages per CPU-second, with {devices:,} devices:\n")
    table(["Format", "Messages", "Bytes each", "flowseer", "rdkafka, only reading", "Ratio"], *rows)
