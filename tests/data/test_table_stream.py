import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairkernels.data.table_stream import table_stream
from fairkernels.data.task_stream import Task, cut_into_tasks


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": np.arange(120),
            "x": np.linspace(0, 1, 120),
            "shop": np.repeat(["south", "north"], 60),
            "month": np.tile([10, 9, 2], 40),
            "sex": random.choice(["f", "m"], 120),
            "band": random.choice([1, 2], 120),
            "paid": np.repeat(["No", "Yes"], [90, 30]),
        }
    )


def names(stream):
    return [task.name for task in stream]


def test_the_order_of_tasks(table):
    assert names(table_stream(table, "paid", "sex", "month")) == ["2", "9", "10"]
    both = table_stream(table, "paid", "sex", ["shop", "month"])
    assert names(both)[2:4] == ["south / 10", "north / 2"]
    assert names(table_stream(table, "paid", "sex", "month", order=["10", "2"])) == ["10", "2"]
    assert "shop is taken in order of first appearance: south, north." in both.notes


@pytest.mark.parametrize(
    "rising",
    [
        ["2023-12-15", "2024-02-01", "2024-10-01"],
        ["15/12/2023", "01/02/2024", "01/10/2024"],
        ["12/15/23", "2/1/24", "10/1/24"],
        ["15.12.2023", "01.02.2024", "01.10.2024"],
        ["15 Dec 2023", "1 Feb 2024", "1 Oct 2024"],
        ["01/01/2024", "01/02/2024", "01/10/2024"],
        ["2023-12", "2024-2", "2024-10"],
        ["2023Q4", "2024Q1", "2024Q4"],
        ["9", "10", "100"],
        ["999.5", "1000.25", "1000.5"],
        ["2024-W9", "2024-W10", "2025-W1"],
        ["2024-01-05 9:00", "2024-01-05 10:00:00.25", "2024-01-05 10:00:00.5"],
        ["2024-01-05 9:00 AM", "2024-01-05 12:30 PM", "2024-01-05 1:00 PM"],
        ["2024-10-27T02:30+02:00", "2024-10-27T02:10+01:00", "2024-10-27T03:00+01:00"],
        ["1/14/2024 9:00", "1/14/2024 10:00", "10/2/2024 8:00"],
        ["February", "May", "August"],
        list(pd.to_datetime(["2023-12-15", "2024-02-01", "2024-10-01"])),
    ],
)
def test_dates_arrive_in_order_however_they_are_written(table, rising):
    dated = table.assign(month=[rising[2], rising[0], rising[1]] * 40)
    assert names(table_stream(dated, "paid", "sex", "month")) == list(map(str, rising))


def test_dates_with_two_possible_orders_are_not_guessed(table):
    dates = ["01/02/2024", "02/01/2024", "03/03/2024"]
    dated = table.assign(month=dates * 40)
    with pytest.raises(ValueError, match="the day or the month comes first"):
        table_stream(dated, "paid", "sex", "month")
    assert names(table_stream(dated, "paid", "sex", "month", order=dates)) == dates


def test_rows_keep_their_labels_and_groups(table):
    stream = table_stream(table, "Paid", ["sex", "band"], "month", ignore=["shop"], parts=2)
    assert stream.class_names == ("No", "Yes")
    assert stream.group_names == ("f / 1", "f / 2", "m / 1", "m / 2")
    # x, sex and band: not the id, the label or the month
    assert stream.tasks[0].inputs.shape[1:] == (5,)
    order = torch.cat([task.load()[:, 0] for task in stream]).argsort()
    labels = torch.cat([task.labels for task in stream])[order]
    groups = torch.cat([task.groups for task in stream])[order]
    assert labels.tolist() == (table["paid"] == "Yes").tolist()
    assert groups.tolist() == (2 * (table["sex"] == "m") + table["band"] - 1).tolist()


def test_rows_with_a_blank_are_counted_and_left_out(table):
    table.loc[[3, 4], "paid"] = [None, "?"]
    table.loc[5, "sex"] = None
    stream = table_stream(table, "paid", "sex", "month")
    assert sum(map(len, stream)) == 117 and "Left out 3 rows" in stream.notes[0]


def test_the_fingerprint_follows_the_data(table):
    def fingerprint(table, **options):
        return table_stream(table, "paid", "sex", "month", **options).fingerprint

    relabelled, moved = table.copy(), table.copy()
    relabelled.loc[0, "paid"] = "Yes"
    moved.loc[0, "x"] = 0.5
    others = [fingerprint(relabelled), fingerprint(moved), fingerprint(table, seed=1)]
    assert fingerprint(table) == fingerprint(table.copy())
    assert len({fingerprint(table), *others}) == 4


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (("paid", "sex", "mnth"), "no column 'mnth'"),
        (("paid", "sex", "sex"), "no column twice"),
        (("x", "sex", "month"), "classes in 'x'"),
        (("same", "sex", "month"), "at least two values"),
        (("paid", "same", "month"), "at least two values"),
    ],
)
def test_columns_that_cannot_work_are_refused(table, columns, message):
    with pytest.raises(ValueError, match=message):
        table_stream(table.assign(same="a"), *columns)


def test_a_task_column_with_too_many_values_is_refused(table):
    large = pd.concat([table] * 10, ignore_index=True)
    with pytest.raises(ValueError, match="limit is 1,000"):
        table_stream(large.assign(month=large.index), "paid", "sex", "month")


def test_a_task_needs_columns_of_one_length():
    with pytest.raises(ValueError, match="3 rows, 2 labels"):
        Task("a", torch.zeros(3, 2), torch.zeros(2), torch.zeros(3))


@given(st.lists(st.integers(0, 30), max_size=4), st.integers(1, 4), st.integers(4, 40))
def test_cutting_uses_each_row_at_most_once(sizes, parts, max_rows):
    environments = {str(at): 100 * at + np.arange(size) for at, size in enumerate(sizes)}
    tasks = cut_into_tasks(environments, parts, max_rows, seed=0)
    rows = [row for part in tasks.values() for row in part]
    assert len(set(rows)) == len(rows) == sum(min(size, max_rows) for size in sizes)
    assert all(set(part // 100) == {int(name[0])} for name, part in tasks.items())
