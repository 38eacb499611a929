"""An hour's close at a million devices that have a week of history."""

import json
import subprocess
import time
from contextlib import closing
from copy import deepcopy
from ipaddress import IPv4Address
from pathlib import Path

from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.cimpl import NewTopic

from .bench import Bench, spread, table, wait_until
from .outputs import Published, partitions, read, reader
from .traffic import GRACE, HOUR, Traffic, Workload
from .workload import PARTITIONS, Collector

MODEL = Path(__file__).parents[2] / "pipeline/models/devices.onnx"


def seed(bench: Bench, topics: list[str], traffic: Traffic) -> None:
    for topic in topics:
        bench.admin.create_topics([NewTopic(topic, 1, config={"cleanup.policy": "compact"})])[topic].result()
    addresses = "\n".join(str(IPv4Address(address)) for address in traffic.addresses.tolist())
    command = [
        str(bench.binaries / "examples/seed_week"),
        bench.brokers,
        ",".join(topics),
        str(MODEL),
        str(traffic.hour),
    ]
    subprocess.run(command, input=addresses, text=True, check=True)


def measure(bench: Bench, published: Published, traffic: Traffic) -> list[float]:
    """Every device has traffic in the hour that closes."""
    flows, thresholds, forecasts = (
        f"{published.prefix}.{name}.v1" for name in ("flows", "thresholds", "device-forecasts")
    )
    bench.create(flows, PARTITIONS)
    process = bench.flowseer("run", kafka__prefix=published.prefix)
    process.wait_for("devices: working on")
    load, load_peak = time.monotonic() - process.started, process.peak_megabytes()

    collector, end = Collector(bench.brokers, flows, traffic, {"linger.ms": 5}), traffic.hour + HOUR + GRACE
    collector.write_until(end - 1)

    def is_idle() -> bool:
        before = process.cpu()
        time.sleep(1)
        return process.cpu().since(before).total < 0.2

    wait_until("the flows are summed", is_idle)
    Path(f"/proc/{process.child.pid}/clear_refs").write_text("5")
    # One transaction holds all of the hour, so its threshold is readable when the rest is.
    with closing(reader(bench, [TopicPartition(thresholds, 0, OFFSET_END)])) as consumer:
        consumer.poll(0.5)
        before, started = process.cpu(), time.monotonic()
        collector.write_until(end)
        while not consumer.poll(0.5):
            process.check_running()
    took, cpu, peak = time.monotonic() - started, process.cpu().since(before).total, process.peak_megabytes()

    process.stop()
    truth = traffic.truth(end)
    published.check(truth)
    forecast = [
        json.loads(message.value() or b"")["device"]
        for message in read(bench, partitions(bench, [forecasts]))
    ]
    assert sorted(forecast) == sorted(device for _, device in truth.volumes), "each device is forecast once"
    bench.delete(published.prefix)
    return [took, cpu, peak, load, load_peak]


def run(bench: Bench) -> None:
    rows = [
        [
            "Devices",
            "Close, s",
            "Its CPU, s",
            "Its peak memory, MB",
            "Start with that state, s",
            "Its peak, MB",
        ]
    ]
    for devices in (160, 1_600) if bench.short else (100_000, 1_000_000):
        traffic, outputs = (
            Traffic(Workload(devices, 3 * devices)),
            [Published(bench) for _ in range(bench.runs)],
        )
        seed(bench, [f"{published.prefix}.devices-state.v1" for published in outputs], traffic)
        runs = [measure(bench, published, deepcopy(traffic)) for published in outputs]
        rows.append([f"{devices:,}", *(spread(values, 1) for values in zip(*runs, strict=True))])
    table(*rows)
