import dataclasses

import pandas as pd
import pytest
import torch

from fairkernels.data.task_stream import Task, TaskStream
from fairkernels.experiments import faction_replay, faction_runs, faction_store
from fairkernels.experiments.faction_replay import Budget, replay
from fairkernels.experiments.faction_runs import Setting, run_methods, summarise, with_sweeps
from fairkernels.faction import METHODS, Training

BUDGET = Budget(warm_start=20, per_task=15, batch=10)
QUICK = Training(steps=2, passes=0)
TIMES = ["seconds", "cpu_seconds"]


def make_stream(sizes=(80, 60, 12), seed=0):
    """Column 0 numbers the rows and column 1 decides the label."""
    generator = torch.Generator().manual_seed(seed)
    inputs = torch.randn(sum(sizes), 4, generator=generator)
    inputs[:, 0] = torch.arange(len(inputs))
    columns = inputs, (inputs[:, 1] > 0).long(), (inputs[:, 2] > 0).long()
    parts = zip(*(column.split(list(sizes)) for column in columns), strict=True)
    tasks = tuple(Task(f"t{at}", *part) for at, part in enumerate(parts))
    return TaskStream("made up", tasks, ("no", "yes"), ("a", "b"))


class Memoriser:
    """Right about the rows that it was taught and wrong about all others."""

    def __init__(self):
        self.taught, self.batches = set(), []

    def teach(self, x, y, groups, ids, classes=None):
        assert torch.equal(ids, x[:, 0].long()) and torch.equal(y, (x[:, 1] > 0).long())
        self.taught |= set(ids.tolist())
        self.batches.append(len(ids))

    fit = teach

    def query(self, pool, n, groups, ids):
        return torch.tensor([at for at, id in enumerate(ids.tolist()) if id not in self.taught][:n])

    def predict_proba(self, x, groups):
        known = torch.tensor([row in self.taught for row in x[:, 0].tolist()])
        return torch.eye(2)[((x[:, 1] > 0) == known).long()]


def test_no_row_is_tested_after_it_was_learnt_and_the_budget_holds():
    learner = Memoriser()
    results = replay(make_stream(), learner, BUDGET)
    assert results["accuracy"].tolist() == [0, 0, 0]
    assert results["rows"].tolist() == [60, 60, 12]
    assert learner.batches == [20, 10, 5, 10, 5, 10, 2]
    assert results["cumulative_labels"].tolist() == [35, 50, 62]
    assert results["cumulative_violation"].iloc[-1] == pytest.approx(results["violation"].sum())


def test_a_first_task_too_small_for_the_warm_start():
    with pytest.raises(ValueError, match=r"20 rows, and the warm start takes 20"):
        replay(make_stream((20, 50)), Memoriser(), BUDGET)


def run(stream=None, methods=("faction",), seeds=(0,), budget=BUDGET, **options):
    options.setdefault("training", QUICK)
    return run_methods(stream or make_stream(), methods, seeds, budget, **options)


@pytest.fixture
def tested(monkeypatch):
    """Gains an entry for each task that is really run."""
    calls, measure = [], faction_replay.measure
    monkeypatch.setattr(faction_replay, "measure", lambda *a: calls.append(1) or measure(*a))
    return calls


def interrupt_after(tasks):
    done = []

    def advance(count):
        done.append(count)
        if sum(done) == tasks:
            raise KeyboardInterrupt

    return advance


@pytest.mark.parametrize("method", ["faction", "paper", "decoupled"])
def test_an_interrupted_run_equals_one_that_never_stopped(tmp_path, monkeypatch, tested, method):
    monkeypatch.setattr(faction_runs, "CHECKPOINT_SECONDS", 0)
    options = {"methods": [method], "seeds": (0, 1)}
    with pytest.raises(KeyboardInterrupt):
        run(**options, folder=tmp_path, advance=interrupt_after(5))
    resumed = run(**options, folder=tmp_path)
    assert len(tested) == 6
    assert [path.suffix for path in tmp_path.iterdir()] == [".json"] * 2
    pd.testing.assert_frame_equal(resumed.drop(columns=TIMES), run(**options).drop(columns=TIMES))


def test_only_the_very_same_run_is_reused(tmp_path, tested):
    first = run(folder=tmp_path)
    pd.testing.assert_frame_equal(run(folder=tmp_path), first)
    assert len(tested) == 3
    changes = [
        {"stream": make_stream(seed=1)},
        {"methods": [Setting("faction", 0.123)]},
        {"methods": ["faction-blind"]},
        {"seeds": [1]},
        {"budget": dataclasses.replace(BUDGET, batch=15)},
        {"training": dataclasses.replace(QUICK, steps=1)},
    ]
    for change in changes:
        tested.clear()
        run(folder=tmp_path, **change)
        assert len(tested) == 3, change


@pytest.mark.parametrize("suffix", [".json", ".learner"])
def test_a_damaged_file_is_run_again(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(faction_runs, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        run(folder=tmp_path, advance=interrupt_after(1))
    (path,) = tmp_path.glob(f"*{suffix}")
    path.write_bytes(path.read_bytes()[:50])
    assert run(folder=tmp_path)["loss"].tolist() == run()["loss"].tolist()


def test_regret_is_against_a_model_that_saw_the_whole_task(tmp_path, tested):
    options = {"methods": ["random", "entropy"], "training": None, "folder": tmp_path}
    results = run(**options, regret=True)
    assert len(tested) == 9  # both methods share one reference
    best = (results["loss"] - results["regret"]).to_numpy().reshape(2, 3)
    assert best[0] == pytest.approx(best[1]) and (best > 0).all()
    assert results["regret"].iloc[0] > 0
    assert "regret" not in run(**options) and len(tested) == 9


def test_the_summary_averages_tasks_and_then_seeds():
    results = run(methods=["random", Setting("paper", 1.4)], seeds=[3, 4])
    summary = summarise(results).set_index("method")
    for method, rows in results.groupby("method"):
        first, second = (rows["accuracy"][rows["seed"] == seed].mean() for seed in (3, 4))
        assert summary.loc[method, "accuracy"] == pytest.approx((first + second) / 2)
        assert summary.loc[method, "accuracy_sd"] == pytest.approx(abs(first - second) / 2**0.5)
    assert summary["labels"].tolist() == [62, 62] and summary.loc["paper", "value"] == 1.4


def test_a_sweep_holds_each_value_once():
    settings = with_sweeps(["paper", "random", Setting("paper", 0.7)])
    assert settings[:2] == [("paper", 0.7), ("random", None)]
    assert sorted(value for _, value in settings if value) == list(METHODS["paper"].sweep)


def test_a_wrong_setting_is_refused_before_any_run(tested):
    with pytest.raises(ValueError, match="no parameter"):
        run(methods=["faction", Setting("random", 1)])
    assert not tested


@pytest.mark.parametrize("name", ["density/model.py", "libfairkernels_cpu.so"])
def test_a_change_to_any_code_starts_the_run_again(tmp_path, monkeypatch, name):
    def stored(copy, code):
        source = tmp_path / copy / name
        source.parent.mkdir(parents=True)
        source.write_text(code)
        monkeypatch.setattr(faction_store, "_PACKAGE", tmp_path / copy)
        return faction_store.StoredRun(tmp_path / "runs", {})

    stored("first", "old").write([1])
    assert stored("same", "old").read(1) == ([1], None)
    assert stored("changed", "new").read(1) == ([], None)
