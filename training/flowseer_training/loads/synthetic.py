"""Synthetic links. Little real data may go into the starter, so these have to cover what networks do."""

from collections.abc import Iterable

import numpy as np
from numpy.random import Generator

from ..series import Floats
from .sources import LENGTH, TIMES, Calendar, Curve, between, noise, on_off_source, rhythm, scheduled_job
from .windows import DAY, HOUR, WEEK


def stretch(rng: Generator, shortest: float, longest: float) -> slice:
    start = int(rng.integers(LENGTH))
    return slice(start, start + round(between(rng, shortest, longest)))


def comes_and_goes(rng: Generator, load: Curve) -> Curve:
    """Some sources are switched on or off, or grow, in the middle of the three weeks."""
    if rng.random() < 0.15:
        side = (rng.integers(LENGTH) < TIMES) ^ (rng.random() < 0.5)
        return load * np.where(side, rng.choice([0, rng.random()]), 1)
    return load


def machines(rng: Generator, calendar: Calendar, activity: Curve, jobs: int, sources: int) -> Curve:
    parts = [scheduled_job(rng, calendar) for _ in range(jobs)]
    parts += [on_off_source(rng, activity) for _ in range(sources)]
    return sum((between(rng, 0.03, 1) * comes_and_goes(rng, part) for part in parts), np.zeros(LENGTH))


def backbone(rng: Generator, calendar: Calendar, activity: Curve) -> Curve:
    """So many users that the curve is smooth."""
    extras = between(rng, 0.005, 0.15) * machines(rng, calendar, activity, rng.poisson(0.6), rng.poisson(1.2))
    return activity * noise(rng, between(rng, 0.006, 0.08), activity) + extras


def site(rng: Generator, calendar: Calendar, activity: Curve) -> Curve:
    """An office or a few homes, where single transfers show."""
    extras = between(rng, 0.05, 1.5) * machines(rng, calendar, activity, rng.poisson(1), rng.poisson(2))
    people = activity ** rng.uniform(0.8, 2)
    return np.asarray(people * noise(rng, between(rng, 0.05, 0.7), activity) + extras)


def servers(rng: Generator, calendar: Calendar, activity: Curve) -> Curve:
    """Jobs and transfers, above a steady base."""
    base = activity ** rng.choice([0, rng.random()]) * noise(rng, between(rng, 0.01, 0.35))
    return np.asarray(
        between(rng, 0.03, 2) * base + machines(rng, calendar, activity, rng.poisson(3), rng.poisson(3))
    )


def near_idle(rng: Generator, calendar: Calendar, activity: Curve) -> Curve:
    """A spare link or a single machine: silence or a few packets, and sometimes a transfer."""
    packets = between(rng, 0.01, 100)
    chatter = rng.poisson(packets * activity ** rng.integers(2)) / packets * between(rng, 1e-4, 0.3)
    extras = machines(rng, calendar, activity, rng.poisson(0.7), rng.poisson(1))
    return np.asarray(chatter * (rng.random() < 0.7) + extras)


def steady(rng: Generator, calendar: Calendar, activity: Curve) -> Curve:
    """A camera or a feed, which knows no time of day."""
    return noise(rng, between(rng, 0.002, 0.5))


KINDS = {backbone: 0.33, site: 0.22, servers: 0.35, near_idle: 0.06, steady: 0.04}


def with_incidents(rng: Generator, load: Curve) -> Curve:
    """Growth, re-routing, surges, outages and a capacity."""
    load = load * np.exp(rng.normal(0, between(rng, 0.005, 0.1)) * TIMES / WEEK)
    for _ in range(rng.poisson(0.2)):
        load[rng.integers(LENGTH) :] *= np.exp(rng.normal(0, between(rng, 0.1, 1)))
    for _ in range(rng.poisson(0.5)):
        load[stretch(rng, 2, 2 * DAY)] *= np.exp(rng.normal(0.1, between(rng, 0.1, 1)))
    for _ in range(rng.poisson(0.25)):
        load[stretch(rng, 1, 1.5 * DAY)] *= rng.choice([0, between(rng, 0.001, 0.5)])
    if rng.random() < 0.08:
        capacity = np.quantile(load[load > 0], rng.uniform(0.6, 0.99)) if load.any() else 0
        load = np.minimum(load, capacity * (1 - between(rng, 0.001, 0.03) * rng.random(LENGTH)))
    return load


def with_inexact_clock(rng: Generator, load: Curve) -> Curve:
    """A few links come from a poller whose five minutes are a little long or short."""
    if rng.random() > 0.04:
        return load
    times = TIMES * (1 + rng.normal(0, 0.012))
    return np.asarray(np.interp(times, TIMES, load, right=np.nan))


def with_gaps(rng: Generator, load: Curve) -> Curve:
    """The times when nobody was collecting."""
    load = load.copy()
    for _ in range(rng.poisson(rng.choice([0, 1, 8], p=[0.65, 0.25, 0.1]))):
        load[stretch(rng, 1, rng.choice([3 * HOUR, WEEK]))] = np.nan
    if rng.random() < 0.04:
        load[rng.random(LENGTH) < between(rng, 0.005, 0.5)] = np.nan
    return load


def synthetic_link(seed: int) -> Curve:
    rng = np.random.default_rng(seed)
    calendar = Calendar.draw(rng)
    kind = list(KINDS)[rng.choice(len(KINDS), p=list(KINDS.values()))]
    load = with_incidents(rng, kind(rng, calendar, rhythm(rng, calendar)))
    return 1e9 * with_gaps(rng, with_inexact_clock(rng, load))


def synthetic_links(seeds: Iterable[int]) -> Floats:
    """[links, LENGTH], in bytes."""
    return np.stack([synthetic_link(seed).astype(np.float32) for seed in seeds])
