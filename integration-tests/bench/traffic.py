"""Seeded flows, and the volumes and rates that they truly make."""

import time
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

HOUR, GRACE = 3600, 120
EXPORTERS = 8
NETWORK, OUTSIDE = int(IPv4Address("10.0.0.0")), int(IPv4Address("198.18.0.0"))
SERVICES = np.array([443] * 10 + [80] * 2 + [53] * 4 + [22, 25, 993, 8883])


@dataclass(frozen=True)
class Workload:
    devices: int
    flows: int
    rate: int = 100_000
    """Flows to a second of event time."""
    records: int = 28
    """Flows to a datagram."""
    overrun: int = 0
    """Seconds of the traffic that follow the hour's end."""
    seed: int = 1

    @property
    def datagrams(self) -> int:
        return -(-self.flows // self.records)

    @property
    def seconds(self) -> int:
        return -(-self.flows // self.rate)


@dataclass
class Outputs:
    volumes: dict[tuple[int, str], int] = field(default_factory=dict)
    """Bytes, by hour and device."""
    rates: dict[tuple[int, str], int] = field(default_factory=dict)
    """Flows, by second and stream."""


class Flows(NamedTuple):
    """Times are Unix milliseconds. The first three have a row for each datagram, the rest for each flow."""

    received: Integers
    exporter: Integers
    sequence: Integers
    start: Integers
    end: Integers
    src: Integers
    dst: Integers
    src_port: Integers
    dst_port: Integers
    protocol: Integers
    bytes: Integers
    packets: Integers
    in_if: Integers
    out_if: Integers


class Traffic:
    """A workload that ends with a past hour, so that little idle time lies between it and the close."""

    def __init__(self, workload: Workload) -> None:
        if workload.devices % EXPORTERS or workload.flows < workload.devices + EXPORTERS * workload.records:
            raise ValueError(f"devices must be a multiple of {EXPORTERS}, and fewer than the flows")
        self.workload, self.random = workload, np.random.default_rng(workload.seed)
        self.hour = (int(time.time()) // HOUR - 2) * HOUR
        self.end = self.hour + HOUR + workload.overrun
        self.start = self.end - workload.seconds
        if self.start < self.hour + 60:
            raise ValueError("the flows do not fit in an hour")
        self.addresses = NETWORK + self.random.choice(1 << 24, workload.devices, replace=False)
        self.volumes = np.zeros(workload.devices, np.int64)
        self.counts = {stream: np.zeros(workload.seconds, np.int64) for stream in ("all", "web")}
        self.drawn = 0

    def ranks(self, size: int) -> Integers:
        """Zipf's law, among one exporter's devices: the n-th is about n times as rare as the first."""
        devices = self.workload.devices // EXPORTERS
        ranks: Integers = np.exp(self.random.random(size) * np.log(devices + 1)).astype(np.int64)
        return np.minimum(ranks, devices) - 1

    def draw(self, until: int) -> Flows:
        """The next datagrams' flows, received before that millisecond."""
        load, random = self.workload, self.random
        due = min(load.datagrams, -(-(until - 1000 * self.start) * load.rate // (1000 * load.records)))
        datagram, self.drawn = np.arange(self.drawn, due), due
        received = 1000 * self.start + datagram * load.records * 1000 // load.rate
        sequence, exporter = np.divmod(datagram, EXPORTERS)
        size, behind = len(datagram) * load.records, exporter.repeat(load.records)

        # An exporter's first flows visit each of its devices, so the workload has as many as it says.
        place = (sequence[:, None] * load.records + np.arange(load.records)).ravel()
        device = np.where(place < load.devices // EXPORTERS, place, self.ranks(size)) * EXPORTERS + behind
        kind = random.integers(0, 20, size)
        incoming, (internal,) = kind >= 10, np.nonzero(kind == 0)
        neighbour = self.ranks(len(internal)) * EXPORTERS + behind[internal]
        neighbour = np.where(neighbour == device[internal], (neighbour + EXPORTERS) % load.devices, neighbour)
        near, far = self.addresses[device], OUTSIDE + random.integers(0, 1 << 17, size)
        far[internal] = self.addresses[neighbour]
        service = SERVICES[random.integers(0, len(SERVICES), size)]
        ephemeral = random.integers(32768, 61000, size)
        octets = (40 * np.exp(random.exponential(2, size).clip(max=16))).astype(np.int64)
        second = (received // 1000).repeat(load.records)
        end = 1000 * second - random.integers(0, 1000, size)
        start = end - 1 - random.exponential(5000, size).clip(max=50_000).astype(np.int64)

        in_hour = octets * (np.clip(1000 * (self.hour + HOUR), start, end) - start) // (end - start)
        np.add.at(self.volumes, device, in_hour)
        np.add.at(self.volumes, neighbour, in_hour[internal])
        for stream, chosen in ("all", incoming), ("web", incoming & ((service == 80) | (service == 443))):
            self.counts[stream] += np.bincount(second[chosen] - self.start, minlength=load.seconds)
        return Flows(
            received,
            exporter,
            sequence,
            start,
            end,
            src=np.where(incoming, far, near),
            dst=np.where(incoming, near, far),
            src_port=np.where(incoming, service, ephemeral),
            dst_port=np.where(incoming, ephemeral, service),
            protocol=np.where(service == 53, 17, 6),
            bytes=octets,
            packets=octets // 1200 + 1,
            in_if=np.where(incoming, 1, 2),
            out_if=np.where(incoming, 2, 1),
        )

    def truth(self, until: int) -> Outputs:
        """The hour's volumes, and the rates of all seconds before that one."""
        truth = Outputs()
        for address, volume in zip(self.addresses.tolist(), self.volumes.tolist(), strict=True):
            truth.volumes[self.hour, str(IPv4Address(address))] = volume
        for stream, counts in self.counts.items():
            for place, second in enumerate(range(self.start, until)):
                truth.rates[second, stream] = int(counts[place]) if place < len(counts) else 0
        return truth
