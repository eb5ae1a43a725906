import numpy as np
import pandas as pd
import pytest
import requests
from typer.testing import CliRunner

import fairkernels as fk
from fairkernels.cli.app import app
from fairkernels.data.acs_income import read_acs_income
from fairkernels.experiments import streamfair_measures as measures
from fairkernels.experiments.streamfair_replay import preset_methods, replay
from fairkernels.experiments.streamfair_streams import acs_by_year, acs_deployment, table_deployment
from tests.data.census_files import people, write_person_file
from tests.streamfair.streams import chunk

NAMES = np.array(["a", "b", "c", "=1+1<script>"])
COLUMNS = ("--label", "repaid", "--group", "region")


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(*_, **__):
        raise requests.ConnectionError("no route")

    monkeypatch.setattr(requests, "get", refuse)


@pytest.fixture(scope="module")
def loans():
    random, parts = np.random.default_rng(0), []
    for month in range(1, 11):
        x, y, groups = chunk(random, 900, 1.5 * (month > 4))
        columns = {"score": x[:, 0], "region": NAMES[groups], "repaid": np.array(["No", "Yes"])[y]}
        parts.append(pd.DataFrame({"month": f"2024-{month:02}-01", **columns}))
    return pd.concat(parts[::-1], ignore_index=True)


def run(*arguments):
    return CliRunner().invoke(app, ["streamfair", *map(str, arguments)])


def test_a_table_is_replayed_in_time_order_and_reported(tmp_path, loans):
    loans.to_csv(tmp_path / "loans.csv", index=False, sep=";", decimal=",")
    result = run(
        tmp_path / "loans.csv", *COLUMNS, "--time", "month", "--chunks", 8, "--out", tmp_path
    )
    assert result.exit_code == 0, result.output
    summary = pd.read_csv(tmp_path / "summary.csv", index_col="method")
    assert summary.at["static", "gap"] > 0.35 > 0.2 > summary.at["default", "gap"]
    assert len(pd.read_csv(tmp_path / "results.csv")) == 16
    first = pd.read_csv(tmp_path / "alarms.csv").iloc[0]
    assert (first["chunk"], first["group"]) == (3, "region==1+1<script>")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert page.count("data:image/svg+xml") == 2


def test_the_papers_table_runs_through_folktables(tmp_path):
    for year in range(2014, 2020):
        write_person_file(tmp_path, "NY", year, people(year, 300, seed=year))
    options = ("--method", "static,periodic", "--min-count", 3, "--out", tmp_path / "out")
    result = run(tmp_path, "--acs", "ny", *options)
    assert result.exit_code == 0, result.output
    chunks = pd.read_csv(tmp_path / "out" / "results.csv")
    assert chunks["period"].value_counts().to_dict() == dict.fromkeys(range(2015, 2020), 20)
    summary = pd.read_csv(tmp_path / "out" / "summary.csv")
    assert summary["updates"].tolist() == [0, 8]
    assert summary["accuracy"].min() > 0.75


def test_a_failed_download_is_one_message(tmp_path):
    result = run(tmp_path / "cache", "--acs", "CA", "--download", "--out", tmp_path / "out")
    assert result.exit_code == 2 and result.output.count("could not download") == 1
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "--label and --group"),
        ((*COLUMNS, "--time", "region"), "numbers or dates"),
        ((*COLUMNS, "--bucket", "score"), "--bucket"),
        ((*COLUMNS, "--bucket", "region=1"), "leave out its --bucket"),
        ((*COLUMNS, "--method", "best"), "always-fair"),
        ((*COLUMNS, "--labelled", 20), "labelled share"),
        ((*COLUMNS, "--tolerance", 10), "tolerance"),
        ((*COLUMNS, "--chunks", 900), "cannot cut"),
        ((*COLUMNS, "--train-share", 0.01), "--train-share"),
        ((*COLUMNS, "--acs", "CA"), "fixed columns"),
        (COLUMNS, "an input of this command"),
    ],
)
def test_bad_options_get_a_message(tmp_path, loans, options, message):
    path = tmp_path / ("results.csv" if options == COLUMNS else "loans.csv")
    loans.head(500).to_csv(path, index=False)
    result = run(path, *options, "--out", tmp_path)
    assert result.exit_code == 2 and message in result.output


def test_column_order_changes_nothing_and_an_empty_table_is_named(loans):
    first, second = (
        table_deployment(t, "repaid", ["region"]) for t in (loans, loans.iloc[:, ::-1])
    )
    assert first.encoder.transform(loans).equal(second.encoder.transform(loans))
    with pytest.raises(ValueError, match="no row with a value"):
        table_deployment(loans.head(0), "repaid", ["region"])


def test_the_summary_equals_an_audit_of_the_later_half(loans):
    deployment = table_deployment(loans, "repaid", ["region"], time="month", chunks=8)
    served = []

    class Recorded(fk.StreamFair):
        def update(self, x, y, groups, **options):
            assert 0.2 < (y >= 0).mean() < 0.4
            step = super().update(x, y, groups, **options)
            served.extend(step.predictions.tolist())
            return step

    runs = replay(deployment, {"default": Recorded}, labelled_share=0.3)
    totals = measures.by_run(runs, measures.by_chunk(runs, 30), 30).iloc[0]
    later = deployment.periods[""][3600:]
    report = fk.audit(deployment.labels[later], served[3600:], deployment.groups[later])
    assert totals["gap"] == pytest.approx(report.equalized_odds_gap)
    assert totals["accuracy"] == pytest.approx(report.accuracy)
    assert totals["balanced_accuracy"] == pytest.approx(report.balanced_accuracy)
    assert totals["positive_share"] == pytest.approx(report.selection_rate)


def test_california_is_repaired_within_the_budget(data_dir):
    early = read_acs_income(data_dir / "acs_income_ca_mi_2014_2018.parquet", ["CA"], [2014])
    late = read_acs_income(data_dir / "acs_income_2018_states.parquet", ["CA"])
    deployment = acs_deployment("CA", early, {"2018": late}, 50)
    runs = replay(deployment, preset_methods(["static", "default"]), 100, 0.2)
    frozen, repaired = measures.by_run(runs, measures.by_chunk(runs, 100), 100).itertuples()
    assert frozen.gap > 0.35 and repaired.gap < frozen.gap / 2
    assert repaired.balanced_accuracy > frozen.balanced_accuracy - 0.03
    assert repaired.updates <= 8
    with pytest.raises(ValueError, match="two years"):
        acs_by_year(late, "CA")


def test_a_float32_that_equals_an_edge_is_in_the_bucket_that_starts_there(loans):
    table = loans.assign(ratio=np.resize(np.float32([0.6, 0.7]), len(loans)))
    deployment = table_deployment(table, "repaid", [], buckets={"ratio": [0.7]})
    assert deployment.group_names == ["ratio<0.7", "ratio>=0.7"]
