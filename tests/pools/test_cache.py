import os

import numpy as np
import pytest
import torch
from torch import nn

import fairkernels as fk
from tests.pools.problems import WIDTH, assert_same, fitted, probabilities, rows


@pytest.fixture
def rescored(tmp_path, small_chunks, monkeypatch):
    """Scores three shards of 250 rows through a cache; gives how many rows were computed."""
    for number in range(3):
        np.save(tmp_path / f"{number}.npy", rows(250, seed=number + 5))
    counts, score = [], fk.GroupDensity.score

    def counting(self, pool, *args, **options):
        counts.append(len(pool))
        return score(self, pool, *args, **options)

    monkeypatch.setattr(fk.GroupDensity, "score", counting)

    def run(density=None, probs=None, **options):
        density = fitted() if density is None else density
        counts.clear()
        cached = fk.score(density, tmp_path, probs, cache=tmp_path / "cache", **options)
        computed = sum(counts)
        assert_same(cached, fk.score(density, tmp_path, probs, **options))
        return computed

    return run


def test_only_new_or_changed_shards_are_scored(rescored, tmp_path):
    assert [rescored(), rescored()] == [750, 0]
    status = (tmp_path / "1.npy").stat()
    np.save(tmp_path / "1.npy", rows(250, seed=9))
    os.utime(tmp_path / "1.npy", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert rescored() == 250
    np.save(tmp_path / "0-new.npy", rows(30))
    assert rescored() == 30


def test_a_changed_model_or_option_is_scored_again(rescored):
    probs = probabilities(750)
    assert rescored() == rescored(fitted(seed=1)) == rescored(domain="density") == 750
    assert rescored(precision="fast") == rescored(probs=probs) == 750
    probs[120] = 0.5
    assert rescored(probs=probs) == 100


def test_a_changed_encoder_is_scored_again(rescored):
    encoder = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LeakyReLU())
    assert [rescored(encoder=encoder), rescored(encoder=encoder)] == [750, 0]
    with torch.no_grad():
        encoder[0].bias += 1
    assert rescored(encoder=encoder) == 750
    encoder[1].negative_slope = 0.5
    assert rescored(encoder=encoder) == 750


def test_a_function_needs_a_key(rescored):
    with pytest.raises(TypeError, match="cache_key"):
        rescored(encoder=lambda z: z)
    assert [rescored(encoder=lambda z: z, cache_key=key) for key in "aab"] == [750, 0, 750]


def test_an_interrupted_run_resumes(rescored):
    def interrupt(count):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rescored(progress=interrupt)
    assert rescored() == 650


def test_damaged_scores_are_computed_again(rescored, tmp_path):
    rescored()
    for size, file in zip([0, 5, 200] * 3, (tmp_path / "cache").iterdir(), strict=True):
        file.write_bytes(file.read_bytes()[:size])
    assert rescored() == 750
