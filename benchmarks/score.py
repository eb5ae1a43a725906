"""GroupDensity.score against its rivals: python benchmarks/score.py [--fast] [--plot FILE]."""

import argparse
from pathlib import Path

import torch

from fairkernels.bench import density, machine
from fairkernels.bench.density import Shape
from fairkernels.cli.console import say, show, show_table
from fairkernels.report import bench as report

# Each with its target against the best dense BLAS version.
EXACT = {
    Shape(1_000_000, 32, 4): 3,
    Shape(200_000, 128, 4): 2,
    Shape(20_000, 128, 144): 2,
    Shape(50_000, 512, 4): 1.4,
    Shape(5_000, 2048, 4): 1.15,
    Shape(50_000, 512, 4, fitted_rows=60): 4,
}
FAST = {
    Shape(50_000, 512, 4, precision="fast"): 2.3,
    Shape(5_000, 2048, 4, precision="fast"): 2,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fast", action="store_true", help="time precision='fast' instead")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    cpu = torch.device("cpu")
    say(machine.describe(cpu))
    results, summary = [], []
    for shape, target in (FAST if options.fast else EXACT).items():
        result = density.run(shape, cpu, libraries=not options.fast)
        show(report.table(result))
        blas = min(
            entry.seconds
            for entry in result.entries
            if entry.name.startswith("BLAS") and entry.name != density.LOW_RANK_RIVAL
        )
        results.append(result)
        summary.append((shape, f"{blas / result.entries[0].seconds:.2f}×", f"{target}×"))
    show_table(("shape", "against the best dense BLAS", "target"), summary)
    if options.plot:
        report.write_plot(results, machine.describe(cpu), options.plot)


if __name__ == "__main__":
    main()
