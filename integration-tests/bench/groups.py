"""A five-minute close of 5,000 groups with two weeks of history, routers in series and revisions."""

import json
import subprocess
import time
from copy import deepcopy
from ipaddress import IPv4Network
from itertools import islice

from .bench import Bench, spread, table, wait_until
from .constant_models import STARTERS
from .outputs import committed_ends, partitions, read
from .traffic import GRACE, HOUR, Traffic, Workload
from .workload import PARTITIONS, Collector

WINDOW = 300


def measure(bench: Bench, prefix: str, traffic: Traffic, groups: int, config: str) -> tuple[float, ...]:
    flows, forecasts = f"{prefix}.flows.v1", f"{prefix}.load-forecasts.v1"
    bench.create(flows, PARTITIONS)
    started = time.monotonic()
    worker = bench.flowseer("run --role loads", kafka__prefix=prefix, config=config)
    worker.wait_for("loads: working on")
    start_seconds, start_peak = time.monotonic() - started, worker.peak_megabytes()
    aggregate = bench.flowseer("run --role aggregate", kafka__prefix=prefix, config=config)
    aggregate.wait_for("aggregate: working on")
    end = traffic.hour + HOUR + GRACE
    collector = Collector(bench.brokers, flows, traffic, {"linger.ms": 5})
    collector.write_until(end - 1)

    def is_idle() -> bool:
        before = worker.cpu().total + aggregate.cpu().total
        time.sleep(3)
        return worker.cpu().total + aggregate.cpu().total - before < 0.2

    def is_forecast() -> bool:
        worker.check_running()
        return sum(each.offset for each in committed_ends(bench, [forecasts])) >= 2 * groups

    wait_until("the flows are summed", is_idle)
    worker.forget_peak()
    before, started = worker.cpu(), time.monotonic()
    collector.write_until(end)
    wait_until("every group is forecast", is_forecast)
    used = (time.monotonic() - started, worker.cpu().since(before).total, worker.peak_megabytes())
    for process in worker, aggregate:
        process.stop()

    rows = [json.loads(message.value() or b"") for message in read(bench, partitions(bench, [forecasts]))]
    named = {row["series"] for row in rows if row["group"].startswith("group-") and len(row["steps"]) == 72}
    assert len(named) == 2 * groups, "both directions of each group are forecast"
    bench.delete(prefix)
    return (*used, start_seconds, start_peak)


def run(bench: Bench) -> None:
    groups, devices, days = (20, 1_600, 1) if bench.short else (5_000, 100_000, 14)
    traffic = Traffic(Workload(devices, 20 * devices, in_series=True, active_timeout=1800))
    networks = [str(each) for each in islice(IPv4Network("10.0.0.0/8").subnets(new_prefix=21), groups)]
    config = bench.folder / "groups.toml"
    entries = (
        f'[groups.group-{number}]\nnetworks = ["{network}"]\ncapacity = "1 Mbit/s"\n'
        for number, network in enumerate(networks)
    )
    config.write_text("".join(entries))
    prefixes = [bench.prefix() for _ in range(bench.runs)]
    for prefix in prefixes:
        bench.create(f"{prefix}.loads-state.v2", 1, compacted=True)
    command = [
        str(bench.binaries / "examples/seed_loads"),
        bench.brokers,
        ",".join(prefixes),
        str(STARTERS / "loads.onnx"),
        str(traffic.hour + HOUR - WINDOW),
        str(days),
    ]
    subprocess.run(command, input="\n".join(networks), text=True, check=True)
    runs = [measure(bench, prefix, deepcopy(traffic), groups, str(config)) for prefix in prefixes]
    table(
        [
            "Groups",
            "Close, s",
            "Its CPU, s",
            "Its peak memory, MB",
            "Start with that state, s",
            "Its peak, MB",
        ],
        [f"{groups:,}", *(spread(values, 1) for values in zip(*runs, strict=True))],
    )
