from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from fairkernels.data.tables import read_table
from fairkernels.density import GroupDensity
from fairkernels.storage import load
from tests.ranks import run_ranks

ARRAY = "--labeled z.npy --labeled-table z.csv --label y --group g"


@pytest.fixture
def vectors(tmp_path):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(380, 6)).astype(np.float32)
    facts = pd.DataFrame({"id": [f"img-{i}" for i in range(380)], "g": rng.choice(["a", "b"], 380)})
    facts["y"] = (z[:, 0] > 0).astype(int)
    for name, rows in (("z", slice(80)), ("pool", slice(80, None))):
        np.save(tmp_path / f"{name}.npy", z[rows])
        save_file({"z": z[rows]}, tmp_path / f"{name}.safetensors")
        facts[rows].to_csv(tmp_path / f"{name}.csv", index=False)
        facts[rows].assign(vector=list(z[rows])).to_parquet(tmp_path / f"{name}-list.parquet")
        wide = facts.join(pd.DataFrame(z).add_prefix("e"))[rows]
        wide.to_csv(tmp_path / f"{name}-wide.csv", index=False)
        wide.to_parquet(tmp_path / f"{name}-wide.parquet")
    return z, facts


@pytest.mark.parametrize(
    "files",
    [
        "z.npy --labeled-table z.csv --pool pool.npy",
        "z.safetensors --labeled-table z.csv --pool pool.npy --pool-table pool.csv",
        "z.npy --labeled-table z.csv --pool pool-list.parquet",
        "z.npy --labeled-table z.csv --pool pool-wide.csv",
        "z-list.parquet --pool pool-list.parquet",
        "z-list.parquet --pool pool.safetensors",
        "z-wide.csv --pool pool.npy",
        "z-wide.csv --pool pool-wide.parquet --embeddings",
    ],
)
def test_embeddings_are_scored_directly(run, vectors, files):
    z, facts = vectors
    run(f"score --labeled {files} --label y --group g --out s.csv")
    expected = GroupDensity().fit(z[:80], facts.y[:80], facts.g[:80]).score(z[80:]).log_density
    np.testing.assert_allclose(read_table("s.csv").log_density, expected, rtol=1e-4)


def test_picks_of_an_array_come_back_through_the_state(run, vectors):
    run(f"select {ARRAY} --pool pool.npy --budget 20 --out 1.csv --state s.fk")
    picks = read_table("1.csv")
    picks.assign(y=vectors[1].y.to_numpy()[80 + picks.pool_row]).to_csv("1.csv", index=False)
    run("select --state s.fk --labeled 1.csv --pool pool.npy --budget 300 --out 2.csv")
    assert sorted([*picks.pool_row, *read_table("2.csv").pool_row]) == list(range(300))
    assert load("s.fk").learner.num_labels == 100
    stateless = f"select {ARRAY} --labeled 1.csv --pool pool.npy --budget 1 --out 3.csv"
    assert "--state" in run(stateless, code=2)


def test_bad_arrays_are_named(run, vectors):
    command = f"score {ARRAY} --pool pool.npy --out s.csv"
    assert "--labeled-table" in run(command.replace("--labeled-table z.csv", ""), code=2)
    assert "z.csv has 80 rows, but pool.npy has 300" in run(f"{command} --pool-table z.csv", code=2)
    np.save("pool.npy", np.zeros((5, 7)))
    assert "pool.npy: expected embeddings of 6 numbers" in run(command, code=2)
    pool = np.zeros((70_000, 6), np.float16)
    pool[69_001, 2] = np.nan
    np.save("pool.npy", pool)
    assert "row 69001" in run(command, code=2)
    assert not Path("s.csv").exists()


def test_a_rerun_skips_finished_shards_unless_the_model_changed(run, vectors):
    command = f"score {ARRAY} --pool pool.npy z.npy --out s.csv --cache cache"

    def cached():
        return {path: path.stat().st_mtime_ns for path in Path("cache").iterdir()}

    run(command)
    first, scores = cached(), Path("s.csv").read_bytes()
    run(command)
    assert (cached(), Path("s.csv").read_bytes()) == (first, scores)
    run(f"{command} --seed 1")
    assert len(cached()) == 2 * len(first) == 4


def run_on_rank(rank, world_size, folder, commands):
    import os

    from fairkernels.cli.app import app

    os.chdir(folder)
    return [app(command.split(), standalone_mode=False) for command in commands]


def test_ranks_write_what_one_process_writes(run, vectors, tmp_path):
    shared = "--labeled z-list.parquet --label y --group g --pool pool-list.parquet z-list.parquet"
    commands = [f"score {shared}", f"select {shared} --budget 9"]
    commands.append(f"{commands[1]} --strategy density")
    for place, command in enumerate(commands):
        run(f"{command} --out one{place}.csv")
    sharded = [f"{command} --out three{place}.csv" for place, command in enumerate(commands)]
    assert run_ranks(run_on_rank, 3, str(tmp_path), sharded) == [[None] * 3] * 3
    for place in range(3):
        assert Path(f"three{place}.csv").read_text() == Path(f"one{place}.csv").read_text()
