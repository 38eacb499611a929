"""The device state that a close writes at 200,000 devices, with and without one 24-hour record."""

from dataclasses import replace

from .bench import Bench, table
from .close import ClosingHour, seed
from .outputs import Published
from .traffic import Traffic, Workload


def measure(bench: Bench, published: Published, traffic: Traffic) -> tuple[int, int]:
    hour = ClosingHour(bench, published, traffic)
    hour.close()
    written = hour.state_bytes()
    bench.delete(published.prefix)
    return written


def run(bench: Bench) -> None:
    rows = []
    for devices in bench.options.devices or [1_600 if bench.short else 200_000]:
        plain = Traffic(Workload(devices, 3 * devices))
        revising = Traffic(replace(plain.workload, day_long_record=True), plain.hour)
        # Sizes do not vary as times do, so one run is enough.
        first, second = seed(bench, plain, 2)
        written = zip(measure(bench, first, plain), measure(bench, second, revising), strict=True)
        for span, (without, with_record) in zip(["The close", "Since the first flow"], written, strict=True):
            sizes = (f"{size / 2**20:,.2f}" for size in (without, with_record))
            rows.append([f"{devices:,}", span, *sizes, f"{with_record / without:.2f}x"])
    print("Keys and values written to the state topic, uncompressed, after a synthetic week:\n")
    table(["Devices", "Written", "Without the record, MB", "With it, MB", "Ratio"], *rows)
