"""Rebuilds the models that ship inside the binary. `./just starters` runs this."""

import argparse
import logging
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from .devices.train import train_devices
from .loads.starter import train_starter
from .rates.train import MAX_TRAINING_CASES, MAX_VALIDATION_CASES, cases_of, export_rates, train_rates
from .rates.windows import Stream
from .series import HourlySeries, Indices

log = logging.getLogger("flowseer_training.starters")

WEEK_21, WEEK_25 = "2024-02-26T00:00Z", "2024-03-25T00:00Z"
CESNET = (
    "CESNET-TimeSeries24, ip_addresses_sample, weeks 1-20; cut-offs from weeks 21-24. "
    "J. Koumar, K. Hynek, T. Cejka, P. Siska, doi:10.5281/zenodo.13382427, CC BY 4.0"
)
TRAINING_SEEDS, VALIDATION_SEEDS = range(1000, 1600), range(2000, 2080)
RATE_STEPS = 5


def run(flowseer: Path, *arguments: object) -> None:
    result = subprocess.run([flowseer, *map(str, arguments)], capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(result.stderr)


def generated_streams(flowseer: Path, seed: int, scratch: Path) -> list[tuple[Stream, Indices]]:
    """Ten minutes of one synthetic network, with its own size, time of day and exporters."""
    rng = np.random.default_rng(seed)
    periods = rng.choice([1, 1, 1, 2, 3, 5, 10, 15, 20, 30, 60], rng.integers(1, 4)) if seed % 2 else [1]
    start = np.datetime64("2024-01-01T00:00:00") + rng.integers(7 * 86_400)
    options = {
        "seed": seed,
        "start": f"{start}Z",
        "duration": "10m",
        "flows-per-second": np.exp(rng.uniform(np.log(1), np.log(1000))),
        "flush-seconds": ",".join(map(str, periods)),
        "out": scratch / "flows.pcap",
    }
    run(flowseer, "generate", *(f"--{name}={value}" for name, value in options.items()))
    run(flowseer, "backtest", options["out"], "--only", "rates", "--out", scratch / "rates")
    return [
        (stream, stream.origins(range(len(stream.counts)), RATE_STEPS))
        for stream in Stream.load_all(scratch / "rates")
    ]


def devices_and_rates(flowseer: Path, cesnet: Path, out: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        log.info("backtesting %s", cesnet)
        run(flowseer, "backtest", cesnet, "--out", scratch / "cesnet")
        series = HourlySeries.load(scratch / "cesnet")
        validate_from, end = series.origin(WEEK_21), series.origin(WEEK_25)
        train_devices(series, range(validate_from), range(validate_from, end), out, CESNET)

        log.info("generating %d synthetic networks", len(TRAINING_SEEDS) + len(VALIDATION_SEEDS))
        train, validation = (
            cases_of(
                [part for seed in seeds for part in generated_streams(flowseer, seed, scratch)],
                RATE_STEPS,
                most,
            )
            for seeds, most in (
                (TRAINING_SEEDS, MAX_TRAINING_CASES),
                (VALIDATION_SEEDS, MAX_VALIDATION_CASES),
            )
        )
        data = f"synthetic: {len(TRAINING_SEEDS)} networks from `flowseer generate`"
        export_rates(train_rates(train, validation, portable=True), validation, data, out / "rates.onnx")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flowseer", type=Path, help="the binary; without it only loads.onnx is rebuilt")
    parser.add_argument("--cesnet", type=Path, required=True, help="CESNET's sample as a volumes table")
    parser.add_argument("--bitbrains", type=Path, required=True, help="Bitbrains' July as a table of loads")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("flowseer_training").setLevel(logging.INFO)

    if args.flowseer:
        devices_and_rates(args.flowseer, args.cesnet, args.out)
    train_starter(args.cesnet, args.bitbrains, args.out / "loads.onnx")


if __name__ == "__main__":
    main()
