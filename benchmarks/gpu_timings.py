"""The timings of gpu_check.sh: `python benchmarks/gpu_timings.py OUTPUT_DIR`.

Without a GPU the same code runs on the CPU, on a thousandth of the rows.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from fairkernels import ops
from fairkernels.bench import density, machine, rates, rates_rivals
from fairkernels.bench.results import OURS, Result, compare
from fairkernels.ops import rates_reference
from fairkernels.report.bench import write_json

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SHRINK = 1 if DEVICE.type == "cuda" else 1000
SECONDS_EACH = 0.3
GROUPS = 72


def score(rows: int, dims: int, cells: int, compiled: bool = False, **options: object) -> Result:
    shape = density.Shape(max(1, rows // SHRINK), dims, cells, **options)
    return density.run(shape, DEVICE, libraries=False, compiled=compiled, seconds_each=SECONDS_EACH)


def index_add(logits: Tensor, labels: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    slots, table = torch.add(labels, groups, alpha=3), logits.new_zeros(3 * GROUPS)
    ones = logits.new_ones(1).expand_as(logits)
    return table.index_add(0, slots, logits.sigmoid()), table.index_add(0, slots, ones)


def forward_rates(rows: int, compiled: bool) -> Result:
    """The op alone, which reads each byte once, so that it compares with a copy."""
    columns = [x.detach() for x in rates_rivals.sample(rows, GROUPS, torch.float32, DEVICE)]
    exact = torch.stack(rates_reference.soft_rates(*columns, GROUPS)[:2]).view(2, -1)

    def error_of(tables: tuple[Tensor, ...]) -> float:
        errors = (torch.stack(tables[:2]).view(2, -1) - exact).abs()
        return float((errors / (1e-5 * exact.clamp(min=1))).max())

    calls = {
        OURS: partial(ops.soft_rates, *columns, GROUPS),
        "index_add": partial(index_add, *columns),
    }
    if compiled:
        calls["compiled index_add"] = partial(torch.compile(index_add, dynamic=False), *columns)
    entries = compare(calls, error_of, DEVICE, SECONDS_EACH)
    moved = sum(column.nbytes for column in columns)
    return Result(f"rates {rows:,} × {GROUPS}", entries, moved, machine.copy_bandwidth(DEVICE), "B")


def headline_jobs(compiled: bool) -> list[Callable[[], Result]]:
    return [
        partial(score, 1_000_000, 512, 4, compiled),
        partial(score, 1_000_000, 512, 4, compiled, precision="fast"),
        partial(forward_rates, 64_000_000 // SHRINK, compiled),
    ]


def main(folder: Path) -> None:
    # Compiling is slow, so it comes last: if time runs out, the eager results are already saved.
    jobs = [
        *headline_jobs(compiled=False),
        partial(rates.run, 64_000_000 // SHRINK, GROUPS, DEVICE, seconds_each=SECONDS_EACH),
        partial(score, 1_000_000, 512, 4, fitted_rows=60),
        partial(score, 1_000_000, 32, 4),
        partial(score, 2_000, 128, 144),
        partial(score, 100_000, 512, 4, dtype=torch.float64),
        *headline_jobs(compiled=True),
    ]
    results: dict[str, Result] = {}
    failures = []
    for job in jobs:
        try:
            result = job()
        except Exception as error:  # a GPU is seldom at hand, so learn what the other jobs say
            failures.append(f"{job.func.__name__}{job.args}: {error!r}")
            continue
        results[result.title] = result
        write_json(list(results.values()), machine.describe(DEVICE), folder / "timings.json")
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
