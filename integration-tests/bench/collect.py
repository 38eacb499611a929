"""The highest rate of datagrams that `collect` writes to Kafka with no drop, beside nfacctd's tee."""

import math
import os
import socket
import statistics
import time
import zlib
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from confluent_kafka import Consumer, TopicPartition

from .bench import Bench, Process, spread, table, wait_until
from .outside import NFACCTD, present, skip

EXPORTERS, PARTITIONS = 16, 4
RECORDS = 29
DATAGRAM_BYTES = 24 + 48 * RECORDS
# One call sends this many datagrams, which the kernel cuts apart. That keeps a sender in Python cheap.
BURST, UDP_SEGMENT = 32, 103
# A buffer can make a rate look higher by this share of the trial's length, and no more.
CATCH_UP_SECONDS = 0.5
# A sender that takes longer than planned by more than this share has not offered the rate.
LATENESS = 0.02

# The sizes and the producer's settings are flowseer's, but for the pipe between nfacctd's two processes.
NFACCTD_SETTINGS = """\
nfacctd_ip: 127.0.0.1
nfacctd_port: {port}
nfacctd_pipe_size: 33554432
plugins: tee
tee_transparent: true
tee_receivers: receivers.map
tee_kafka_config_file: producer.conf
plugin_buffer_size: 102400
plugin_pipe_size: 102400000
"""
NFACCTD_PRODUCER = """\
global, enable.idempotence, true
global, compression.codec, lz4
global, linger.ms, 20
global, queue.buffering.max.kbytes, 262144
global, queue.buffering.max.messages, 524288
global, delivery.report.only.error, true
topic, request.required.acks, -1
"""

# Starts a collector that writes to the prefix's flows topic, and gives its port.
Start = Callable[[Bench, str], tuple[Process, int]]


def flowseer(bench: Bench, prefix: str) -> tuple[Process, int]:
    process = bench.flowseer("collect --listen 127.0.0.1:0", kafka__prefix=prefix)
    return process, int(process.wait_for(r"listening on 127.0.0.1:(\d+)")[1])


def nfacctd(bench: Bench, prefix: str) -> tuple[Process, int]:
    with socket.socket(type=socket.SOCK_DGRAM) as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    (bench.folder / "nfacctd.conf").write_text(NFACCTD_SETTINGS.format(port=port))
    (bench.folder / "producer.conf").write_text(NFACCTD_PRODUCER)
    receiver = f"id=1 kafka_broker={bench.brokers} kafka_topic={prefix}.flows.v1\n"
    (bench.folder / "receivers.map").write_text(receiver)
    process = bench.spawn(NFACCTD, "-f", "nfacctd.conf")
    process.wait_for("waiting for NetFlow")
    return process, port


def datagrams(count: int) -> list[bytes]:
    """Full NetFlow v5, varied as traffic is, so that compressing it takes honest work."""
    chance, shape = np.random.default_rng(1), (count, RECORDS)
    words = np.zeros((*shape, 12), ">u4")
    size = np.minimum(chance.lognormal(7, 2, shape), 1e9).astype(np.int64) + 40
    end = chance.integers(3_590_000, 3_600_000, shape)
    words[..., 0] = (10 << 24) + chance.zipf(1.2, shape) % 100_000
    words[..., 1] = (198 << 24) + (18 << 16) + chance.integers(0, 1 << 17, shape)
    words[..., 3], words[..., 4], words[..., 5] = (1 << 16) + 2, size // 1_000 + 1, size
    words[..., 6], words[..., 7] = end - chance.integers(0, 60_000, shape), end
    words[..., 8] = (chance.integers(32_768, 61_000, shape) << 16) + chance.choice([443, 80, 53], shape)
    words[..., 9] = socket.IPPROTO_TCP << 8
    headers = np.zeros((count, 6), ">u4")
    headers[:, :3] = (5 << 16) + RECORDS, 3_600_000, 1_704_067_200
    headers[:, 4] = RECORDS * np.arange(count)
    return [header.tobytes() + records.tobytes() for header, records in zip(headers, words, strict=True)]


class Content(NamedTuple):
    datagrams: int
    checksum: int


class Sender:
    def __init__(self) -> None:
        # Far more than a compressor's window, so that going round gains nothing.
        self.filler, *pool = datagrams(1 + 256 * BURST)
        groups = [pool[start : start + BURST] for start in range(0, len(pool), BURST)]
        self.bursts = [b"".join(group) for group in groups]
        self.checksums = [sum(map(zlib.crc32, group)) for group in groups]
        self.sockets = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(EXPORTERS)]
        for number, exporter in enumerate(self.sockets):
            exporter.bind((f"127.0.0.{2 + number}", 0))
            exporter.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, DATAGRAM_BYTES)

    def close(self) -> None:
        for exporter in self.sockets:
            exporter.close()

    def send(self, port: int, rate: float, seconds: float) -> Content | None:
        """None if it could not keep the pace."""
        count, started, address = round(rate * seconds / BURST), time.monotonic(), ("127.0.0.1", port)
        for burst in range(count):
            if (early := started + burst * BURST / rate - time.monotonic()) > 0:
                time.sleep(early)
            self.sockets[burst % EXPORTERS].sendto(self.bursts[burst % len(self.bursts)], address)
        if time.monotonic() - started > seconds * (1 + LATENESS):
            return None
        return Content(count * BURST, sum(self.checksums[burst % len(self.bursts)] for burst in range(count)))

    def trickle(self, port: int, seconds: float) -> None:
        """Datagrams that do not count. nfacctd hands a buffer to its plugin only once more have filled it."""
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.sockets[0].sendto(self.filler * BURST, ("127.0.0.1", port))
            time.sleep(0.01)


class Topic:
    def __init__(self, bench: Bench, name: str) -> None:
        bench.create(name, PARTITIONS)
        self.partitions = [TopicPartition(name, number, 0) for number in range(PARTITIONS)]
        self.consumer = Consumer(
            {"bootstrap.servers": bench.brokers, "group.id": name, "fetch.queue.backoff.ms": 10}
            | {"enable.auto.commit": False}
        )

    def close(self) -> None:
        self.consumer.close()

    def ends(self) -> list[int]:
        return [self.consumer.get_watermark_offsets(partition, 30)[1] for partition in self.partitions]

    def content(self, ends: list[int], filler: bytes) -> Content:
        self.consumer.assign(self.partitions)
        left, count, checksum = sum(ends), 0, 0
        while left:
            messages = self.consumer.consume(min(left, 10_000), 30)
            assert messages, "the topic cannot be read"
            for message in messages:
                assert not message.error(), message.error()
                if (message.offset() or 0) < ends[message.partition() or 0]:
                    left -= 1
                    # nfacctd puts IP and UDP headers in front, and flowseer's heartbeats are shorter.
                    payload = (message.value() or b"")[-DATAGRAM_BYTES:]
                    if len(payload) == DATAGRAM_BYTES and payload != filler:
                        count, checksum = count + 1, checksum + zlib.crc32(payload)
        return Content(count, checksum)


class Passed(NamedTuple):
    """The CPU times are seconds per million datagrams."""

    rate: float
    collector_cpu: float
    broker_cpu: float
    sender_cpu: float
    peak_megabytes: float


def largest_peak_megabytes(process: Process) -> float:
    pid = process.child.pid
    family = [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    statuses = (Path(f"/proc/{member}/status").read_text() for member in family)
    return max(int(status.split("VmHWM:")[1].split()[0]) for status in statuses) / 1024


def trial(bench: Bench, sender: Sender, start: Start, rate: float, seconds: float) -> Passed | str:
    """A fresh collector and topic at one rate. A failure is told by what set the limit."""
    prefix = bench.prefix()
    with closing(Topic(bench, f"{prefix}.flows.v1")) as topic:
        process, port = start(bench, prefix)

        def is_writing() -> bool:
            process.check_running()
            sender.trickle(port, 0.05)
            return sum(topic.ends()) > 4 * BURST

        def cpu() -> list[float]:
            return [process.cpu().total, bench.broker_cpu().total, time.thread_time()]

        wait_until("the collector writes", is_writing, 60)
        before = cpu()
        sent = sender.send(port, rate, seconds)
        sender.trickle(port, CATCH_UP_SECONDS)
        ends, after, peak = topic.ends(), cpu(), largest_peak_megabytes(process)
        process.kill()
        outcome: Passed | str
        if sent is None:
            outcome = "the sender"
        elif sum(ends) < sent.datagrams or (found := topic.content(ends, sender.filler))[0] < sent.datagrams:
            outcome = "drops or delay"
        else:
            assert found == sent, f"{start.__name__} wrote {found}, and was sent {sent}"
            collector, broker, own = (np.subtract(after, before) * 1e6 / sent.datagrams).tolist()
            outcome = Passed(rate, collector, broker, own, peak)
    bench.delete(prefix)
    return outcome


class Search:
    """Bisection, on a scale of ratios."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high
        self.best: Passed | None = None
        self.limit = "the search's range"

    def rate(self) -> float:
        return math.sqrt(self.low * self.high)

    def note(self, outcome: Passed | str) -> None:
        if isinstance(outcome, Passed):
            self.low, self.best = self.rate(), outcome
        else:
            self.high, self.limit = self.rate(), outcome


def row(name: str, searches: list[Search]) -> list[str]:
    best = [search.best for search in searches if search.best]
    assert len(best) == len(searches), f"{name} passed no trial of a search"
    rates, *cpus, peaks = zip(*best, strict=True)
    limits = ", ".join(sorted({search.limit for search in searches}))
    return [name, spread(rates, 0), limits, *(spread(times) for times in cpus), spread(peaks, 0)]


def run(bench: Bench) -> None:
    if not present(NFACCTD):
        return
    if os.getuid():
        return skip("root, without which nfacctd's tee refuses to write to Kafka")
    low, high, steps, seconds = (500, 8_000, 2, 1) if bench.short else (40_000, 640_000, 5, 4)
    repeats = range(1 if bench.short else bench.runs)
    searches = {start: [Search(low, high) for _ in repeats] for start in (flowseer, nfacctd)}
    with closing(Sender()) as sender:
        # The broker's JVM has to be warm before the first trial that counts.
        for start in [] if bench.short else searches:
            trial(bench, sender, start, 2 * low, seconds)
        for repeat, _ in np.ndindex(len(repeats), steps):
            for start, own in searches.items():
                own[repeat].note(trial(bench, sender, start, own[repeat].rate(), seconds))

    per_million = (f"{whose} CPU s per million" for whose in ("Its", "Broker's", "Sender's"))
    table(
        ["Program", "Datagrams/s", "Limited by", *per_million, "Peak memory, MB"],
        *(row(start.__name__, own) for start, own in searches.items()),
    )
    ours, theirs = (statistics.median(search.low for search in own) for own in searches.values())
    precision, cores = (high / low) ** 0.5**steps - 1, len(os.sched_getaffinity(0))
    print(
        f"\nflowseer takes {ours / theirs:.2f} times nfacctd's rate. Rates are found to within "
        f"{precision:.0%}, in trials of {seconds} s with datagrams of {DATAGRAM_BYTES:,} bytes. Sender, "
        f"collector and broker share {cores} cores.\n"
        "Both have the same buffer for a socket, and an idempotent producer with acks=all and lz4. "
        "flowseer reads two sockets, keys messages by exporter and writes heartbeats. "
        "nfacctd reads one socket and sets no key; its memory is that of its larger process."
    )
