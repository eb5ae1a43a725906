import os
import pickle

import numpy as np
import pytest
import torch
import torch.distributed as dist

import fairkernels as fk
from tests.pools.problems import assert_same, fitted, labelled, probabilities, rows
from tests.ranks import rank_outcomes, run_ranks

ROWS = 90_000
SPLITS = {2: ([40_001, 49_999], [7, 233]), 3: ([70_000, 0, 20_000], [0, 3, 237])}
OPTIONS = [{}, {"domain": "density"}, {"alpha": 0.002, "seed": 5}, {"exclude": range(9, ROWS, 2)}]


def write_shards(folder):
    for number, part in enumerate(rows(ROWS).split([70_000, 15_000, 5000])):
        np.save(folder / f"{number}.npy", part)


def whole_job(rank, world_size, folder):
    group, (pool_sizes, labelled_sizes) = dist.group.WORLD, SPLITS[world_size]
    own = [column.split(labelled_sizes)[rank] for column in labelled()]
    density = fk.GroupDensity().fit(*own, process_group=group)
    pool, probs = (x.split(pool_sizes)[rank] for x in (rows(ROWS), probabilities(ROWS)))
    sent, all_gather = [], dist.all_gather_object

    def measuring(results, message, group):
        sent.append(len(pickle.dumps(message)))
        all_gather(results, message, group)

    dist.all_gather_object = measuring
    picks = [fk.select(density, pool, probs, process_group=group, **each) for each in OPTIONS]
    result = {
        "covariances": density.covariances(),
        "picks": picks,
        "bytes a selection": sum(sent) / len(OPTIONS),
        "terms": tuple(fk.score(density, pool, probs)),
        "from files": fk.select(density, folder, probabilities(ROWS), process_group=group),
        "share": len(fk.open_pool(folder, process_group=group)),
        "twice": density.partial_fit(*own, process_group=group).counts,
    }
    with pytest.raises(ValueError, match="seed: expected the same on every rank"):
        fk.select(density, pool, seed=rank, process_group=group)
    with pytest.raises(ValueError, match="density: expected the same on every rank"):
        fk.select(fitted(seed=rank), pool, process_group=group)
    pool[-1:] = torch.nan if rank == world_size - 1 else 0
    with pytest.raises(ValueError, match=f"row {ROWS - 1} "):
        fk.select(density, pool, process_group=group)
    return result


@pytest.mark.parametrize("world_size", [2, 3])
def test_ranks_give_what_one_process_gives(world_size, tmp_path):
    write_shards(tmp_path)
    density, pool, probs = fitted(), rows(ROWS), probabilities(ROWS)
    picks = [fk.select(density, pool, probs, **each) for each in OPTIONS]
    results = run_ranks(whole_job, world_size, tmp_path)
    terms = map(torch.cat, zip(*(result["terms"] for result in results), strict=True))
    torch.testing.assert_close(tuple(terms), tuple(density.score(pool, probs)))
    for result in results:
        torch.testing.assert_close(result["covariances"], density.covariances(), rtol=0, atol=1e-12)
        assert_same(result["picks"], picks)
        assert torch.equal(result["from files"], picks[0])
        assert torch.equal(result["twice"], 2 * density.counts)
        assert result["bytes a selection"] < 3000
    shares = [result["share"] for result in results]
    assert sum(shares) == ROWS > max(shares)


def cached_job(rank, world_size, folder, dying_rank):
    def die(count):
        if rank == dying_rank:
            os._exit(9)

    group, encoder = dist.group.WORLD, torch.nn.Sequential(torch.nn.Identity())
    options = {"cache": folder / "cache", "progress": die, "encoder": encoder}
    return fk.select(fitted(), folder, process_group=group, **options)


def test_a_dying_rank_fails_the_job_and_the_rerun_keeps_finished_shards(tmp_path):
    def cached():
        return {file: file.stat().st_ino for file in (tmp_path / "cache").iterdir()}

    write_shards(tmp_path)
    # Gloo's own timeout is twice this, so the survivor cannot be waiting for that.
    survivor, dead = rank_outcomes(cached_job, 2, tmp_path, 1, timeout=240)
    assert (survivor[0], dead) == ("raised", ("died", 9))
    finished = cached()
    assert len(finished) == 2
    assert_same(run_ranks(cached_job, 3, tmp_path, None), [fk.select(fitted(), rows(ROWS))] * 3)
    assert len(cached()) == 4
    assert finished.items() < cached().items()
