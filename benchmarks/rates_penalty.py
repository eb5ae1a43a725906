"""Forward and backward of equalized_odds_penalty against index_add and scatter_add.

python benchmarks/rates_penalty.py [--rows 256 4096 ...] [--groups 72] [--no-compile]
"""

import argparse
from functools import partial

import torch

import fairkernels as fk
from fairkernels.bench.rates_rivals import rivals, sample, with_gradient
from fairkernels.bench.timing import best_times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[256, 1024, 4096, 10**6, 16 * 10**6])
    parser.add_argument("--groups", type=int, default=72)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--no-compile", action="store_true")
    options = parser.parse_args()
    contestants = {"fairkernels": fk.equalized_odds_penalty, **rivals(not options.no_compile)}

    print(f"{options.groups} groups, {torch.get_num_threads()} threads; times in microseconds")
    for rows in options.rows:
        logits, labels, groups = sample(rows, options.groups, torch.float32, options.device)
        exact = contestants["index_add"](logits.double(), labels, groups, options.groups).item()
        calls = {
            name: partial(with_gradient, penalty, logits, labels, groups, options.groups)
            for name, penalty in contestants.items()
        }
        errors = {name: abs(call()[0].item() / exact - 1) for name, call in calls.items()}
        if not errors["fairkernels"] < 1e-5:
            raise SystemExit(f"wrong result at {rows} rows: {errors}")
        times = best_times(calls, options.device)
        ours = times.pop("fairkernels")
        others = ", ".join(f"{name} {seconds * 1e6:,.0f}" for name, seconds in times.items())
        print(f"{rows:>12,} rows: {min(times.values()) / ours:.1f}x, {ours * 1e6:,.0f}; {others}")


if __name__ == "__main__":
    main()
