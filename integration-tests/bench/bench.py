"""What all benchmarks use: processes and their cost, topics, and tables of results."""

import os
import re
import statistics
import subprocess
import time
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self, TypeVar

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

T = TypeVar("T")


def wait_until(what: str, find: Callable[[], T | None], seconds: float = 600) -> T:
    deadline = time.monotonic() + seconds
    while not (found := find()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.02)
    return found


def spread(values: Sequence[float], digits: int = 2) -> str:
    """The median, with the least and the most."""
    return f"{statistics.median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def table(*rows: Sequence[str]) -> None:
    for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]:
        print(f"| {' | '.join(row)} |", flush=True)


class Process:
    def __init__(self, command: Sequence[str | Path], environment: dict[str, str], log: Path) -> None:
        self.log = log
        with log.open("wb") as file:
            self.child = subprocess.Popen(command, env=environment, cwd=log.parent, stdout=file, stderr=file)

    def wait_for(self, pattern: str) -> re.Match[str]:
        def find() -> re.Match[str] | None:
            ended, found = self.child.poll() is not None, re.search(pattern, self.log.read_text())
            if ended and not found:
                raise RuntimeError(self.log.read_text())
            return found

        return wait_until(f"the log says {pattern!r}", find)

    def peak_megabytes(self) -> float:
        return int(Path(f"/proc/{self.child.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


class Bench:
    def __init__(self, folder: Path, runs: int, short: bool) -> None:
        self.folder, self.runs, self.short = folder, runs, short
        self.brokers = os.environ["FLOWSEER_KAFKA__BROKERS"]
        self.binaries = Path(os.environ["CARGO_TARGET_DIR"]) / ("debug" if short else "release")
        self.admin = AdminClient({"bootstrap.servers": self.brokers})
        self.processes: list[Process] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.child.kill()
            process.child.wait()

    def prefix(self) -> str:
        return f"bench-{uuid.uuid4().hex[:8]}"

    def create(self, topic: str, partitions: int) -> None:
        self.admin.create_topics([NewTopic(topic, partitions)])[topic].result()

    def spawn(self, *command: str | Path, **environment: str) -> Process:
        log = self.folder / f"process-{len(self.processes)}.log"
        self.processes.append(Process(command, os.environ | environment, log))
        return self.processes[-1]

    def flowseer(self, arguments: str, **settings: str) -> Process:
        """A setting is given as `kafka__prefix="name"`."""
        environment = {f"FLOWSEER_{name.upper()}": value for name, value in settings.items()}
        return self.spawn(self.binaries / "flowseer", *arguments.split(), **environment)
