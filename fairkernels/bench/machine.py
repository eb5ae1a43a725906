"""The machine's name and its measured limits."""

import platform
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch

from fairkernels import _native, ops
from fairkernels.bench.timing import Call, best_times

_SPIN_STEPS = 5_000_000


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return (
        f"{model[1] if model else platform.machine()}, {torch.get_num_threads()} threads, "
        f"{ops.build_info().instruction_set}, torch {torch.__version__}"
    )


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    before = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = allowed
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before


def _seconds(call: Call, device: torch.device) -> float:
    return best_times({"": call}, device, 0.2)[""]


def peak_flops(device: torch.device, dtype: torch.dtype) -> float:
    """Multiply-adds from registers on a CPU. On a GPU, a large product, in TF32 for float32."""
    if device.type == "cuda":
        size = 8192 if dtype == torch.float32 else 2048
        square = torch.randn(size, size, dtype=dtype, device=device)
        with tf32(True):
            return 2 * size**3 / _seconds(lambda: square @ square, device)
    threads = torch.get_num_threads()
    return _cpu_flops(threads, ops.build_info().instruction_set) * 4 / dtype.itemsize


@cache
def _cpu_flops(threads: int, instruction_set: str) -> float:
    with ThreadPoolExecutor(threads) as pool:

        def spin() -> float:
            return sum(pool.map(_native.spin_multiply_adds, [_SPIN_STEPS] * threads))

        return spin() / _seconds(spin, torch.device("cpu"))


@cache
def copy_bandwidth(device: torch.device) -> float:
    """Bytes read plus bytes written per second, in a copy too large for the caches."""
    source = torch.rand(1 << (27 if device.type == "cuda" else 25), device=device)
    target = torch.empty_like(source)
    return 2 * source.nbytes / _seconds(lambda: target.copy_(source), device)
