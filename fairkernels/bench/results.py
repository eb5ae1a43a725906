"""What a benchmark finds, and the steps that every benchmark takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from fairkernels.bench.timing import best_times, peak_bytes

OURS = "fairkernels"


@dataclass(frozen=True)
class Entry:
    name: str
    seconds: float
    peak_bytes: int
    error: float
    """The largest error against float64, as a share of the bound that our result must keep."""


@dataclass(frozen=True)
class Result:
    title: str
    entries: list[Entry]
    """Ours first."""
    work: float
    """The fewest operations, or bytes moved, that the job takes."""
    peak_rate: float
    unit: str
    """Of `work`: "FLOP" or "B"."""

    @property
    def best_rival(self) -> Entry:
        return min(self.entries[1:], key=lambda entry: entry.seconds)

    @property
    def speedup(self) -> float:
        return self.best_rival.seconds / self.entries[0].seconds

    def share_of_peak(self, entry: Entry) -> float:
        return self.work / entry.seconds / self.peak_rate


class WrongResult(ValueError):
    pass


# A rival is not held to our contract, but one this far off is computing something else.
_RIVAL_ALLOWANCE = 1000


def compare(
    calls: Mapping[str, Callable[[], Any]],
    error_of: Callable[[Any], float],
    device: torch.device,
    seconds_each: float,
) -> list[Entry]:
    """Checks every result, then measures. The first call is ours."""
    errors = {name: error_of(call()) for name, call in calls.items()}
    for position, (name, error) in enumerate(errors.items()):
        if not error <= (_RIVAL_ALLOWANCE if position else 1):
            raise WrongResult(f"{name} gave a wrong result: {error:.3g} times the allowed error")
    memory = {name: peak_bytes(call, device) for name, call in calls.items()}
    seconds = best_times(calls, device, seconds_each)
    return [Entry(name, seconds[name], memory[name], errors[name]) for name in calls]
