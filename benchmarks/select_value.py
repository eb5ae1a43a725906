"""Models trained on the picks of `fairkernels select`, against models trained on random rows.

Needs FAIRKERNELS_DATA. From 200 random labels, four rounds of 200 go through the state file as a
team's would. The pool and the test set are 30,000 ACS 2018 rows each.
"""

import argparse
import contextlib
import io
import os
import tempfile
from pathlib import Path

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import fairkernels as fk
from fairkernels.cli.app import app
from fairkernels.data.tables import read_table
from fairkernels.inputs.table_encoder import TableEncoder

CODES = ["COW", "MAR", "OCCP", "POBP", "RELP", "RAC1P"]
FEATURES = ["AGEP", "SCHL", "WKHP", *CODES]
FIRST, ROUNDS, BATCH, ROWS = 200, 4, 200, 30_000


def picked_rows(first: pd.DataFrame, pool: pd.DataFrame, strategy: str, seed: int) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as scratch:
        labelled, unlabelled = Path(scratch, "0.csv"), Path(scratch, "pool.parquet")
        first.to_csv(labelled, index=False)
        pool.drop(columns="label").to_parquet(unlabelled, index=False)
        rows = []
        for number in range(1, ROUNDS + 1):
            out = Path(scratch, f"{number}.csv")
            command = [
                *("select", "--labeled", labelled, "--pool", unlabelled, "--out", out),
                *("--label", "label", "--group", "SEX", "--categorical", *CODES),
                *("--state", Path(scratch, "state.fk"), "--budget", BATCH),
                *("--strategy", strategy, "--seed", seed),
            ]
            with (
                contextlib.redirect_stdout(io.StringIO()),
                contextlib.redirect_stderr(io.StringIO()),
            ):
                app(list(map(str, command)), standalone_mode=False)
            picks = read_table(out)
            rows += picks["pool_row"].tolist()
            picks.assign(label=pool["label"].to_numpy()[picks["pool_row"]]).to_csv(out, index=False)
            labelled = out
    return pool.iloc[rows]


def accuracies(
    train: pd.DataFrame, pool: pd.DataFrame, test: pd.DataFrame, seed: int
) -> dict[str, float]:
    encoder = TableEncoder(CODES).fit(train[FEATURES])
    x, pool_x, test_x = (encoder.transform(part).numpy() for part in (train, pool, test))
    y = train["label"]
    trees = HistGradientBoostingClassifier(max_depth=3, learning_rate=0.05, random_state=seed)
    learner = fk.Faction(seed=seed).fit(x, y, train["SEX"], pool=pool_x, pool_groups=pool["SEX"])
    models = {
        "Faction": learner,
        "logistic regression": LogisticRegression(max_iter=1000).fit(x, y),
        "boosted trees": trees.fit(x, y),
    }
    return {name: (model.predict(test_x) == test["label"]).mean() for name, model in models.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--strategies", nargs="+", default=["default", "density"])
    options = parser.parse_args()
    table = read_table(Path(os.environ["FAIRKERNELS_DATA"], "acs_income_2018_states.parquet"))
    results = {}
    for seed in options.seeds:
        rows = table[[*FEATURES, "SEX", "label"]].sample(FIRST + 2 * ROWS, random_state=seed)
        first, pool, test = rows[:FIRST], rows[FIRST:-ROWS], rows[-ROWS:]
        bought = {"random": pool[: ROUNDS * BATCH]}
        bought |= {name: picked_rows(first, pool, name, seed) for name in options.strategies}
        for name, more in bought.items():
            results[name, seed] = accuracies(pd.concat([first, more]), pool, test, seed)
    accuracy = pd.DataFrame(results).T
    print(accuracy.groupby(level=0, sort=False).agg(["mean", "std"]).round(4).to_string())
    for name in options.strategies:
        wins = (accuracy.loc[name] > accuracy.loc["random"]).sum()
        print(f"\nseeds on which {name} beats random:\n{wins.to_string()}")


if __name__ == "__main__":
    main()
