import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fairkernels.data.tables import read_table
from fairkernels.faction import Faction
from fairkernels.inputs.table_encoder import TableEncoder

OPTIONS = "--labeled first.csv --label paid --group sex"
SELECT = f"select {OPTIONS} --pool pool.csv --budget 10 --out picks.csv"
TERMS = ["log_density", "gap", "entropy"]


def rewrite(path, change):
    change(read_table(path)).to_csv(path, index=False)


def test_picks_are_those_of_the_default_learner(run, people):
    output = run(SELECT + " --budget 80")  # the shortlist is then the whole pool
    picks, first, pool = read_table("picks.csv"), people[:60], people[60:]
    encoder = TableEncoder().fit(first[["age", "hours", "job"]])
    x, pool_x = encoder.transform(first), encoder.transform(pool)
    learner = Faction(seed=0).fit(x, first.paid, first.sex, pool=pool_x, pool_groups=pool.sex)
    assert picks.pool_row.tolist() == learner.query(pool_x, 80).tolist()
    assert picks.id.tolist() == pool.id.iloc[picks.pool_row].tolist()
    assert picks.paid.isna().all()
    np.testing.assert_allclose(picks.gap, learner.score(pool_x).gap[picks.pool_row], rtol=1e-3)
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert "job category 3 values" in lines
    assert "Read as quantities: age. " in output
    assert any(line[:2] == "F " and line.endswith(f" {(picks.sex == 'F').sum()}") for line in lines)


@pytest.mark.parametrize("out", ["scores.csv", "scores.parquet"])
def test_score_covers_every_row_and_agrees_with_select(run, people, out):
    run(SELECT)
    run(f"score {OPTIONS} --pool pool.csv --out {out}")
    scores, picks = read_table(out), read_table("picks.csv")
    assert list(scores) == ["pool_row", "id", "sex", *TERMS]
    assert scores.id.tolist() == people.id[60:].tolist()
    np.testing.assert_allclose(scores[TERMS].iloc[picks.pool_row], picks[TERMS], rtol=1e-3)
    run(SELECT + " --strategy entropy")
    assert set(read_table("picks.csv").pool_row) == set(scores.nlargest(10, "entropy").pool_row)


def test_the_pools_format_and_spelling_do_not_matter(run, people):
    run(SELECT)
    expected = read_table("picks.csv").pool_row.tolist()
    pool = people[60:].iloc[:, ::-1].rename(columns=str.upper).reset_index(drop=True)
    pool = pool.assign(JOB=pool.JOB.str.title(), SEX=pool.SEX.str.lower())
    pool.to_csv("german.csv", sep=";", decimal=",", index=False)
    Path("shards").mkdir()
    pool[:100].to_parquet("shards/part-2.parquet", index=False)
    pool[100:].to_parquet("shards/part-10.parquet", index=False)
    for source in ("german.csv", "shards", "shards/part-2.parquet shards/part-10.parquet"):
        run(SELECT.replace("pool.csv", source))
        picks = read_table("picks.csv")
        assert picks.pool_row.tolist() == expected
        assert picks.paid.isna().all()


def test_several_groups_no_groups_and_a_pool_without_them(run, people):
    assert "sex / job" in run(SELECT.replace("sex", "sex job"))
    run(SELECT.replace("--group sex", ""))
    assert (read_table("picks.csv").gap == 0).all()
    rewrite("pool.csv", lambda pool: pool.drop(columns="sex"))
    assert "estimated for 10 picks" in run(SELECT)


@pytest.mark.parametrize("strategy", ["default", "density"])
def test_a_partly_labelled_file_is_its_own_pool(run, people, strategy):
    table = people.drop(columns="id").assign(paid=[*people.paid[:60], *[None] * 240])
    table[:70].to_csv("first.csv", index=False)
    output = run(f"select {OPTIONS} --pool first.csv --budget 50 --out p.csv --strategy {strategy}")
    assert sorted(read_table("p.csv").pool_row) == list(range(60, 70))
    assert "only 10 rows" in output


def test_identical_rows_and_repeated_ids(run, people):
    same = people.iloc[[70] * 1000]
    same.drop(columns="id").to_csv("pool.csv", index=False)
    run(SELECT)
    assert read_table("picks.csv").pool_row.nunique() == 10
    pd.concat([same, people[71:75]]).to_csv("pool.csv", index=False)
    run(SELECT + " --id id")
    assert sorted(read_table("picks.csv").id) == sorted(people.id[70:75])


def test_picks_are_uncertain_and_copies_do_not_crowd_them_out(run, people):
    run(f"score {OPTIONS} --pool pool.csv --out scores.csv")
    entropy = read_table("scores.csv").entropy
    rewrite("pool.csv", lambda t: t.iloc[[entropy.argmax()] * 3000 + [*range(240)]].iloc[:, 1:])
    run(SELECT)
    picks = read_table("picks.csv")
    assert picks.hours.nunique() == 10
    assert picks.entropy.mean() > entropy.quantile(0.7)


def test_a_column_named_like_a_score_is_kept(run, people):
    for path in ("first.csv", "pool.csv"):
        rewrite(path, lambda table: table.rename(columns={"age": "gap"}))
    run(SELECT)
    picks = read_table("picks.csv")
    assert picks.gap.tolist() == people.age[picks.id].tolist()
    assert "fairkernels_gap" in picks


def test_long_ids_survive_a_blank_among_them(run, people):
    ids = pd.array([None, *(2**60 + number for number in range(239))], dtype="Int64")
    people[60:].assign(id=ids).to_parquet("pool.parquet", index=False)
    run(f"select {OPTIONS} --pool pool.parquet --budget 240 --out picks.csv")
    picks = read_table("picks.csv").sort_values("pool_row")
    assert picks.id[1:].tolist() == list(map(str, ids[1:]))


def with_cell(column, row, value):
    return lambda table: table.assign(
        **{column: [*table[column][:row], value, *table[column][row + 1 :]]}
    )


@pytest.mark.parametrize(
    ("path", "change", "message"),
    [
        ("pool.csv", lambda t: t.drop(columns="age"), "pool.csv lacks ['age']"),
        ("pool.csv", lambda t: t[:0], "pool.csv has no rows"),
        (
            "pool.csv",
            with_cell("age", 200, "old"),
            "pool.csv: column 'age' holds numbers, but row 200",
        ),
        (
            "first.csv",
            with_cell("age", 3, "old"),
            "first.csv: column 'age' holds numbers, but row 3",
        ),
        ("first.csv", lambda t: t.drop(columns="sex"), "first.csv has no column 'sex'"),
        ("first.csv", lambda t: t.assign(paid="Yes"), "at least two different labels"),
        ("first.csv", lambda t: t.assign(paid=t.hours), "must be classes"),
        ("first.csv", lambda t: t.assign(sex=t.hours), "must be categories"),
        ("first.csv", lambda t: t[:0], "first.csv has no rows"),
    ],
)
def test_bad_files_get_a_message_and_no_output(run, people, path, change, message):
    rewrite(path, change)
    assert message in run(SELECT, code=2)
    assert not Path("picks.csv").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out pool.csv", "is an input"),
        ("--out link.csv", "is an input"),
        ("--state first.csv", "is an input"),
        ("--state picks.csv", "two outputs"),
        ("--out nowhere/picks.csv", "does not exist"),
        ("--out picks.xlsx", ".csv or a .parquet"),
        ("--labeled absent.csv", "absent.csv"),
        ("--ignore height", "no column 'height'"),
        ("--pool first.csv", "a CSV pool is one file"),
        ("--device abacus", "got 'abacus'"),
    ],
)
def test_bad_options_change_nothing(run, people, options, message):
    os.link("first.csv", "link.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run(f"{SELECT} {options}", code=2)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_labelled_files_column_order_changes_nothing(run, people):
    people[:60].iloc[:, ::-1].to_csv("reversed.csv", index=False)
    options = "--pool pool.csv --label paid --group sex"
    run(f"score --labeled first.csv {options} --out a.csv")
    run(f"score --labeled reversed.csv {options} --out b.csv")
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
