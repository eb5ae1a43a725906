"""Models trained on the picks of `fairkernels select`, against models trained on random rows.

Needs FAIRKERNELS_DATA. From 200 random labels, four rounds of 200 go through the state file as a
team's would. The pool and the test set are 30,000 rows each.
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

FIRST, ROUNDS, BATCH, ROWS = 200, 4, 200, 30_000
STRATEGIES = ("default", "entropy", "density")


def acs_income(data: Path) -> pd.DataFrame:
    table = read_table(data / "acs_income_2018_states.parquet")
    codes = dict.fromkeys(["COW", "MAR", "OCCP", "POBP", "RELP", "RAC1P"], "category")
    table = table[["AGEP", "SCHL", "WKHP", *codes, "SEX", "label"]].astype(codes)
    return table.rename(columns={"SEX": "group"})


def stop_and_frisk(data: Path) -> pd.DataFrame:
    """Only what is known before the decision to frisk."""
    table = read_table(data / "nypd_sqf_2014_2016.parquet")
    features = table.filter(regex="^(cs_.*|ac_.*|city|sex|inout|build|age|offunif|radio)$")
    return features.assign(group=table["race"] == "B", label=table["frisked"])


def picked_rows(first: pd.DataFrame, pool: pd.DataFrame, strategy: str, seed: int) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as scratch:
        labelled, unlabelled = Path(scratch, "0.parquet"), Path(scratch, "pool.parquet")
        first.to_parquet(labelled, index=False)
        pool.drop(columns="label").to_parquet(unlabelled, index=False)
        rows = []
        for number in range(1, ROUNDS + 1):
            out = Path(scratch, f"{number}.csv")
            command = [
                *("select", "--labeled", labelled, "--pool", unlabelled, "--out", out),
                *("--label", "label", "--group", "group"),
                *(f"--categorical={name}" for name in first.select_dtypes("category")),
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
    encoder = TableEncoder(ignore=["group", "label"]).fit(train)
    x, pool_x, test_x = (encoder.transform(part).numpy() for part in (train, pool, test))
    y = train["label"]
    trees = HistGradientBoostingClassifier(max_depth=3, learning_rate=0.05, random_state=seed)
    learner = fk.Faction(seed=seed).fit(
        x, y, train["group"], pool=pool_x, pool_groups=pool["group"]
    )
    models = {
        "Faction": learner,
        "logistic regression": LogisticRegression(max_iter=1000).fit(x, y),
        "boosted trees": trees.fit(x, y),
    }
    return {name: (model.predict(test_x) == test["label"]).mean() for name, model in models.items()}


def compare(table: pd.DataFrame, seeds: list[int]) -> pd.DataFrame:
    """Each model's accuracy on random rows, and each strategy's gain over that, in percent."""
    results = {}
    for seed in seeds:
        rows = table.sample(FIRST + 2 * ROWS, random_state=seed)
        first, pool, test = rows[:FIRST], rows[FIRST:-ROWS], rows[-ROWS:]
        bought = {"random": pool[: ROUNDS * BATCH]}
        bought |= {name: picked_rows(first, pool, name, seed) for name in STRATEGIES}
        for name, more in bought.items():
            results[name, seed] = accuracies(pd.concat([first, more]), pool, test, seed)
    percent = 100 * pd.DataFrame(results).T
    random = percent.loc["random"]
    summary = {"random": random.agg(["mean", "sem"])}
    for name in STRATEGIES:
        gain = percent.loc[name] - random
        summary[f"gain of {name}"] = gain.agg(["mean", "sem"])
        summary[f"gain of {name}"].loc["seeds won"] = (gain > 0).sum()
    return pd.concat(summary).round(2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(60))
    seeds = parser.parse_args().seeds
    for load in (acs_income, stop_and_frisk):
        table = load(Path(os.environ["FAIRKERNELS_DATA"]))
        print(f"{load.__name__}\n{compare(table, seeds).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
