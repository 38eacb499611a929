"""An hour's close at a million devices with a week of history, routers in series and revisions."""

import subprocess
import time
from copy import deepcopy
from typing import NamedTuple

from .bench import Bench, Process, share_evenly, spread, table, wait_until
from .constant_models import STARTERS
from .outputs import Published, committed_ends, partitions, read, size
from .traffic import GRACE, HOUR, Traffic, Workload
from .workload import PARTITIONS, Collector

SHARDS = 16
STATE = "devices-state.v2"


class Worker(NamedTuple):
    """What a process with the devices role used. Peaks are in MB."""

    shards: list[int]
    cpu: float
    peak: float
    start_peak: float


class Close(NamedTuple):
    seconds: float
    start_seconds: float
    workers: list[Worker]


def overlapping(devices: int) -> Workload:
    # The traffic is in the hour's last minutes, so a flow has to last over an hour to revise the one before.
    return Workload(devices, 3 * devices, in_series=True, active_timeout=90 * 60)


def seed(bench: Bench, traffic: Traffic, count: int) -> list[Published]:
    """Makes so many pipelines, each with the same synthetic week before the traffic's hour."""
    pipelines = [Published(bench) for _ in range(count)]
    for published in pipelines:
        bench.create(f"{published.prefix}.{STATE}", SHARDS, compacted=True)
    command = [
        str(bench.binaries / "examples/seed_week"),
        bench.brokers,
        ",".join(published.prefix for published in pipelines),
        str(STARTERS / "devices.onnx"),
        str(traffic.hour),
    ]
    subprocess.run(command, input="\n".join(traffic.names()), text=True, check=True)
    return pipelines


class ClosingHour:
    """A seeded pipeline that has summed an hour, in which every device has traffic, and can now close it."""

    def __init__(
        self, bench: Bench, published: Published, traffic: Traffic, workers: int | None = None
    ) -> None:
        """With `workers`, the devices role has so many processes. Otherwise one process plays all roles."""
        self.bench, self.published, self.traffic = bench, published, deepcopy(traffic)
        self.forecasts = f"{published.prefix}.device-forecasts.v1"
        self.end = traffic.hour + HOUR + GRACE
        flows = f"{published.prefix}.flows.v1"
        bench.create(flows, PARTITIONS)

        def start(arguments: str) -> Process:
            # Half of the places are kept for senders, and some of these devices only receive.
            limit = str(2 * traffic.workload.devices)
            return bench.flowseer(arguments, kafka__prefix=published.prefix, devices__max_tracked=limit)

        started = time.monotonic()
        self.workers = [start("run --role devices") for _ in range(workers)] if workers else [start("run")]
        wait_until("the workers have loaded their shards", self.is_settled)
        self.start_seconds = time.monotonic() - started
        self.start_peaks = [worker.peak_megabytes() for worker in self.workers]
        self.processes = self.workers + ([start("run --role aggregate --role rates")] if workers else [])
        for role in "aggregate", "rates":
            self.processes[-1].wait_for(f"{role}: working on")

        self.seeded_state = committed_ends(bench, [f"{published.prefix}.{STATE}"])
        self.collector = Collector(bench.brokers, flows, self.traffic, {"linger.ms": 5})
        self.collector.write_until(self.end - 1)
        wait_until("the flows are summed", self.is_idle)
        self.open_state = committed_ends(bench, [f"{published.prefix}.{STATE}"])

    def is_settled(self) -> bool:
        return share_evenly(self.workers, "devices", SHARDS)

    def is_idle(self) -> bool:
        before = sum(process.cpu().total for process in self.processes)
        time.sleep(1)
        return sum(process.cpu().total for process in self.processes) - before < 0.2

    def is_forecast(self) -> bool:
        """Goes by offsets, since reading the forecasts would take CPU from the close."""
        for process in self.processes:
            process.check_running()
        readable = sum(end.offset for end in committed_ends(self.bench, [self.forecasts]))
        return readable >= self.traffic.workload.devices

    def close(self) -> Close:
        """Also stops the processes, and checks all that they published."""
        shards = [worker.assignment("devices") for worker in self.workers]
        for worker in self.workers:
            worker.forget_peak()
        before = [worker.cpu() for worker in self.workers]
        started = time.monotonic()
        self.collector.write_until(self.end)
        # A worker commits its volumes and state with its forecasts, so they are readable by then too.
        wait_until("every device is forecast", self.is_forecast)
        seconds = time.monotonic() - started
        used = [
            Worker(owned, worker.cpu().since(cpu).total, worker.peak_megabytes(), start_peak)
            for worker, owned, cpu, start_peak in zip(
                self.workers, shards, before, self.start_peaks, strict=True
            )
        ]
        assert shards == [worker.assignment("devices") for worker in self.workers], "the shards changed hands"

        truth = self.traffic.truth(self.end)
        self.published.wait(truth, *self.processes)
        for process in self.processes:
            process.stop()
        self.published.check(truth)
        messages = read(self.bench, partitions(self.bench, [self.forecasts]))
        forecast = sorted((message.key() or b"").decode() for message in messages if len(message))
        assert forecast == sorted(device for _, device in truth.volumes), "each device is forecast once"
        return Close(seconds, self.start_seconds, sorted(used))

    def state_bytes(self) -> tuple[int, int]:
        """Keys and values written to the state topic: by the close, and since the first flow."""
        in_close, in_all = (
            sum(map(size, read(self.bench, starts))) for starts in (self.open_state, self.seeded_state)
        )
        return in_close, in_all


def measure(bench: Bench, published: Published, traffic: Traffic, workers: int | None = None) -> Close:
    close = ClosingHour(bench, published, traffic, workers).close()
    bench.delete(published.prefix)
    return close


def run(bench: Bench) -> None:
    rows = []
    for devices in bench.options.devices or ([1_600] if bench.short else [100_000, 1_000_000]):
        traffic = Traffic(overlapping(devices))
        closes = [measure(bench, published, traffic) for published in seed(bench, traffic, bench.runs)]
        runs = [
            (close.seconds, worker.cpu, worker.peak, close.start_seconds, worker.start_peak)
            for close in closes
            for worker in close.workers
        ]
        rows.append([f"{devices:,}", *(spread(values, 1) for values in zip(*runs, strict=True))])
    table(
        [
            "Devices",
            "Close, s",
            "Its CPU, s",
            "Its peak memory, MB",
            "Start with that state, s",
            "Its peak, MB",
        ],
        *rows,
    )
