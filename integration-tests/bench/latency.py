"""Live: from a second's end to its forecast at a read_committed reader, across an hour's close."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
from confluent_kafka import Consumer, TopicPartition

from .bench import Bench, Process, table
from .outputs import Published, partitions, read, reader, seconds
from .traffic import GRACE, HOUR, Traffic, Workload
from .workload import PARTITIONS, Collector

# The first forecast needs 150 seconds.
HISTORY = 160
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


def ends(consumer: Consumer, starts: list[TopicPartition]) -> list[TopicPartition]:
    return [
        TopicPartition(each.topic, each.partition, consumer.get_watermark_offsets(each)[1]) for each in starts
    ]


def run(bench: Bench) -> None:
    devices, rate, live = (1_000, 2_000, 6) if bench.short else (100_000, 100_000, 150)
    # The hour closes in the middle of the live time. One more second brings the heartbeat that ends it.
    total = HISTORY + live + 1
    traffic = Traffic(Workload(devices, total * rate, rate, overrun=GRACE + live // 2 + 1))
    first, last = traffic.start + HISTORY, traffic.start + HISTORY + live

    published = Published(bench)
    flows, forecasts = (f"{published.prefix}.{name}.v1" for name in ("flows", "rate-forecasts"))
    bench.create(flows, PARTITIONS)
    bench.create(forecasts, 1)
    collector = PacedCollector(bench.brokers, flows, traffic, {})
    collector.write_until(first)
    flowseer = bench.flowseer("run", kafka__prefix=published.prefix)

    with closing(reader(bench, partitions(bench, [forecasts]))) as consumer, ThreadPoolExecutor() as threads:
        watch(consumer, flowseer, first - 1)
        starts = ends(consumer, partitions(bench, bench.topics(published.prefix)))
        flowseer.forget_peak()
        cpu, broker, started = flowseer.cpu(), bench.broker_cpu(), time.monotonic()
        watching = threads.submit(watch, consumer, flowseer, last)
        collector.behind = behind = started - first
        collector.write_until(traffic.end, step_millis=50)
        arrivals, wall = watching.result(), time.monotonic() - started
    cpu, broker = flowseer.cpu().since(cpu), bench.broker_cpu().since(broker)

    megabytes = flowseer.peak_megabytes()
    truth = traffic.truth(last)
    # In a full run the hour has to be out by now, or its close was not all within the measured time.
    if bench.short:
        published.wait(truth, flowseer)
    flowseer.kill()
    published.check(truth)

    close = traffic.hour + HOUR + GRACE
    spans = {"All": range(first + 1, last + 1), "From the close": range(close, min(close + 15, last + 1))}
    rows = []
    for name, span in spans.items():
        millis = [
            1000 * (arrivals[origin, stream] - behind - origin) for origin in span for stream in STREAMS
        ]
        rows.append(
            [f"{name}: {len(span)}", *(f"{each:,.0f}" for each in np.percentile(millis, [50, 99, 100]))]
        )
    print(f"One run at {rate:,} flows/s, with {devices:,} devices:\n")
    table(["Seconds", "p50, ms", "p99, ms", "Most, ms"], *rows)
    print(f"\nflowseer used {cpu.total / wall:.1%} of a core, and the broker {broker.total / wall:.1%}.")
    print(f"flowseer's peak memory in that time was {megabytes:,.0f} MB.")

    written = Counter[str]()
    for message in read(bench, starts):
        written[message.topic() or ""] += len(message.key() or b"") + len(message)
    print(f"\nKeys and values written in {wall:.0f} s with one close (there is one an hour), uncompressed:\n")
    table(
        ["Topic", "kB", "Bytes/s"],
        *(
            [topic.split(".")[1], f"{size / 1000:,.0f}", f"{size / wall:,.0f}"]
            for topic, size in written.most_common()
        ),
    )
    bench.delete(published.prefix)
