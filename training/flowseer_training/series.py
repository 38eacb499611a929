"""Reads a backtest's folder, so that models learn from exactly what the pipeline would show them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from numpy.typing import NDArray

from .errors import UserError

FORMAT_VERSION = b"1"
HOUR = pd.Timedelta(hours=1)

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]


def checked_path(folder: Path, name: str) -> Path:
    path = folder / f"{name}.parquet"
    if not path.exists():
        raise UserError(f"{path} is missing; make it with `flowseer backtest FILE... --out DIR`")
    version = (pq.read_schema(path).metadata or {}).get(b"flowseer.format")
    if version != FORMAT_VERSION:
        raise UserError(f"{path} has format {version!r}, and this release reads {FORMAT_VERSION!r}")
    return path


def read_table(folder: Path, name: str) -> pd.DataFrame:
    return pd.read_parquet(checked_path(folder, name))


@dataclass
class HourlySeries:
    """Hours are columns, counted from `first`. An origin is the index of its step 1."""

    first: pd.Timestamp
    definitions: dict[str, Any]
    volumes: Floats
    elephant: NDArray[np.bool_]
    thresholds: Floats
    observed: Floats
    # as_it_stood[n] has each volume as it was n closes after its own; later than that it was final.
    as_it_stood: list[Floats]

    @classmethod
    def load(cls, folder: Path) -> "HourlySeries":
        hours, rows, revisions = (read_table(folder, name) for name in ("thresholds", "volumes", "revisions"))
        if rows.empty:
            raise UserError(f"{folder} has no volumes; check `devices.networks`")
        first = hours["hour"].min()
        devices = pd.Index(sorted(rows["device"].unique()))

        def index(times: "pd.Series[Any]") -> Indices:
            return np.asarray((times - first) // HOUR, np.int64)

        def by_hour(column: str) -> Floats:
            values = np.zeros(index(hours["hour"]).max() + 1, np.float32)
            values[index(hours["hour"])] = hours[column]
            return values

        thresholds = by_hour("bytes")

        def matrix(table: pd.DataFrame, column: str, base: Floats | None = None) -> Floats:
            values = np.zeros((len(devices), len(thresholds)), np.float32) if base is None else base.copy()
            values[devices.get_indexer(pd.Index(table["device"])), index(table["hour"])] = table[column]
            return values

        age = index(revisions["as_of"]) - index(revisions["hour"]) - 1
        as_it_stood: list[Floats] = []
        for closes in range(age.max(initial=0)):
            if closes == 0:
                as_it_stood.append(matrix(rows, "bytes_at_close"))
            else:
                as_it_stood.append(matrix(revisions[age == closes], "bytes", as_it_stood[-1]))
        definitions = json.loads((folder / "scores.json").read_text())["definitions"]
        volumes, elephant = matrix(rows, "bytes"), matrix(rows, "elephant") > 0
        observed = by_hour("observed")
        # The folder does not say whose devices a dead collector hid, so its hours are partial for all.
        gaps_file = folder / "gaps.parquet"
        gaps = pd.read_parquet(gaps_file) if gaps_file.exists() else pd.DataFrame()
        if "exporters" in gaps:
            outages = gaps[gaps["exporters"].notna()]
            for hour, length in zip(index(outages["start"]), outages["end"] - outages["start"], strict=True):
                if 0 <= hour < len(observed):
                    observed[hour] = min(observed[hour], 1 - length / HOUR)
        return cls(first, definitions, volumes, elephant, thresholds, observed, as_it_stood)

    def origin(self, time: str) -> int:
        return int((pd.Timestamp(time) - self.first) // HOUR)

    def time(self, origin: int) -> pd.Timestamp:
        return self.first + int(origin) * HOUR

    def windows(self, devices: Indices, origins: Indices, context: int) -> tuple[Floats, Floats, Floats]:
        """Volumes, thresholds and observed shares of the hours before each origin, as known at it."""
        hours = origins[:, None] + np.arange(-context, 0)
        inside, hours = hours >= 0, hours.clip(0)
        volumes = self.volumes[devices[:, None], hours]
        for closes, earlier in enumerate(self.as_it_stood[:context]):
            volumes[:, -1 - closes] = earlier[devices, hours[:, -1 - closes]]
        return volumes * inside, self.thresholds[hours] * inside, self.observed[hours] * inside

    def cases(self, start: int, end: int, context: int, steps: int) -> tuple[Indices, Indices]:
        """Every tracked device at every origin whose steps are all whole hours from `start` to `end`."""
        origins = np.arange(max(start, 1), min(end, len(self.observed)) - steps + 1)
        origins = origins[(self.observed[origins[:, None] + np.arange(steps)] >= 1).all(axis=1)]
        active_before = np.pad((self.volumes > 0).cumsum(axis=1), ((0, 0), (1, 0)))
        tracked = active_before[:, origins] > active_before[:, (origins - context).clip(0)]
        devices, columns = np.nonzero(tracked)
        return devices, origins[columns]
