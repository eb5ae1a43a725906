import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from fairkernels.cli.app import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command line in an empty folder, checks its exit code and returns its output."""
    monkeypatch.chdir(tmp_path)

    def invoke(command, code=0):
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    return invoke


@pytest.fixture
def people(tmp_path):
    """Writes 60 labelled people and a pool of 240, and returns all 300 by id."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "id": [f"{number:05}" for number in rng.permutation(5000)[:300]],
            "age": rng.integers(18, 80, 300),
            "hours": rng.normal(38, 8, 300).round(4),
            "job": rng.choice(["clerk", "cook", "nurse"], 300),
            "sex": rng.choice(["F", "M"], 300),
        }
    )
    table["paid"] = np.where(table.age + table.hours + rng.normal(0, 8, 300) > 88, "Yes", "No")
    table[:60].to_csv(tmp_path / "first.csv", index=False)
    table[60:].drop(columns="paid").to_csv(tmp_path / "pool.csv", index=False)
    return table.set_index("id", drop=False)
