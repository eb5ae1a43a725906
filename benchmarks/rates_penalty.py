"""Forward and backward of equalized_odds_penalty against index_add and scatter_add.

python benchmarks/rates_penalty.py [--rows 256 4096 ...] [--groups 72] [--no-compile]
"""

import argparse

import torch

from fairkernels.bench import rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[256, 4096, 10**6, 16 * 10**6])
    parser.add_argument("--groups", type=int, default=72)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--no-compile", action="store_true")
    options = parser.parse_args()
    print(f"{torch.get_num_threads()} threads; times in microseconds")
    for rows in options.rows:
        result = rates.run(rows, options.groups, options.device, compiled=not options.no_compile)
        times = ", ".join(f"{entry.name} {entry.seconds * 1e6:,.0f}" for entry in result.entries)
        print(f"{result.title}: {result.speedup:.1f}x; {times}", flush=True)


if __name__ == "__main__":
    main()
