"""Timing two pieces of work against each other."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

ROUNDS = 9
# A card at its power limit settles on a clock within a few hundredths of a second. In a shorter
# sample, each side would run at the clock that the other had earned.
SAMPLE_SECONDS = 0.1
# That clock swings by several percent about once a second, so level sides need many rounds.
LONG_ROUNDS = 32
# A shared host's speed drifts within that time, so work that it bounds takes shorter turns.
HOST_TURNS = 10
# Work that memory or latency bounds takes as long at any clock.
STEADY_SAMPLE_SECONDS = 0.02

# Does the work at least that many times, and waits. It returns the seconds for one, if the device
# has timed them.
Work = Callable[[int], float | None]


@dataclass(frozen=True)
class Timing:
    """Seconds for one repeat of the work, a sample a round."""

    samples: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.samples)


def alternate(
    *sides: Work, is_host_bound: bool = False, is_steady: bool = False, rounds: int = ROUNDS
) -> list[Timing]:
    """Time each side once a round, in rotating order, so that all meet the same clocks and heat."""
    for side in sides:
        side(3)
    turns = HOST_TURNS if is_host_bound else 1
    seconds = STEADY_SAMPLE_SECONDS if is_steady else SAMPLE_SECONDS / turns
    repeats = [max(1, round(seconds / _seconds_each(side, 10))) for side in sides]
    timings = [Timing([]) for _ in sides]
    if not is_steady:
        # Otherwise the first side would meet a card that has not yet reached its power limit.
        for side, count in zip(sides, repeats, strict=True):
            side(count)
    for first in range(rounds * turns):
        for turn in range(len(sides)):
            index = (first + turn) % len(sides)
            timings[index].samples.append(_seconds_each(sides[index], repeats[index]))
    return timings


def fastest(sides: dict[str, Work]) -> tuple[str, Work]:
    """Return the side whose best of three short turns is the quickest."""
    samples = [(_seconds_each(side, 3), name) for _ in range(3) for name, side in sides.items()]
    name = min(samples)[1]
    return name, sides[name]


def _seconds_each(side: Work, repeats: int) -> float:
    start = time.perf_counter()
    return side(repeats) or (time.perf_counter() - start) / repeats
