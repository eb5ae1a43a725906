import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from fairkernels.cli import faction as command
from fairkernels.cli.app import app
from fairkernels.data.tables import read_table
from fairkernels.experiments import faction_replay
from fairkernels.faction import METHODS, MODELS
from tests.data.census_files import people, write_person_file
from tests.data.face_files import write_fairface

COLUMNS = "--label paid --group sex --task shop"
SMALL = "--warm-start 3 --budget 2 --seeds 0 --no-sweep --strategy random"
SHOPS = ["=1+1", "<i>$5-$6</i>", "[bold]x"]


@pytest.fixture
def table(tmp_path):
    random = np.random.default_rng(0)
    income = random.normal(size=150).round(3)
    columns = {"shop": np.repeat(SHOPS, 50), "sex": random.choice(["f", "m"], 150)}
    frame = pd.DataFrame({**columns, "income": income, "paid": np.where(income > 0, "Yes", "No")})
    frame.to_csv(tmp_path / "loans.csv", index=False)
    return tmp_path / "loans.csv"


def run(path, options, out="out"):
    arguments = ["faction", str(path), "--out", str(path.parent / out), *options.split()]
    return CliRunner().invoke(app, arguments)


def test_a_table_gives_csv_and_a_page(table):
    options = "--strategy control,random --seeds 0,1 --regret --warm-start 30 --budget 10"
    result = run(table, f"{COLUMNS} {options}")
    assert result.exit_code == 0, result.output
    out = table.parent / "out"
    results, summary = read_table(out / "results.csv"), read_table(out / "summary.csv")
    control = METHODS["control"]
    assert set(summary["value"].dropna()) == {*control.sweep, control.default}
    assert len(results) == len(summary) * 2 * 3
    assert results["name"][:3].tolist() == SHOPS and "'=1+1" in (out / "results.csv").read_text()
    wanted = {"ddp", "eod", "mi", "labels", "seconds", "cumulative_violation", "cumulative_regret"}
    assert results[list(wanted)].notna().all(axis=None) and summary["accuracy"].min() > 0.7
    page = (out / "report.html").read_text(encoding="utf-8")
    assert page.count("data:image/svg") == 3 and "&lt;i&gt;$5-$6" in page and "<i>" not in page
    shown = f"{summary['accuracy'].iloc[0]:.3f}"
    assert shown in page and shown in result.output


def test_an_interruption_says_how_to_go_on_and_keeps_finished_runs(table, monkeypatch):
    calls, measure = [], faction_replay.measure

    def stop_once(*arguments):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return measure(*arguments)

    monkeypatch.setattr(faction_replay, "measure", stop_once)
    options = f"{COLUMNS} {SMALL} --strategy entropy"
    stopped = run(table, options)
    assert stopped.exit_code == 130 and "carries on" in stopped.output
    assert not (table.parent / "out" / "results.csv").exists()
    assert run(table, options).exit_code == 0 and len(calls) == 7


def test_a_face_stream(tmp_path):
    result = run(write_fairface(tmp_path), f"--stream fairface --image-size 4 --parts 1 {SMALL}")
    assert result.exit_code == 0, result.output
    assert len(read_table(tmp_path / "out" / "results.csv")) == 7


def test_a_folktables_folder_by_year(tmp_path):
    for year in (2018, 2019):
        write_person_file(tmp_path / "acs", "TX", year, people(year, seed=year))
    options = f"--stream acs --task year --states tx --years 2018-2019 --parts 1 {SMALL}"
    result = run(tmp_path / "acs", options)
    assert result.exit_code == 0, result.output
    assert read_table(tmp_path / "out" / "results.csv")["name"].tolist() == [2018, 2019]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--label paid", "needs --label, --group and --task"),
        (f"{COLUMNS} --strategy best", "--strategy must be one of"),
        (f"{COLUMNS} --strategy paper=much", "expected a number"),
        (f"{COLUMNS} --strategy paper=-1", "mu"),
        (f"{COLUMNS} --seeds 4-1", "--seeds"),
        (f"{COLUMNS} --image-size 8", "has no use for --image-size"),
        (f"{COLUMNS} --device abacus", "got 'abacus'"),
        (f"{COLUMNS} --warm-start 30 --model resnet18", "resnet18"),
        (COLUMNS, "warm start takes 100"),
        ("--stream stop-and-frisk", "not an NYPD"),
    ],
)
def test_bad_options_give_one_message(table, options, message):
    result = run(table, options)
    assert result.exit_code == 2 and message in result.output.splitlines()[-1]


def test_the_input_is_never_overwritten(table):
    path = table.rename(table.with_name("results.csv"))
    before = path.read_bytes()
    result = run(path, f"{COLUMNS} {SMALL}", out=".")
    assert result.exit_code == 2 and "an input" in result.output and path.read_bytes() == before


def test_the_help_lists_what_the_library_has():
    text = "".join(CliRunner().invoke(app, ["faction", "--help"]).output.split())
    assert all(name in text for name in METHODS)
    assert set(command.BASELINES) < set(METHODS) and set(command.Model) < set(MODELS)
