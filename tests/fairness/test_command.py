import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fairkernels as fk
from fairkernels.cli.app import app


def people(rows=4000, bias=0.0):
    random = np.random.default_rng(0)
    sex, y = random.choice(["F", "M"], rows), random.integers(2, size=rows)
    score = random.random(rows) + 0.4 * y - 0.2 + bias * (sex == "M")
    columns = {"sex": sex, "age": random.integers(18, 80, rows), "y": y, "score": score}
    return pd.DataFrame(columns).assign(guess=(score > 0.5).astype(int), w=1 + y)


@pytest.fixture
def run(tmp_path):
    def run(table, *options, prediction="guess", **csv):
        table.to_csv(tmp_path / "t.csv", index=False, **csv)
        columns = ["--label", "y", "--prediction", prediction, "--group", "sex"]
        return CliRunner().invoke(app, ["audit", str(tmp_path / "t.csv"), *columns, *options])

    return run


def test_json_equals_the_python_call(run):
    table = people()
    result = run(table, "age", "--bucket", "age=30,50", "--weight", "w", "--json")
    options = {"buckets": {"age": [30, 50]}, "sample_weight": table.w}
    expected = fk.audit(table.y, table.guess, table[["sex", "age"]], **options).to_dict()
    assert json.loads(result.stdout) == expected | {"verdict": None}


@pytest.mark.parametrize(
    ("table", "code", "word"),
    [
        (people(), 0, "PASS"),
        (people(bias=0.3), 1, "FAIL"),
        (people(50), 3, "TOO THIN"),
        (people(0), 3, "TOO THIN"),
        (people().assign(sex="F"), 3, "TOO THIN"),
        (people().assign(y=None), 3, "TOO THIN"),
        (people().assign(y="no", guess="no"), 3, "TOO THIN"),
    ],
)
def test_exit_status(run, table, code, word):
    result = run(table, "--max-gap", "0.05")
    assert (result.exit_code, result.stdout.splitlines()[-1].split(":")[0]) == (code, word)
    verdict = json.loads(run(table, "--max-gap", "0.05", "--json").stdout)["verdict"]
    assert verdict["status"] == word.lower()


@pytest.mark.parametrize(
    ("labels", "decisions", "options"),
    [
        (["No", "Yes"], [0, 1], []),
        ([-1, 1], ["FALSE", "TRUE"], []),
        (["<=50K", ">50K"], ["<=50k", " >50K"], []),
        (["repaid", "default"], ["repaid", "default"], ["--positive", "Default"]),
    ],
)
def test_spellings_of_labels_give_one_result(run, labels, decisions, options):
    table = people(500)
    spelled = table.assign(y=np.take(labels, table.y), guess=np.take(decisions, table.guess))
    result = run(spelled, "--json", *options, sep=";", decimal=",", encoding="utf-8-sig")
    assert (
        json.loads(result.stdout)["by_group"] == json.loads(run(table, "--json").stdout)["by_group"]
    )


def test_scores_need_a_threshold(run):
    table = people(500)
    assert run(table, "--threshold", "0.5", prediction="score").stdout == run(table).stdout
    refused = run(table, prediction="score")
    assert refused.exit_code == 2
    assert "--threshold" in refused.stderr


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"y": [0, 1, -1]}, [], "--unlabeled"),
        ({"guess": [0, None, 1]}, [], "no decision in data row 2"),
        ({"y": list("aba"), "guess": list("aab")}, [], "--positive"),
        ({"w": [1, 1, -1]}, ["--weight", "w"], "data row 3"),
        ({}, ["--group", "race"], "race"),
        ({}, ["--group", "y"], "different columns"),
        ({}, ["--bucket", "age=young"], "age=30,50"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(run, change, options, message):
    result = run(people(3).assign(**change), *options)
    assert result.exit_code == 2
    assert message in result.stderr


def test_an_unbucketed_number_column_is_pointed_out_and_the_table_stays_short(run):
    result = run(people(), "--group", "age")
    assert "--bucket age=" in result.stderr
    assert "the 100 largest of 124 groups" in result.stdout


def test_group_names_stay_text(run):
    names = {"F": "[bold]F[/x]", "M": "\x1b[2JM"}
    result = run(people(90).replace({"sex": names}), "--max-gap", "0.1")
    assert "[bold]F[/x]" in result.stdout
    assert "\x1b" not in result.stdout
