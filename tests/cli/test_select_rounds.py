from pathlib import Path

import pytest

from fairkernels.data.tables import read_table
from fairkernels.storage import load

FIRST = (
    "select --labeled first.csv --label paid --group sex --pool pool.csv --budget 20 --out 1.csv"
)
NEXT = "select --state team.fk --pool pool.csv --budget 500 --out 2.csv"


def label_in_a_spreadsheet(people, columns=None, answer=str.upper):
    """Labels 15 of the 20 picks, and saves them sorted, with semicolons and no leading zeros."""
    picks = read_table("1.csv").sort_values("pick_number")
    truth = people[60:].iloc[picks.pool_row]
    picks["paid"] = [*map(answer, truth.paid[:15]), *[None] * 5]
    picks["hours"] = picks.hours.round(1)
    if "id" in picks:
        picks["id"] = picks.id.astype(int)
    picks.sort_values("age")[columns or list(picks)].to_csv(
        "1.csv", sep=";", decimal=",", index=False
    )
    return truth


@pytest.mark.parametrize("columns", [None, ["pick_number", "pool_row", "paid"], ["id", "paid"]])
def test_labels_come_back_and_no_row_is_asked_twice(run, people, columns):
    run(f"{FIRST} --state team.fk")
    asked = label_in_a_spreadsheet(people, columns)
    output = run(f"{NEXT} --labeled 1.csv")
    assert "1.csv: 15 new labels, 5 blank" in output
    assert set(read_table("2.csv").id) == set(people.id[60:]) - set(asked.id)
    campaign = load("team.fk")
    assert campaign.pending[:5] == asked.id[15:].tolist()
    assert campaign.learner.num_labels == 75
    kept = campaign.records[campaign.records.has_label]
    assert kept.label.tolist() == people.paid[kept.id].tolist()
    assert kept.features.hours.tolist() == people.hours[kept.id].tolist()
    assert (campaign.predict(people) == people.paid).mean() > 0.75


@pytest.mark.parametrize("dropped", [[], ["id"], ["id", "sex"]])
def test_the_pool_may_be_reordered_between_rounds(run, people, dropped):
    pool = people[60:].drop(columns=["paid", *dropped])
    pool.to_csv("pool.csv", index=False)
    run(f"{FIRST} --state team.fk")
    asked = label_in_a_spreadsheet(people)
    pool[::-1].to_csv("pool.csv", index=False)
    run(f"{NEXT} --labeled 1.csv")
    second = pool[::-1].index[read_table("2.csv").pool_row]
    assert set(second) == set(pool.index) - set(asked.id)
    assert load("team.fk").learner.num_labels == 75


def test_files_given_twice_count_once_and_corrections_win(run, people):
    run(f"{FIRST} --state team.fk")
    label_in_a_spreadsheet(people, answer=lambda label: "no")
    run(f"{NEXT} --labeled 1.csv --budget 0")
    asked = label_in_a_spreadsheet(people)
    output = run(f"{NEXT} --labeled first.csv 1.csv --budget 3 --include-pending")
    assert "first.csv: 0 new labels, 60 known already" in output
    assert f"1.csv: 0 new labels, {(asked.paid[:15] == 'Yes').sum()} corrected" in output
    assert load("team.fk").num_labels == 75
    assert sorted(read_table("2.csv").id[3:]) == sorted(asked.id[15:])


def test_rounds_work_without_a_state_file(run, people):
    run(FIRST)
    asked = label_in_a_spreadsheet(people)
    run(f"{FIRST} --labeled 1.csv --budget 500 --out 2.csv")
    assert set(read_table("2.csv").id) == set(people.id[60:]) - set(asked.id)


def test_files_that_each_count_from_one_are_different_rows(run, people):
    for path, rows in (("first.csv", people[:60]), ("pool.csv", people[60:])):
        rows.assign(id=range(1, len(rows) + 1)).to_csv(path, index=False)
    run(f"{FIRST} --budget 500")
    assert len(read_table("1.csv")) == 240
    run(f"{FIRST} --budget 500 --id id")
    assert len(read_table("1.csv")) == 180


def test_mistakes_leave_labels_and_state_as_they_were(run, people):
    run(f"{FIRST} --state team.fk")
    label_in_a_spreadsheet(people, answer=lambda label: label.replace("Yes", "Yse"))
    before = Path("team.fk").read_bytes(), Path("1.csv").read_bytes()
    assert "the label 'Yse'" in run(f"{NEXT} --labeled 1.csv", code=2)
    assert "holds 15 labels" in run(f"{NEXT} --out 1.csv", code=2)
    assert "started with --group sex" in run(f"{NEXT} --group job", code=2)
    assert (Path("team.fk").read_bytes(), Path("1.csv").read_bytes()) == before
    run(f"{NEXT} --labeled 1.csv --new-label yse")
    assert load("team.fk").learner.classes == ["No", "Yes", "Yse"]


@pytest.mark.parametrize("command", ["select --budget 5", "score"])
@pytest.mark.parametrize("sheet", [b"id,paid,note\n1,Yes,caf\xe9\n", b"id,paid\n1,Yes\n2,No,sic\n"])
def test_an_unreadable_sheet_is_not_written_over(run, people, command, sheet):
    Path("1.csv").write_bytes(sheet)
    options = "--labeled first.csv --pool pool.csv --label paid --out 1.csv"
    assert "may hold labels" in run(f"{command} {options}", code=2)
    assert Path("1.csv").read_bytes() == sheet


def test_score_reads_the_state_and_leaves_it(run, people):
    run(f"{FIRST} --state team.fk")
    before = Path("team.fk").read_bytes()
    run("score --state team.fk --pool pool.csv --out scores.csv")
    picks = read_table("1.csv")
    assert read_table("scores.csv").gap[picks.pool_row].tolist() == pytest.approx(picks.gap, 1e-3)
    assert Path("team.fk").read_bytes() == before
