"""The telemetry paper's study: how much training data a stream needs, which, and how fresh.

Every model is tested on the same hours of the last whole day, and knows nothing from the hour of its test on.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch

from ..errors import UserError
from ..series import Indices
from .sarima import Sarima
from .schemes import SLACK_SECONDS, Scheme
from .scores import rmspe
from .train import MAX_VALIDATION_CASES, cases_of, predict, train_rates
from .windows import CONTEXT, DAY, HOUR, WEEK, Counts, Stream

log = logging.getLogger(__name__)

AMOUNTS = [Scheme("LGW", hours) for hours in (1, 6, 24, 72, 168)]
SELECTIONS = [
    Scheme("LHW", 1),
    Scheme("LHW", 6),
    Scheme("LHI", 1),
    Scheme("LHI", 4),
    Scheme("SHW", 1),
    Scheme("SHW", 6),
]
FRESH = Scheme("LGW", 24)
AGES_IN_WEEKS = (1, 3, 7)
MAX_CASES = 200_000


def ndd(windows: Counts) -> Counts:
    """The paper's measure of how hard a window is: its range over its peak, negative where it falls."""
    peak, direction = windows.max(axis=1), np.sign(windows.argmax(axis=1) - windows.argmin(axis=1))
    return np.asarray(np.ptp(windows, axis=1) / np.maximum(peak, 1) * direction, float)


@dataclass
class Study:
    stream: Stream
    # The hours of day that get models of their own.
    hours: list[int]
    shape: str | None
    steps: int
    epochs: int
    seed: int
    # One row for each forecast.
    parts: list[pd.DataFrame] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    @property
    def day(self) -> int:
        """The first second of the last 24 whole hours."""
        length = len(self.stream.counts)
        return length - (self.stream.first + length) % HOUR - DAY

    def run(self) -> pd.DataFrame:
        stream, day = self.stream, self.day
        if day < HOUR:
            raise UserError(
                f"the study needs 25 whole hours of {stream.name!r}, and eight weeks for all its parts; "
                f"it has {max(0, day + DAY) // HOUR} before its last clock hour"
            )
        origins = stream.origins(range(day, day + DAY), self.steps)[:: self.steps]
        of_hour = {hour: origins[stream.hours_of_day(origins) == hour] for hour in self.hours}
        of_hour = {hour: tested for hour, tested in of_hour.items() if len(tested)}
        if not of_hour:
            raise UserError(
                f"the hours {self.hours} of the last day of {stream.name!r} are gaps; see --hours"
            )
        recent_mean = stream.around(origins, -30, 0).mean(axis=1, keepdims=True)
        self.score("baseline", "30-second mean", origins, recent_mean, 0)
        for scheme in AMOUNTS:
            self.trial("amount", str(scheme), scheme, [(scheme.seconds(day, day), origins)])
        for weeks in AGES_IN_WEEKS:
            name = f"{FRESH}, {weeks} week{'s' * (weeks > 1)} old"
            self.trial("age", name, FRESH, [(FRESH.seconds(day, day - weeks * WEEK), origins)])
        starts = {hour: day + (hour * HOUR - stream.first - day) % DAY for hour in of_hour}
        for scheme in SELECTIONS:
            plans = [(scheme.seconds(start, start), of_hour[hour]) for hour, start in starts.items()]
            self.trial("selection", str(scheme), scheme, plans)
        return pd.concat(self.parts, ignore_index=True)

    def trial(self, part: str, name: str, scheme: Scheme, plans: list[tuple[list[range], Indices]]) -> None:
        """A plan is one model's training time and its test. All are scored or none, since hours differ."""
        results = []
        try:
            if (lacking := -min(seconds[0].start for seconds, _ in plans)) > SLACK_SECONDS:
                raise UserError(f"it needs {lacking / HOUR:.1f} more hours")
            for seconds, origins in plans:
                started = time.perf_counter()
                forecast = self.fit(scheme, seconds)
                results.append((origins, time.perf_counter() - started, forecast(origins)))
        except UserError as reason:
            self.skipped.append(f"{name}: {reason}")
            return
        log.info("%s: %s is done", part, name)
        for origins, took, forecasts in results:
            self.score(part, name, origins, forecasts, took)

    def fit(self, scheme: Scheme, seconds: list[range]) -> Callable[[Indices], Counts]:
        stream, steps = self.stream, self.steps
        known = np.concatenate([stream.origins(part, steps) for part in seconds])
        if len(known) == 0:
            raise UserError("its training time is a gap")
        if scheme.kind == "SHW":
            rival = Sarima.search(stream.counts[max(seconds[0].start, 0) : seconds[0].stop])
            return lambda origins: rival.forecast(stream.counts, origins, steps)
        cut = int(0.85 * len(known))
        train, validation = (
            cases_of([(stream, known[: cut - steps])], steps, MAX_CASES),
            cases_of([(stream, known[cut:])], steps, MAX_VALIDATION_CASES),
        )
        model = train_rates(train, validation, self.shape, self.epochs, self.seed)
        return lambda origins: predict(
            model,
            torch.from_numpy(stream.around(origins, -CONTEXT, 0)),
            torch.from_numpy(stream.first + origins[:, None]),
        ).numpy()

    def score(
        self, part: str, name: str, origins: Indices, forecast: Counts, training_seconds: float
    ) -> None:
        stream = self.stream
        columns = {
            "hour": stream.hours_of_day(origins),
            "rmspe": rmspe(forecast, stream.around(origins, 0, self.steps)),
            "ndd": ndd(stream.around(origins, -CONTEXT, 0)),
        }
        self.parts.append(pd.DataFrame(columns).assign(part=part, model=name, training_s=training_seconds))
