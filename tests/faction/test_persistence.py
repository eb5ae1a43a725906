from pathlib import Path

import numpy as np
import pytest

import fairkernels as fk
from fairkernels.faction import Faction
from tests.faction.problems import problem, quick_learner, small_parts, table

FIXTURE = Path(__file__).parents[1] / "fixtures" / "faction-v1.safetensors"


@pytest.mark.parametrize("kind", ["mlp", "blind", "paper", "own", "double"])
def test_a_run_that_is_resumed_equals_one_that_never_stopped(kind, tmp_path):
    x, y, groups = problem(300)

    def parts(seed):
        return (
            dict(zip(("encoder", "head"), small_parts(seed=seed), strict=True))
            if kind == "own"
            else {}
        )

    def run(stop):
        settings = {"encoder": "identity", "preset": "paper"} if kind == "paper" else parts(0)
        learner = quick_learner(use_pool_groups=kind != "blind", **settings).set_budget(9, 30)
        learner, asked = learner.double() if kind == "double" else learner, []
        for turn in range(3):
            picked = learner.query(x[30:], 10, groups[30:]) + 30
            asked += picked.tolist()
            if stop:
                learner.save(tmp_path / "learner")
                learner = fk.load(tmp_path / "learner", **parts(1))
            asked += [
                row for row in range(10 * turn, 10 * turn + 10) if learner.offer(x[row], id=row)
            ]
            learner.teach(x[picked[:7]], y[picked[:7]], groups[picked[:7]])
        return asked, learner.pending, learner.predict_proba(x).tolist()

    assert run(stop=True) == run(stop=False)


def test_own_modules_must_be_passed_and_must_fit(tmp_path):
    encoder, head = small_parts()
    quick_learner(encoder=encoder, head=head).save(tmp_path / "learner")
    with pytest.raises(ValueError, match=r"load\(path, head=\.\.\.\)"):
        fk.load(tmp_path / "learner", encoder=encoder)
    with pytest.raises(ValueError, match="does not fit the saved weights"):
        fk.load(tmp_path / "learner", encoder=encoder[:1], head=head)


def test_an_unfitted_learner_keeps_its_settings(tmp_path):
    learner = Faction(preset="paper", seed=4)
    learner.save(tmp_path / "learner")
    assert fk.load(tmp_path / "learner").settings() == learner.settings()


def write_fixture(path):
    """How the version-1 file was made."""
    frame, y, groups = table(40)
    learner = Faction(seed=1).fit(frame[:24], y[:24], groups[:24]).set_budget(1, 1)
    learner.query(frame[24:], 3, groups[24:], ids=[f"{row:03}" for row in range(24, 40)])
    learner.offer(frame.iloc[0], "f", id="late")
    learner.save(path)
    return learner.pending, learner.predict_proba(frame[:3])[:, 1]


def test_a_version_1_file_still_loads():
    learner, (frame, y, groups) = fk.load(FIXTURE), table(40)
    assert learner.pending == ["032", "039", "026", "late"]
    np.testing.assert_allclose(
        learner.predict_proba(frame[:3])[:, 1], [0.05191, 0.99142, 0.18001], atol=1e-4
    )
    ids = [f"{row:03}" for row in range(24, 40)]
    picked = learner.query(frame[24:], 50, groups[24:], ids=ids) + 24
    assert len(picked) == 13
    assert learner.teach(frame.iloc[picked], y[picked], groups[picked]).num_labels == 37
