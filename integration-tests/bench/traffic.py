"""Seeded synthetic flows, and the volumes and rates that they truly make."""

import time
from collections import deque
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

HOUR, GRACE = 3600, 120
EXPORTERS = 8
NETWORK, OUTSIDE = int(IPv4Address("10.0.0.0")), int(IPv4Address("198.18.0.0"))
# An IPv6 address is one of these, with the IPv4 address that it stands for as its last 32 bits.
NETWORK_V6, OUTSIDE_V6 = int(IPv6Address("fd00::")), int(IPv6Address("2001:db8::"))
# Of routers in series, the second exports a flow this many seconds after the first.
SECOND_ROUTER_DELAY = 7
# One flow in this many lasts until the active time-out.
LONG_ONE_IN = 20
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
    sampling: int = 1
    """One packet in this many is counted, which the exporters announce in options records."""
    ipv6: bool = False
    """Whether a quarter of the devices, and of the flows, are IPv6."""
    in_series: bool = False
    """Whether the exporters are pairs of routers that both report each flow, with the same counts."""
    active_timeout: int = 0
    """Seconds that the long flows last. With 0 there are none, and no flow lasts a minute."""
    day_long_record: bool = False
    """Whether the first flow spans 24 hourly windows."""

    @property
    def total_records(self) -> int:
        return self.flows * (2 if self.in_series else 1)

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
    revisions: dict[tuple[int, str], int] = field(default_factory=dict)
    """Bytes that are added to hours which had closed before, by hour and device."""
    rates: dict[tuple[int, str], int] = field(default_factory=dict)
    """Flows, by second and stream."""


class Flows(NamedTuple):
    """Times are Unix milliseconds. The first four have a row for each datagram, the rest for each flow."""

    received: Integers
    exporter: Integers
    sequence: Integers
    ip_version: Integers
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

    def __init__(self, workload: Workload, hour: int | None = None) -> None:
        if workload.devices % EXPORTERS or workload.flows < workload.devices + EXPORTERS * workload.records:
            raise ValueError(f"devices must be a multiple of {EXPORTERS}, and fewer than the flows")
        self.workload, self.random = workload, np.random.default_rng(workload.seed)
        self.hour = hour or (int(time.time()) // HOUR - 2) * HOUR
        self.end = self.hour + HOUR + workload.overrun
        self.start = self.end - workload.seconds
        if self.start < self.hour + 60:
            raise ValueError("the flows do not fit in an hour")
        self.addresses = NETWORK + self.random.choice(1 << 24, workload.devices, replace=False)
        # By hour, and in it by device.
        self.volumes: dict[int, Integers] = {}
        reporting = workload.seconds + SECOND_ROUTER_DELAY
        self.counts = {stream: np.zeros(reporting, np.int64) for stream in ("all", "web")}
        self.drawn = 0
        # What the second routers have yet to export, and the millisecond by which they will have.
        self.delayed: deque[tuple[int, Flows]] = deque()

    def ip_version(self, group: Integers) -> Integers:
        """Devices and datagrams are dealt in turn into as many groups as there are exporters."""
        return np.where(self.workload.ipv6 & (group >= EXPORTERS * 3 // 4), 6, 4)

    def names(self) -> list[str]:
        versions = self.ip_version(np.arange(self.workload.devices) % EXPORTERS)
        return [
            str(IPv4Address(address) if version == 4 else IPv6Address(NETWORK_V6 + address))
            for address, version in zip(self.addresses.tolist(), versions.tolist(), strict=True)
        ]

    def ranks(self, size: int) -> Integers:
        """Zipf's law, among one group's devices: the n-th is about n times as rare as the first."""
        devices = self.workload.devices // EXPORTERS
        ranks: Integers = np.exp(self.random.random(size) * np.log(devices + 1)).astype(np.int64)
        return np.minimum(ranks, devices) - 1

    def exported(self, until: int) -> list[Flows]:
        """All that is received next, before that millisecond. Each batch is in the order of receipt."""
        flows = self.draw(until)
        if not self.workload.in_series:
            return [flows]
        pairs, delay = EXPORTERS // 2, 1000 * SECOND_ROUTER_DELAY
        sequence, exporter = np.divmod(flows.sequence * EXPORTERS + flows.exporter, pairs)
        first = flows._replace(exporter=exporter, sequence=sequence)
        second = first._replace(exporter=exporter + pairs, received=first.received + delay)
        self.delayed.append((until + delay, second))
        batches = [first]
        while self.delayed and self.delayed[0][0] <= until:
            batches.append(self.delayed.popleft()[1])
        return batches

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
        if load.active_timeout:
            start = np.where(random.integers(0, LONG_ONE_IN, size), start, end - 1000 * load.active_timeout)
        if load.day_long_record and size and datagram[0] == 0:
            start[0] = 1000 * (self.hour - 23 * HOUR)
            octets[0] = 10**9

        scaled = octets * load.sampling
        self.add_volumes(device, scaled, start, end)
        self.add_volumes(neighbour, scaled[internal], start[internal], end[internal])
        for stream, chosen in ("all", incoming), ("web", incoming & ((service == 80) | (service == 443))):
            counts = self.counts[stream]
            # Rates count records, so a flow counts at each router.
            for delay in (0, SECOND_ROUTER_DELAY) if load.in_series else (0,):
                counts += np.bincount(second[chosen] + delay - self.start, minlength=len(counts))
        return Flows(
            received,
            exporter,
            sequence,
            self.ip_version(exporter),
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

    def add_volumes(self, device: Integers, octets: Integers, start: Integers, end: Integers) -> None:
        """Divides each flow by time, among the hours up to the one that closes."""

        def bytes_before(second: int) -> Integers:
            elapsed: Integers = np.clip(1000 * second, start, end) - start
            return octets * elapsed // (end - start)

        earliest = int(start.min(initial=1000 * self.hour)) // 1000
        for hour in range(earliest - earliest % HOUR, self.hour + 1, HOUR):
            if hour not in self.volumes:
                self.volumes[hour] = np.zeros(self.workload.devices, np.int64)
            np.add.at(self.volumes[hour], device, bytes_before(hour + HOUR) - bytes_before(hour))

    def truth(self, until: int) -> Outputs:
        """The hour's volumes, what it adds to earlier hours, and the rates of all seconds before that one."""
        truth, names = Outputs(), self.names()
        for hour, volumes in self.volumes.items():
            found = truth.volumes if hour == self.hour else truth.revisions
            for device in np.flatnonzero(volumes).tolist():
                found[hour, names[device]] = int(volumes[device])
        for stream, counts in self.counts.items():
            for place, second in enumerate(range(self.start, until)):
                truth.rates[second, stream] = int(counts[place]) if place < len(counts) else 0
        return truth
