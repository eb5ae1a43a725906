"""What a chunk with no alarm costs, as a multiple of the frozen model's forward pass.

A chunk is `update`, which also returns the predictions, and reading its gap. All rows are
labelled, in 72 uneven intersections, and the reservoirs are full.
"""

import argparse
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from torch import nn

import fairkernels as fk
from fairkernels.bench.timing import best_times
from fairkernels.streamfair import Residual

GROUPS = 72
# ACSIncome is about 80 columns wide with occupations in major groups, and 690 with every code.
WIDTHS = [(80, 128, 128), (690, 128, 128), (690, 256, 128), (690, 512, 256)]
FILLING_ROWS = 400_000


def watch(model: fk.StreamFair, *chunk: Any) -> float:
    step = model.update(*chunk)
    assert not step.alarm
    return step.gap


def report(name: str, parts: tuple[Any, ...], forward: Any, x: Any) -> None:
    random = np.random.default_rng(0)
    shares = np.geomspace(1, 400, GROUPS)
    chunk = (
        x,
        random.integers(2, size=len(x)),
        random.choice(GROUPS, len(x), p=shares / shares.sum()),
    )
    models = [fk.StreamFair(*parts, num_groups=GROUPS) for _ in range(2)]
    outputs = models[0].base(x)
    models[1].residual = Residual(outputs.features.shape[1]).requires_grad_(False)
    for model in models:
        for _ in range(FILLING_ROWS // len(x)):
            model.memory.add(*outputs, *chunk[1:], GROUPS)
    calls = {"frozen": partial(forward, x)}
    calls |= {
        key: partial(watch, m, *chunk) for key, m in zip(("before", "after"), models, strict=True)
    }
    times = best_times(calls, torch.device("cpu"))
    frozen = times["frozen"]
    print(
        f"{name:24} forward {frozen * 1e3:6.1f} ms"
        f"   before a repair {times['before'] / frozen:.2f}x"
        f"   with a residual {times['after'] / frozen:.2f}x",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    rows = parser.parse_args().rows
    torch.manual_seed(0)
    for widths in WIDTHS:
        layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
        parts = nn.Sequential(*layers), nn.Linear(widths[-1], 1)
        forward = torch.no_grad()(nn.Sequential(*parts))
        report(f"MLP {'-'.join(map(str, widths))}-1", parts, forward, torch.randn(rows, widths[0]))
    x = torch.randn(rows, 80).numpy()
    trees = HistGradientBoostingClassifier(early_stopping=False).fit(x[:2000], x[:2000].sum(1) > 0)
    report("100 boosted trees", (trees,), trees.predict, x)


if __name__ == "__main__":
    main()
