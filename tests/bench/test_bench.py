import json

import pytest
import torch
from typer.testing import CliRunner

from fairkernels.bench import density
from fairkernels.bench.results import WrongResult
from fairkernels.cli.app import app
from fairkernels.density import GroupDensity, Scores


def bench(*arguments):
    return CliRunner().invoke(app, ["bench", "--seconds", "0", *map(str, arguments)])


def test_the_command_writes_a_table_json_and_a_plot(tmp_path):
    outputs = ["--json", tmp_path / "out.json", "--plot", tmp_path / "out.png"]
    result = bench("--score", "300x130x4", "--fitted-rows", 9, "--penalty", "1,000x7", *outputs)
    assert result.exit_code == 0, result.output
    score, penalty = json.loads(outputs[1].read_text())["results"]
    names = [entry["name"] for entry in score["entries"]]
    assert {"fairkernels", "scikit-learn", "MultivariateNormal", density.LOW_RANK_RIVAL} < {*names}
    assert all(name in result.output for name in names)
    assert all(entry["error"] < 1 for entry in score["entries"] + penalty["entries"])
    assert outputs[3].read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_other_dtypes_pass_their_checks(dtype):
    result = bench("--score", "50x3x1", "--penalty", "500x3", "--dtype", dtype)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("fault", [1.001, torch.nan])
def test_a_wrong_result_is_never_timed(monkeypatch, fault):
    score = GroupDensity.score

    def faulty(*args, **options):
        log_density, gap = score(*args, **options)
        return Scores(log_density * fault, gap)

    monkeypatch.setattr(GroupDensity, "score", faulty)
    with pytest.raises(WrongResult, match="fairkernels gave a wrong result"):
        density.run(density.Shape(20, 4, 4), torch.device("cpu"), seconds_each=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--score", "10x3"], "expected sizes such as"),
        (["--score", "0x3x1"], "expected positive sizes"),
        (["--score", "9999999999x512x4"], "the limit is"),
        (["--device", "tpu"], "device: expected cpu"),
        (["--instruction-set", "mmx"], "instruction set: expected one of"),
        (["--plot", "out.txt"], "--plot: expected"),
    ],
)
def test_bad_options_are_named(arguments, message):
    result = bench(*arguments)
    assert result.exit_code == 2
    assert message in result.output
