"""Generated traffic of several shapes, each from a seed."""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from autoscaler.tools.traces.trace import Service, Trace
from decider.load.columns import Array

Chance = np.random.Generator


class Shape(NamedTuple):
    # Requests a second, for each of these seconds.
    rates: Callable[[Array, Chance], Array]
    service_s: float
    # Of the logarithm of a request's duration.
    spread: float
    start_s: float
    hours: float = 1.5


def _steady(rate: float) -> Callable[[Array, Chance], Array]:
    return lambda seconds, _: np.full(len(seconds), rate)


def _wave(mean: float, period_s: float) -> Callable[[Array, Chance], Array]:
    return lambda seconds, chance: mean * (1 + 0.7 * np.sin(2 * np.pi * (seconds / period_s + chance.random())))


def _ramp(seconds: Array, _: Chance) -> Array:
    return np.interp(seconds, [0, len(seconds) / 2, len(seconds)], [2, 20, 2])


def _drift(memory_s: float, spread: float) -> Callable[[Array, Chance], Array]:
    def rates(seconds: Array, chance: Chance) -> Array:
        kernel = np.exp(-np.arange(5 * memory_s) / memory_s)
        noise = np.convolve(chance.normal(size=len(seconds) + len(kernel) - 1), kernel, "valid")
        walk: Array = 6 * np.exp(spread * noise / np.sqrt(kernel @ kernel))
        return walk

    return rates


def _bursts(base: float, high: float, on_s: float, off_s: float) -> Callable[[Array, Chance], Array]:
    def rates(seconds: Array, chance: Chance) -> Array:
        result, at = np.full(len(seconds), float(base)), 0
        while at < len(seconds):
            length = int(on_s * chance.uniform(0.5, 1.5))
            result[at : at + length] += high * chance.lognormal(0, 0.25)
            at += length + int(chance.exponential(off_s))
        return result

    return rates


def _steps(seconds: Array, chance: Chance) -> Array:
    levels: Array = chance.uniform(4, 12, len(seconds) // 240 + 1)[seconds // 240]
    return levels


SHAPES = {
    "steady, long requests": Shape(_steady(4), 8, 0.7, 30),
    "steady, short requests": Shape(_steady(40), 0.4, 0.5, 30),
    "steady, light": Shape(_steady(0.5), 3, 0.7, 30),
    "a request every 2 minutes": Shape(_steady(1 / 120), 2, 0.5, 30, hours=12),
    "20-minute waves": Shape(_wave(8, 1200), 3, 0.6, 30),
    "2-hour waves": Shape(_wave(10, 7200), 2, 0.6, 60, hours=4),
    "up and down": Shape(_ramp, 2, 0.6, 30),
    "slow drift": Shape(_drift(600, 0.4), 3, 0.6, 30),
    "quick drift": Shape(_drift(30, 0.4), 2, 0.6, 30),
    "steps": Shape(_steps, 3, 0.6, 30),
    "bursts on a base": Shape(_bursts(3, 12, 20, 120), 1.5, 0.8, 30),
    "bursts from silence": Shape(_bursts(0, 15, 40, 100), 1, 0.8, 30),
    "long bursts, quick start": Shape(_bursts(2, 10, 200, 400), 2, 0.6, 5),
    "waves, slow start": Shape(_wave(3, 5400), 10, 0.6, 180, hours=4),
}


def generate(name: str, seed: int) -> Trace:
    shape, chance = SHAPES[name], np.random.default_rng([seed, zlib.crc32(name.encode())])
    seconds = np.arange(int(shape.hours * 3600))
    counts = chance.poisson(shape.rates(seconds, chance))
    times = np.sort(np.repeat(seconds, counts) + chance.random(counts.sum()))
    durations = shape.service_s * chance.lognormal(-(shape.spread**2) / 2, shape.spread, len(times))
    return Trace((Service(name, times, durations),), 0, float(times[-1]))
