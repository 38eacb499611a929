"""Links made from real traffic. There is little of it, so it is recombined until no stretch can be learnt by
heart."""

from collections.abc import Iterable

import numpy as np
from numpy.random import Generator
from scipy.interpolate import CubicSpline

from ..series import Floats
from .sources import LENGTH, TIMES, Calendar, Curve, between, noise, rhythm
from .synthetic import machines, with_gaps
from .windows import HOUR, WEEK


def remix(rng: Generator, loads: Floats) -> Curve:
    """A sum of a few real links, each moved by some days and hours, and at times with synthetic sources."""
    total, weeks = np.zeros(LENGTH), loads.shape[1] // WEEK
    for row in rng.integers(len(loads), size=rng.choice([1, 2, 3, 4], p=[0.3, 0.4, 0.2, 0.1])):
        # Wrapping around after whole weeks keeps the weekly rhythm.
        first = rng.integers(loads.shape[1] - weeks * WEEK + 1)
        part = loads[row, first + (TIMES + rng.integers(weeks * WEEK)) % (weeks * WEEK)].astype(float)
        total += between(rng, 0.2, 1) * (part / np.nanmean(part)) ** rng.uniform(0.7, 1.15)
    if rng.random() < 0.5:
        calendar = Calendar.draw(rng)
        total += machines(rng, calendar, rhythm(rng, calendar), rng.poisson(1), rng.poisson(1)) / 2
    return total * noise(rng, between(rng, 0.01, 0.15))


def from_hours(rng: Generator, volumes: Floats) -> Curve:
    """The hourly curve of some real devices together, with synthetic detail within the hours."""
    hours = LENGTH // HOUR + 2
    first = rng.integers(volumes.shape[1] - hours + 1)
    chosen = volumes[rng.integers(len(volumes), size=round(between(rng, 100, 2000))), first : first + hours]
    # Evening the devices out makes a thousand of them as smooth as a backbone's million.
    shares = (chosen / (chosen.mean(axis=1, keepdims=True) + 1)) ** rng.uniform(0.25, 0.6)
    curve = np.log(shares.mean(axis=0) + 0.01) * rng.uniform(1, 2.5)
    known = np.isfinite(curve) & chosen.any(axis=0)
    curve = (
        np.interp(np.arange(hours), np.flatnonzero(known), curve[known]) if known.any() else np.zeros(hours)
    )
    # A series that is rough from hour to hour is rough within the hour too.
    roughness = np.median(np.abs(np.diff(curve, 2)))
    smooth = np.exp(CubicSpline(np.arange(hours), curve)(TIMES / HOUR + rng.random()))
    return np.asarray(smooth * noise(rng, 0.005 + roughness * rng.uniform(0.15, 0.6), smooth))


def derived_links(seeds: Iterable[int], real: Floats, hourly: bool) -> Floats:
    """[links, LENGTH], in bytes. `real` is [series, windows], or [devices, hours] if it is `hourly`."""
    make = from_hours if hourly else remix
    generators = map(np.random.default_rng, seeds)
    return np.stack([(1e9 * with_gaps(rng, make(rng, real))).astype(np.float32) for rng in generators])
