"""Time and peak memory of a call, on the CPU or a GPU."""

import ctypes
import gc
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch

Call = Callable[[], object]

_CPU = torch.device("cpu")
_ROUNDS = 3
_SHORTEST_SAMPLE = 2e-3


def _seconds(call: Call, repeats: int, device: torch.device) -> float:
    wait = torch.get_device_module(device).synchronize
    wait(device)
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    wait(device)
    return (time.perf_counter() - start) / repeats


def best_times(
    calls: Mapping[str, Call], device: torch.device = _CPU, seconds_each: float = 0.6
) -> dict[str, float]:
    """Each call's best time. The calls take turns, so that a slow spell hits them all."""
    best = {name: _seconds(call, 1, device) for name, call in calls.items()}
    for round_number in range(_ROUNDS):
        for name, call in calls.items():
            if round_number and best[name] > seconds_each + 2 * min(best.values()):
                continue  # far behind, and slow to repeat
            if device.type == "cpu":
                time.sleep(min(0.1, seconds_each / 4))  # the last call's threads may still spin
            deadline = time.perf_counter() + seconds_each / _ROUNDS
            while True:
                repeats = max(1, int(_SHORTEST_SAMPLE / best[name]))
                best[name] = min(best[name], _seconds(call, repeats, device))
                if time.perf_counter() > deadline:
                    break
    return best


def _status_bytes(field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return 1024 * int(found[1])


def peak_bytes(call: Call, device: torch.device = _CPU) -> int:
    """The most memory that one call adds, its result included."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed pages unseen
    Path("/proc/self/clear_refs").write_text("5")  # restarts the high-water mark
    before = _status_bytes("VmRSS")
    call()
    return max(0, _status_bytes("VmHWM") - before)
