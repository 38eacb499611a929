"""Runs the benchmarks that are named, or all, and prints their results as Markdown."""

import argparse
import tempfile
from pathlib import Path

from . import lookup
from .bench import Bench

BENCHMARKS = {"lookup": lookup}


def main() -> None:
    listing = "\n".join(
        f"{name:12}{(module.__doc__ or '').splitlines()[0]}" for name, module in BENCHMARKS.items()
    )
    parser = argparse.ArgumentParser(
        "./just bench", description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--runs", type=int, default=3, help="how often each is repeated")
    parser.add_argument(
        "--short", action="store_true", help="tiny workloads on the debug build, to try the benchmarks"
    )
    args = parser.parse_args()
    if unknown := set(args.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {', '.join(unknown)}")
    for name in args.names or BENCHMARKS:
        with tempfile.TemporaryDirectory() as folder, Bench(Path(folder), args.runs, args.short) as bench:
            print(f"\n## {name}\n", flush=True)
            BENCHMARKS[name].run(bench)


main()
