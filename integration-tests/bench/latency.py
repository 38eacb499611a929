"""Live: from a second's end to its forecast at a read_committed reader, across an hour's close."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from confluent_kafka import Consumer

from .bench import Bench, Jvm, Process, table
from .outputs import Published, committed_ends, partitions, read, reader, seconds, size
from .traffic import GRACE, HOUR, Traffic, Workload
from .workload import PARTITIONS, Collector

# The first forecast needs 150 seconds.
HISTORY = 160
WARM_UP_SECONDS = 40
STREAMS = ("all", "web")


class PacedCollector(Collector):
    # The heartbeats of `collect` drift against the seconds, so a second's end waits for the next one.
    heartbeat_millis = 101
    behind: float | None = None
    """How far event time is behind the monotonic clock. Until it is set, all is written at once."""

    def pace(self, millis: int) -> None:
        if self.behind is not None and (early := millis / 1000 + self.behind - time.monotonic()) > 0:
            time.sleep(early)


def watch(consumer: Consumer, flowseer: Process, last: int) -> dict[tuple[int, str], float]:
    """When each forecast arrives, by origin and stream, until those of the origin `last` have."""
    arrivals: dict[tuple[int, str], float] = {}
    heard = time.monotonic()
    while not all((last, stream) in arrivals for stream in STREAMS):
        if (message := consumer.poll(1)) is not None and not message.error():
            heard, forecast = time.monotonic(), json.loads(message.value() or b"")
            arrivals[seconds(forecast["origin"]), forecast["stream"]] = heard
        flowseer.check_running()
        if time.monotonic() - heard > 120:
            raise TimeoutError("no more forecasts come")
    return arrivals


class Clocks(NamedTuple):
    """Seconds: of the wall clock, and of CPU."""

    wall: float
    flowseer: float
    broker: float

    def since(self, before: "Clocks") -> "Clocks":
        return Clocks(*(now - then for now, then in zip(self, before, strict=True)))

    @property
    def cores(self) -> float:
        return (self.flowseer + self.broker) / self.wall


class Result(NamedTuple):
    millis: dict[str, list[float]]
    """Each forecast's latency, by span of time."""
    steady: Clocks
    """Until a second before the close."""
    whole: Clocks
    peak_megabytes: float
    written: Counter[str]
    """Bytes, by the topic's name without prefix and version."""


def measure(bench: Bench, binary: Path | None, devices: int, rate: int, live: int) -> Result:
    # The hour closes in the middle of the live time. One more second brings the heartbeat that ends it.
    total = HISTORY + live + 1
    traffic = Traffic(Workload(devices, total * rate, rate, overrun=GRACE + live // 2 + 1))
    first, last = traffic.start + HISTORY, traffic.start + HISTORY + live
    close = traffic.hour + HOUR + GRACE

    published = Published(bench)
    flows, forecasts = (f"{published.prefix}.{name}.v1" for name in ("flows", "rate-forecasts"))
    bench.create(flows, PARTITIONS)
    bench.create(forecasts, 1)
    collector = PacedCollector(bench.brokers, flows, traffic, {})
    collector.write_until(first)
    flowseer = bench.flowseer("run", binary, kafka__prefix=published.prefix)
    broker = Jvm(bench.broker_pid)

    def clocks() -> Clocks:
        return Clocks(time.monotonic(), flowseer.cpu().total, broker.cpu().total)

    with closing(reader(bench, partitions(bench, [forecasts]))) as consumer, ThreadPoolExecutor() as threads:
        watch(consumer, flowseer, first - 1)
        starts = committed_ends(bench, bench.topics(published.prefix))
        flowseer.forget_peak()
        started = clocks()
        watching = threads.submit(watch, consumer, flowseer, last)
        collector.behind = behind = time.monotonic() - first

        def clocks_before_close() -> Clocks:
            time.sleep(max(0, close - 1 + behind - time.monotonic()))
            return clocks()

        # In a thread, since a pause in the writing would count as latency.
        before_close = threads.submit(clocks_before_close)
        collector.write_until(traffic.end, step_millis=50)
        arrivals = watching.result()
        steady, whole = before_close.result().since(started), clocks().since(started)

    megabytes = flowseer.peak_megabytes()
    truth = traffic.truth(last)
    # In a full run the hour has to be out by now, or its close was not all within the measured time.
    if bench.short:
        published.wait(truth, flowseer)
    flowseer.kill()
    published.check(truth)

    spans = {"All": range(first + 1, last + 1), "From the close": range(close, min(close + 15, last + 1))}
    millis = {
        f"{name}: {len(span)}": [
            1000 * (arrivals[origin, stream] - behind - origin) for origin in span for stream in STREAMS
        ]
        for name, span in spans.items()
    }
    written = Counter[str]()
    for message in read(bench, starts):
        written[(message.topic() or "").split(".")[1]] += size(message)
    bench.delete(published.prefix)
    return Result(millis, steady, whole, megabytes, written)


def run(bench: Bench) -> None:
    devices, rate, live = (1_000, 2_000, 6) if bench.short else (100_000, 100_000, 150)
    live = bench.options.seconds or live
    if not bench.short:
        # A new broker is slow until its JVM has compiled the paths of a transaction.
        measure(bench, bench.options.reference, devices, rate, WARM_UP_SECONDS)
    results = {"flowseer": measure(bench, None, devices, rate, live)}
    if bench.options.reference:
        results["Reference"] = measure(bench, bench.options.reference, devices, rate, live)

    print(f"One run at {rate:,} synthetic flows/s, with {devices:,} devices:\n")
    table(
        ["Program", "Seconds", "p50, ms", "p99, ms", "Most, ms"],
        *(
            [name, span, *(f"{each:,.0f}" for each in np.percentile(millis, [50, 99, 100]))]
            for name, result in results.items()
            for span, millis in result.millis.items()
        ),
    )

    print("\nShares of a core. The broker's includes taking in the flows, and leaves out its JIT compiler:\n")
    table(
        ["Program", "Seconds", "Its CPU", "Broker's", "Together"],
        *(
            [
                name,
                f"{span}: {used.wall:.0f}",
                f"{used.flowseer / used.wall:.1%}",
                f"{used.broker / used.wall:.1%}",
                f"{used.cores:.1%}",
            ]
            for name, result in results.items()
            for span, used in (("Steady, before the close", result.steady), ("All", result.whole))
        ),
    )
    if reference := results.get("Reference"):
        ratio = results["flowseer"].steady.cores / reference.steady.cores
        print(f"\nSteady, the sum with flowseer is {ratio:.2f} times that with the reference.")
    peaks = (f"{name} {result.peak_megabytes:,.0f} MB" for name, result in results.items())
    print(f"\nPeak memory: {', '.join(peaks)}.")

    print("\nKeys and values written with one close (there is one an hour), uncompressed:\n")
    table(
        ["Program", "Topic", "kB", "Bytes/s"],
        *(
            [name, topic, f"{written / 1000:,.0f}", f"{written / result.whole.wall:,.0f}"]
            for name, result in results.items()
            for topic, written in result.written.most_common()
        ),
    )
