import shutil
from pathlib import Path

import pandas as pd
import pytest

import fairkernels as fk

FIXTURE = Path(__file__).parents[1] / "fixtures" / "campaign-v1.safetensors"


def test_a_version_1_state_file_opens_and_takes_its_labels_back(run):
    shutil.copy(FIXTURE, "team.fk")
    campaign = fk.load("team.fk")
    assert campaign.pending == ["051", "038", "049"]
    probs = campaign.predict_proba(pd.DataFrame({"hours": [20, 50]}))
    assert probs[:, 1] == pytest.approx([6.6836e-5, 0.999586], rel=1e-3)

    Path("back.csv").write_text("id,paid\n051,No\n049,Yes\n")
    Path("pool.csv").write_text("id,hours,sex\n038,34,f\n100,36,m\n")
    run("select --state team.fk --labeled back.csv --pool pool.csv --budget 5 --out next.csv")
    campaign = fk.load("team.fk")
    assert campaign.pending == ["038", "100"]
    assert campaign.learner.num_labels == 32
