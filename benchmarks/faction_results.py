"""FACTION, the paper's preset, its ablations and the baselines on three task streams.

A seed fixes the rows of each task, the warm start and the learner. The defaults and each stream's
mu were chosen on seeds from 100 up. Set FAIRKERNELS_DATA to the folder with the data sets.
"""

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fairkernels.data.acs_income import state_stream
from fairkernels.data.rotated_mnist import rotated_colored_mnist_stream
from fairkernels.data.stop_and_frisk import stop_and_frisk_stream
from fairkernels.data.task_stream import TaskStream
from fairkernels.experiments.faction_runs import Setting, run_methods, summarise
from fairkernels.faction import METHODS

PAPER = ["paper", "paper-no-fair-select", "paper-no-penalty", "paper-neither"]
BASELINES = ["random", "entropy", "ddu", "qufur", "fal", "fal-cur", "decoupled"]


@dataclass(frozen=True)
class Experiment:
    stream: Callable[[Path, int], TaskStream]
    methods: list[str]
    model: str = "mlp"


def small_digits(data: Path, seed: int) -> TaskStream:
    return rotated_colored_mnist_stream(data / "mnist", size=14, seed=seed)


EXPERIMENTS = {
    "state": Experiment(
        lambda data, seed: state_stream(data / "acs_income_2018_states.parquet", seed),
        ["faction", "faction-blind", "control", *PAPER, "paper-deo", *BASELINES],
    ),
    "frisk": Experiment(
        lambda data, seed: stop_and_frisk_stream(
            data / "nypd_sqf_2014_2016.parquet", [2014], seed=seed
        ),
        ["faction", "control", *PAPER, *BASELINES],
    ),
    "mnist": Experiment(small_digits, ["faction=0.08", "faction", "control", *PAPER, *BASELINES]),
    "mnist-resnet": Experiment(small_digits, ["faction", "random"], "resnet18"),
}


def setting(text: str) -> Setting:
    name, _, value = text.partition("=")
    return Setting(name, float(value) if value else None)


def markdown(summary: pd.DataFrame) -> str:
    lines = ["| Method | Accuracy | DDP | EOD | MI |", "|---|---|---|---|---|"]
    for row in summary.to_dict("records"):
        method = METHODS[row["method"]]
        changed = method.parameter and row["value"] != method.default
        title = method.title + (f", {method.parameter} = {row['value']:g}" if changed else "")
        cells = [
            f"{row[name]:.4f} ± {row[name + '_sd']:.4f}"
            for name in ("accuracy", "ddp", "eod", "mi")
        ]
        lines.append(f"| {' | '.join([title, *cells])} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("--methods", nargs="+", help="NAME, or NAME=VALUE for its parameter")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--cache", type=Path, help="a folder that keeps finished runs")
    options = parser.parse_args()
    experiment, data = EXPERIMENTS[options.experiment], Path(os.environ["FAIRKERNELS_DATA"])
    results = [
        run_methods(
            experiment.stream(data, seed),
            [setting(text) for text in options.methods or experiment.methods],
            [seed],
            model=experiment.model,
            folder=options.cache,
        )
        for seed in options.seeds
    ]
    print(markdown(summarise(pd.concat(results))))


if __name__ == "__main__":
    main()
