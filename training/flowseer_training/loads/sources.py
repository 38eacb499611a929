"""The kinds of traffic that synthetic links are made of. Each lasts three weeks, at a level near 1."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.signal import lfilter
from scipy.special import expit

from .windows import DAY, HOUR, WEEK

LENGTH = 3 * WEEK
TIMES = np.arange(LENGTH)
# A link may begin at any time of day, so it touches more dates than it has days.
DATES = LENGTH // DAY + 2

Curve = NDArray[np.float64]


def between(rng: Generator, low: float, high: float) -> float:
    """Each order of magnitude is as likely as the next."""
    return float(low * (high / low) ** rng.random())


def drift(rng: Generator, memory: float, length: int = LENGTH, jumpy: bool = False) -> Curve:
    """Noise with a spread of about 1, which forgets its past in `memory` steps."""
    kept = np.exp(-1 / memory)
    shocks = rng.standard_t(4, length).clip(-8, 8) / 1.4 if jumpy else rng.standard_normal(length)
    shocks[1:] *= np.sqrt(1 - kept**2)
    return np.asarray(lfilter([1], [1, -kept], shocks))


def noise(rng: Generator, size: float, activity: Curve | None = None) -> Curve:
    """A factor that varies over minutes, hours and days. Quiet times have fewer users to average over."""
    fast = drift(rng, between(rng, 0.1, 3), jumpy=rng.random() < 0.7)
    fast += between(rng, 0.2, 2) * drift(rng, between(rng, 3, 30), jumpy=rng.random() < 0.5)
    fast *= np.exp(rng.uniform(0, 0.4) * drift(rng, between(rng, HOUR, 3 * DAY)))
    if activity is not None:
        fast *= (activity / activity.mean()).clip(0.1) ** rng.uniform(-0.5, 0.15)
    slow = between(rng, 0.15, 2) * drift(rng, between(rng, 30, 300))
    slow += between(rng, 0.1, 1.5) * drift(rng, between(rng, DAY, 2 * WEEK))
    return np.asarray(np.exp(2.5 * np.tanh((size * fast + min(size, 0.25) * slow) / 2.5)))


class Calendar(NamedTuple):
    """The local time of each window, and what kind of day each date is."""

    clock: NDArray[np.int64]
    weekdays: NDArray[np.int64]
    days_off: NDArray[np.bool_]

    @classmethod
    def draw(cls, rng: Generator) -> "Calendar":
        clock = TIMES + rng.integers(DAY)
        if rng.random() < 0.04:  # Summer time begins or ends.
            clock = clock + HOUR * ((rng.integers(LENGTH) < TIMES) ^ (rng.random() < 0.5))
        weekdays = (np.arange(DATES) + rng.integers(7)) % 7
        holidays = rng.random(DATES) < rng.choice([0, 0.03, 0.08])
        return cls(clock, weekdays, holidays | (weekdays >= rng.choice([5, 6, 7], p=[0.88, 0.04, 0.08])))


def day_shapes(rng: Generator, calendar: Calendar, kind: str) -> Curve:
    """[DATES, DAY], from four in the morning, when one day's activity has ended and the next not begun."""
    hours = 4 + np.arange(DAY) / HOUR + between(rng, 0.02, 0.3) * rng.standard_normal((DATES, 1))
    off, friday = calendar.days_off[:, None], calendar.weekdays[:, None] == 4

    def span(start: float | Curve, end: float | Curve, edge: float) -> Curve:
        return np.asarray(expit((hours - start) / edge) * expit((end - hours) / edge / rng.uniform(0.8, 2)))

    def bump(at: float, width: float) -> Curve:
        return np.asarray(np.exp((np.cos((hours - at) * np.pi / 12) - 1) * (3.8 / width) ** 2))

    if kind == "office":
        end = rng.uniform(15.5, 20) - friday * rng.uniform(0, 1.5)
        shape = span(rng.uniform(7, 10), end, between(rng, 0.15, 1.2))
        shape *= 1 - rng.uniform(-0.1, 0.35) * bump(rng.uniform(12, 13.5), rng.uniform(0.4, 1.2))
        return np.asarray(shape * np.where(off, between(rng, 0.01, 0.4), 1))
    if kind == "homes":
        waking = rng.uniform(6.5, 10) + off * rng.uniform(0, 2.5)
        daytime = rng.uniform(0.3, 1) * np.where(off, rng.uniform(0.8, 1.5), 1)
        evening = rng.uniform(0, 1) * bump(rng.uniform(19, 22.5), rng.uniform(1.2, 3.5))
        shape = daytime * span(waking, rng.uniform(22.5, 25.5), rng.uniform(0.5, 1.6)) + evening
        return np.asarray(shape * np.where(off, rng.uniform(0.6, 1.2), 1))
    shape = np.sum([rng.random() * bump(rng.uniform(0, 24), between(rng, 0.7, 6)) for _ in range(4)], axis=0)
    return np.asarray(shape * np.where(off, rng.choice([1, rng.uniform(0.3, 1.2)]), 1))


def rhythm(rng: Generator, calendar: Calendar) -> Curve:
    """What one to three populations do through the week, above a base that never sleeps."""
    total = np.zeros(LENGTH)
    for kind in rng.choice(["office", "homes", "other"], rng.integers(1, 4), p=[0.42, 0.38, 0.2]):
        habits = between(rng, 0.01, 0.15) * rng.standard_normal(7)[calendar.weekdays]
        moods = between(rng, 0.015, 0.25) * drift(rng, between(rng, 0.3, 5), DATES, jumpy=True)
        levels = np.interp(calendar.clock / DAY - 0.5, np.arange(DATES), np.exp(habits + moods))
        total += between(rng, 0.2, 1) * levels * day_shapes(rng, calendar, kind).ravel()[calendar.clock]
    total = total / total.mean() + between(rng, 0.04, 2)
    # Every link has small habits of its own, which return each day.
    quirks = between(rng, 0.003, 0.06) * drift(rng, between(rng, 1, 20), DAY)
    return np.asarray(total / total.mean() * np.exp(quirks[calendar.clock % DAY]))


def transfers(starts: Curve, durations: Curve, rates: Curve) -> Curve:
    """The load of transfers at steady rates. They may start and end within a window."""
    changes = np.zeros(LENGTH + 2)
    for times, change in ((starts, rates), (starts + durations, -rates)):
        part, whole = np.modf(times.clip(0, LENGTH))
        changes += np.bincount(whole.astype(int), change * (1 - part), LENGTH + 2)
        changes += np.bincount(whole.astype(int) + 1, change * part, LENGTH + 2)
    load = changes.cumsum()[:LENGTH]
    # What the running sum leaves between transfers is rounding error.
    return np.where(load > 1e-9 * load.max(), load, 0)


def scheduled_job(rng: Generator, calendar: Calendar) -> Curve:
    """A backup, a replication or a poll."""
    periods = [2, 3, 4, 6, HOUR, 2 * HOUR, 3 * HOUR, 4 * HOUR, 6 * HOUR, 12 * HOUR, DAY, WEEK]
    odds = np.array([1, 2, 0.5, 2, 6, 1.5, 0.7, 1, 1, 1, 14, 2])
    period = rng.choice(periods, p=odds / odds.sum()) if rng.random() < 0.95 else between(rng, 3, DAY)
    due = np.arange(rng.uniform(0, period), calendar.clock.max(), period)
    dates, count = (due // DAY).astype(int), len(due)
    duration = between(rng, 0.2, min(period / 2.5, 1.2 * DAY if period == WEEK else 7 * HOUR))
    lateness = between(rng, 0.01, 1 + min(period, DAY) / 60) * rng.exponential(size=count)
    sizes = np.exp(between(rng, 0.03, 1) * drift(rng, between(rng, 0.2, 10), count))
    if rng.random() < 0.25:  # A full backup, once a week.
        sizes *= np.where(calendar.weekdays[dates] == rng.integers(7), between(rng, 1.5, 8), 1)
    runs = rng.random(count) > rng.choice([0, 0, 0.05, 0.3])
    if rng.random() < 0.25:
        runs &= ~calendar.days_off[dates]
    if period < DAY / 4 and rng.random() < 0.35:  # It copies what people changed.
        sizes *= rhythm(rng, calendar)[due.astype(int).clip(max=LENGTH - 1)] ** rng.uniform(1, 2.5)
    stretch = rng.random()
    starts = np.interp(due, calendar.clock, TIMES, left=-DAY) + lateness
    load = transfers(starts, duration * sizes**stretch, runs * sizes ** (1 - stretch))
    return np.asarray(load * min(period / duration, 100) ** 0.8 * noise(rng, between(rng, 0.01, 0.4)))


def on_off_source(rng: Generator, activity: Curve) -> Curve:
    """Transfers at random times, with heavy-tailed lengths and sizes. They come in busy spells."""
    pause = between(rng, 2, 4 * DAY)
    duration = between(rng, 0.1, min(pause, DAY / 2))
    spells = rng.uniform(0, 1.5) * drift(rng, between(rng, HOUR, 3 * DAY))
    chances = activity ** rng.choice([0, 1, 2]) * np.exp(spells)
    starts = np.repeat(TIMES, rng.poisson(chances / chances.mean() / pause))
    count = len(starts)
    durations = (duration * (0.3 + rng.pareto(rng.uniform(1.2, 3), count))).clip(max=3 * DAY)
    spread = rng.uniform(0.05, 1.5)
    rates = np.exp(spread * rng.standard_normal(count).clip(max=3) - spread**2 / 2)
    load = transfers(starts + rng.random(count), durations, rates)
    return np.asarray(load * min(pause / duration, 100) ** 0.8 * noise(rng, between(rng, 0.02, 0.6)))
