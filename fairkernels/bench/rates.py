"""The rates benchmark: the equalized-odds penalty, forward and backward, against its rivals."""

from functools import partial

import torch
from torch import Tensor

from fairkernels.bench import machine, rates_rivals
from fairkernels.bench.results import OURS, Result, compare
from fairkernels.fairness import equalized_odds_penalty
from fairkernels.inputs.limits import MAX_INTERSECTIONS, check_limit

_MAX_ROWS = 1 << 28


def run(
    rows: int,
    num_groups: int,
    device: torch.device,
    dtype: torch.dtype = torch.float32,
    *,
    compiled: bool = False,
    seconds_each: float = 0.6,
) -> Result:
    if min(rows, num_groups) < 1:
        raise ValueError(f"shape: expected positive sizes, got {rows} × {num_groups}")
    check_limit("rows", rows, _MAX_ROWS)
    check_limit("groups", num_groups, MAX_INTERSECTIONS)
    logits, labels, groups = rates_rivals.sample(rows, num_groups, dtype, device)
    exact = logits.detach().double().requires_grad_()
    oracle = rates_rivals.rivals(compiled=False)["index_add"]
    value, gradient = rates_rivals.with_gradient(oracle, exact, labels, groups, num_groups)
    precision = torch.finfo(dtype)
    tolerance = max(1e-5, 2 * precision.eps)

    def error_of(result: tuple[Tensor, Tensor]) -> float:
        # The penalty has kinks, where rounding may flip the gradient of a few rows.
        gradient_bound = tolerance * gradient.abs() + precision.tiny * precision.eps + 1e-15
        typical = ((result[1] - gradient).abs() / gradient_bound).median()
        return float(torch.maximum((result[0] - value).abs() / (tolerance * (1 + value)), typical))

    if compiled:
        torch.compiler.reset()
    penalties = {OURS: equalized_odds_penalty, **rates_rivals.rivals(compiled)}
    calls = {
        name: partial(rates_rivals.with_gradient, penalty, logits, labels, groups, num_groups)
        for name, penalty in penalties.items()
    }
    entries = compare(calls, error_of, device, seconds_each)
    moved = 3 * logits.nbytes + labels.nbytes + groups.nbytes
    suffix = "" if dtype == torch.float32 else ", " + str(dtype).removeprefix("torch.")
    title = f"penalty {rows:,} × {num_groups:,}{suffix}"
    return Result(title, entries, moved, machine.copy_bandwidth(device), "B")
