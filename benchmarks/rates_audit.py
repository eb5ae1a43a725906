"""audit on three protected columns against fairlearn's MetricFrame.

python benchmarks/rates_audit.py [--rows 200000]

The audit's time includes the table with its intervals, the gap, its noise floor and the verdict.
MetricFrame gives the three rates only.
"""

import argparse
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from fairlearn import metrics

import fairkernels as fk
from fairkernels.bench.timing import best_times

RATES = ("true_positive_rate", "false_positive_rate", "selection_rate")


def ours(labels: Any, decisions: Any, columns: pd.DataFrame, weights: Any) -> pd.DataFrame:
    report = fk.audit(labels, decisions, columns, sample_weight=weights)
    report.verdict(0.1)
    if not report.noise_floor > 0:
        raise SystemExit("no noise floor")
    return report.by_group


def theirs(labels: Any, decisions: Any, columns: pd.DataFrame, weights: Any) -> pd.DataFrame:
    functions = {name: getattr(metrics, name) for name in RATES}
    frame = metrics.MetricFrame(
        metrics=functions,
        y_true=labels,
        y_pred=decisions,
        sensitive_features=columns,
        sample_params=None
        if weights is None
        else {name: {"sample_weight": weights} for name in RATES},
    )
    return frame.by_group


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    rows = parser.parse_args().rows
    random = np.random.default_rng(0)
    labels = random.integers(2, size=rows)
    decisions = labels ^ (random.random(rows) < 0.2)
    sizes = {"sex": 2, "race": 9, "age": 4}
    codes = pd.DataFrame({name: random.integers(size, size=rows) for name, size in sizes.items()})
    text = "group " + codes.astype(str)
    tables = {
        "integers": (codes, None),
        "categories": (text.astype("category"), None),
        "strings": (text, None),
        "weighted": (codes, random.lognormal(size=rows)),
    }

    for kind, table in tables.items():
        calls = {call.__name__: partial(call, labels, decisions, *table) for call in (ours, theirs)}
        np.testing.assert_allclose(calls["ours"]()[list(RATES)], calls["theirs"]()[list(RATES)])
        fast, slow = best_times(calls).values()
        print(
            f"{kind:>10}: {slow / fast:.0f}x, {fast * 1e3:.1f} ms; MetricFrame {slow * 1e3:,.0f} ms"
        )


if __name__ == "__main__":
    main()
