"""Fills a raw flows topic with seeded NetFlow v9 and heartbeats, as `flowseer collect` would."""

import argparse
import heapq
import json
import os
import struct
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from numpy.typing import NDArray

from .traffic import GRACE, HOUR, NETWORK, NETWORK_V6, OUTSIDE_V6, Flows, Integers, Outputs, Traffic, Workload

PARTITIONS = 4
# Java's partitioner puts two of these on each partition.
SENDERS = [f"192.0.2.{host}" for host in (1, 2, 3, 4, 5, 8, 9, 11)]

TEMPLATE_EVERY = 1000
OPTIONS_ID = 400
ELEMENTS = {
    "src": (8, 4),
    "dst": (12, 4),
    "next_hop": (15, 4),
    "src_port": (7, 2),
    "dst_port": (11, 2),
    "protocol": (4, 1),
    "tos": (5, 1),
    "tcp_flags": (6, 1),
    "direction": (61, 1),
    "in_if": (10, 2),
    "out_if": (14, 2),
    "bytes": (1, 8),
    "packets": (2, 4),
    "start": (22, 4),
    "end": (21, 4),
    "src_as": (16, 4),
    "dst_as": (17, 4),
}
ELEMENTS_V6 = ELEMENTS | {"src": (27, 16), "dst": (28, 16), "next_hop": (62, 16)}


def flow_set(set_id: int, body: bytes) -> bytes:
    padding = bytes(-len(body) % 4)
    return b"".join((struct.pack(">HH", set_id, 4 + len(body) + len(padding)), body, padding))


class Template:
    def __init__(self, template_id: int, elements: dict[str, tuple[int, int]]) -> None:
        self.id = template_id
        self.definition = flow_set(
            0, np.array([(self.id, len(elements)), *elements.values()], ">u2").tobytes()
        )
        self.record = np.dtype(
            [(name, "2>u8" if length == 16 else f">u{length}") for name, (_, length) in elements.items()]
        )

    def pack(self, columns: dict[str, Integers]) -> bytes:
        records = np.zeros(len(columns["src"]), self.record)
        for name in columns.keys() & ELEMENTS.keys():
            records[name] = as_ipv6(columns[name]) if self.record[name].shape else columns[name]
        return records.tobytes()


TEMPLATES = {4: Template(300, ELEMENTS), 6: Template(301, ELEMENTS_V6)}


def as_ipv6(addresses: Integers) -> NDArray[np.uint64]:
    """The upper and lower half of each."""
    upper = np.where(
        addresses >> 24 == NETWORK >> 24, np.uint64(NETWORK_V6 >> 64), np.uint64(OUTSIDE_V6 >> 64)
    )
    return np.column_stack([upper, addresses.astype(np.uint64)])


def announcements(workload: Workload) -> list[bytes]:
    """What an exporter repeats now and then: its templates and sampling rate, as sets of one record."""
    sets = [TEMPLATES[4].definition]
    if workload.ipv6:
        sets.append(TEMPLATES[6].definition)
    if workload.sampling > 1:
        # The scope is the whole system (1), and the one option is SAMPLING_INTERVAL (34).
        sets.append(flow_set(1, struct.pack(">7H", OPTIONS_ID, 4, 4, 1, 4, 34, 4)))
        sets.append(flow_set(OPTIONS_ID, struct.pack(">II", 0, workload.sampling)))
    return sets


class Datagram(NamedTuple):
    received: int
    sender: str
    payload: bytes


def encode(flows: Flows, boot: int, workload: Workload) -> Iterator[Datagram]:
    columns = flows._asdict() | {
        "start": flows.start - boot,
        "end": flows.end - boot,
        "tcp_flags": np.where(flows.protocol == 6, 0x1B, 0),
    }
    packed = {version: TEMPLATES[version].pack(columns) for version in set(flows.ip_version.tolist())}
    announced = announcements(workload)
    rows = np.column_stack([flows.received, flows.exporter, flows.sequence, flows.ip_version]).tolist()
    for place, (received, exporter, sequence, version) in enumerate(rows):
        template = TEMPLATES[version]
        size = workload.records * template.record.itemsize
        data = flow_set(template.id, packed[version][place * size : (place + 1) * size])
        extra = [] if sequence % TEMPLATE_EVERY else announced
        second = received // 1000
        header = struct.pack(
            ">HHIIII", 9, workload.records + len(extra), 1000 * second - boot, second, sequence, 0
        )
        yield Datagram(received, SENDERS[exporter], b"".join((header, *extra, data)))


class Writer:
    """A producer for one topic, that waits for room and fails if anything is lost."""

    def __init__(self, brokers: str, topic: str, settings: dict[str, Any]) -> None:
        def report(error: KafkaError | None, _: object) -> None:
            raise KafkaException(error)

        reporting = {"delivery.report.only.error": True, "on_delivery": report}
        self.topic = topic
        self.producer = Producer(
            {"bootstrap.servers": brokers, "enable.idempotence": True, **reporting, **settings}
        )

    def send(self, value: bytes, **message: Any) -> None:
        while True:
            try:
                return self.producer.produce(self.topic, value, **message)
            except BufferError:
                self.producer.poll(0.02)


class Collector(Writer):
    heartbeat_millis = 100

    def __init__(self, brokers: str, topic: str, traffic: Traffic, settings: dict[str, Any]) -> None:
        super().__init__(
            brokers, topic, {"partitioner": "murmur2_random", "compression.type": "lz4", **settings}
        )
        self.traffic = traffic
        self.written = self.vouched = 1000 * traffic.start

    def pace(self, millis: int) -> None:
        """Called before all that is due at that time is written."""

    def beat_until(self, millis: int) -> None:
        while (to := self.vouched + self.heartbeat_millis) <= millis:
            span = {"from": timestamp(self.vouched), "to": timestamp(to)}
            value = json.dumps({"live": {"collector": "bench", **span}}).encode()
            self.pace(to)
            for partition in range(PARTITIONS):
                self.send(value, partition=partition, headers=[("heartbeat", b"1")])
            self.vouched = to

    def write_until(self, second: int, step_millis: int = 1000) -> None:
        boot = 1000 * (self.traffic.hour - 24 * HOUR)
        for until in range(self.written + step_millis, 1000 * second + 1, step_millis):
            batches = (encode(flows, boot, self.traffic.workload) for flows in self.traffic.exported(until))
            for received, sender, payload in heapq.merge(*batches):
                self.beat_until(received)
                self.pace(received)
                self.send(payload, key=sender, headers=[("received", b"%d" % received)])
            self.beat_until(until)
            self.written = until
        self.producer.flush()

    def close_hour(self) -> Outputs:
        """Writes the rest of the traffic, and heartbeats until its hour closes."""
        end = self.traffic.hour + HOUR + GRACE
        self.write_until(end)
        return self.traffic.truth(end)


def timestamp(millis: int) -> str:
    return f"{datetime.fromtimestamp(millis // 1000, UTC):%Y-%m-%dT%H:%M:%S}.{millis % 1000:03}Z"


def fill(brokers: str, topic: str, workload: Workload) -> Outputs:
    """Creates the topic, and returns the truth."""
    admin = AdminClient({"bootstrap.servers": brokers})
    admin.create_topics([NewTopic(topic, PARTITIONS)])[topic].result()
    return Collector(brokers, topic, Traffic(workload), {"linger.ms": 50}).close_hour()


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.workload", description=__doc__)
    parser.add_argument("topic", help="created on FLOWSEER_KAFKA__BROKERS")
    parser.add_argument("--devices", type=int, default=100_000)
    parser.add_argument("--flows", type=int, default=10_000_000)
    parser.add_argument("--rate", type=int, default=Workload.rate, help="flows to a second of event time")
    parser.add_argument("--records", type=int, default=Workload.records, help="flows to a datagram")
    args = parser.parse_args()
    workload = Workload(args.devices, args.flows, args.rate, args.records)
    truth = fill(os.environ["FLOWSEER_KAFKA__BROKERS"], args.topic, workload)
    print(f"Expect {len(truth.volumes)} volumes and {len(truth.rates)} rates")


if __name__ == "__main__":
    main()
