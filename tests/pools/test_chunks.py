import threading

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fairkernels as fk
from tests.pools.problems import WIDTH, assert_same, fitted, labelled, probabilities, rows

pytestmark = pytest.mark.usefixtures("small_chunks")


class Chunks:
    def __init__(self, chunks):
        self.chunks_given = chunks

    def chunks(self):
        return iter(self.chunks_given)


@pytest.mark.parametrize("domain", ["log", "density"])
@pytest.mark.parametrize("sizes", [[500], [1, 0, 498, 1], [125] * 4])
def test_chunking_changes_neither_scores_nor_picks(sizes, domain):
    density, pool, probs, done = fitted(), rows(500), probabilities(500), []
    chunked = Chunks(pool.split(sizes))
    scores = fk.score(density, chunked, probs, domain=domain, progress=done.append)
    assert_same(scores, density.score(pool, probs, domain=domain))
    assert_same(density.score(chunked, probs, domain=domain), scores)
    assert torch.equal(density.log_prob(chunked), density.log_prob(pool))
    assert_same(*([fk.select(density, p, probs, domain=domain)] for p in (chunked, pool)))
    assert sum(done) == 500


def test_an_empty_pool_has_empty_scores():
    assert fk.score(fitted(), Chunks([])).gap.shape == (0,)
    assert fitted().log_prob(Chunks([])).shape == (0, 2, 3)


def test_chunks_of_several_float_types_keep_the_widest():
    density, parts = fitted(), [rows(5).half(), rows(6).double(), rows(7)]
    expected = torch.cat([density.score(part).gap.double() for part in parts])
    assert torch.equal(fk.score(density, Chunks(parts)).gap, expected)


def test_the_next_chunk_is_read_while_this_one_is_scored():
    second_read = threading.Event()

    def chunks():
        yield rows(5)
        second_read.set()
        yield rows(5)

    def encoder(batch):
        assert second_read.wait(60)
        return batch

    assert len(fk.score(fitted(), Chunks(chunks()), encoder=encoder).gap) == 10


def test_errors_reach_the_caller_and_stop_the_reader():
    def broken():
        yield rows(5)
        raise OSError("disk gone")

    with pytest.raises(OSError, match="disk gone"):
        fk.score(fitted(), Chunks(broken()))
    with pytest.raises(ValueError, match="pool"):
        fk.score(fitted(), Chunks([rows(5)[:, :2]] * 9))
    assert not [t for t in threading.enumerate() if t.name.startswith("fairkernels")]


@pytest.mark.parametrize("count", [99, 101])
def test_probs_must_be_as_long_as_the_pool(count):
    with pytest.raises(ValueError, match=f"probs: expected 100 rows.* got {count}"):
        fk.score(fitted(), Chunks(rows(100).split(30)), probabilities(count))


def test_a_loader_with_an_encoder_and_a_classifier():
    images = rows(600).view(100, 6, 6)
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(36, WIDTH), nn.BatchNorm1d(WIDTH), nn.Dropout())
    head = nn.Sequential(nn.Linear(WIDTH, 2), nn.Softmax(1))
    encoder[1].eval()
    loader = DataLoader(TensorDataset(images.double(), torch.arange(100)), batch_size=32)
    scores = fk.score(fitted(), loader, head, encoder=encoder, batch_size=20)
    assert [layer.training for layer in encoder] == [True, False, True, True]
    assert not scores.gap.requires_grad
    features = encoder.eval()(images)
    expected = fitted().score(features, head(features))
    torch.testing.assert_close(tuple(scores), tuple(expected), rtol=1e-4, atol=1e-4)


def test_a_loader_of_dicts():
    loader = DataLoader([{"z": row, "name": "a"} for row in rows(50)], batch_size=16)
    scores = fk.score(fitted(), loader, probabilities(50), encoder=lambda batch: batch["z"])
    assert_same(scores, fitted().score(rows(50), probabilities(50)))


def test_a_scikit_learn_classifier_gives_probs():
    from sklearn.linear_model import LogisticRegression

    z, y, _ = labelled()
    model, pool = LogisticRegression().fit(z.double().numpy(), y.numpy()), rows(90).double().numpy()
    expected = fitted().score(pool, model.predict_proba(pool))
    torch.testing.assert_close(
        tuple(fk.score(fitted(), pool, model.predict_proba)), tuple(expected)
    )


@pytest.mark.parametrize("option", [{"shuffle": True}, {"drop_last": True}, {"sampler": [2, 0]}])
def test_a_loader_that_reorders_or_drops_rows_is_refused(option):
    with pytest.raises(ValueError, match="DataLoader"):
        fk.select(fitted(), DataLoader(rows(10), batch_size=4, **option))


def test_a_module_encodes_a_frame():
    encoder, frame = nn.Linear(WIDTH, WIDTH), pd.DataFrame(rows(20).numpy())
    expected = fitted().score(encoder(rows(20)))
    torch.testing.assert_close(fk.score(fitted(), frame, encoder=encoder), expected)


def test_an_encoder_must_keep_the_rows():
    with pytest.raises(ValueError, match="encoder: expected 10 rows"):
        fk.score(fitted(), rows(10), encoder=lambda batch: batch[1:])


def test_frame_columns_are_matched_by_name():
    z, y, groups = labelled()
    density = fk.GroupDensity().fit(pd.DataFrame(z.numpy(), columns=list("abcdef")), y, groups)
    frame = pd.DataFrame(rows(90).numpy(), columns=list("abcdef"))[list("fedcba")]
    expected = density.score(rows(90))
    assert_same(fk.score(density, frame, progress=lambda count: None), expected)
    assert_same(fk.score(density, Chunks([frame[:40], frame[40:]])), expected)


def test_edits_to_a_copy_on_write_map_survive(tmp_path):
    np.save(tmp_path / "pool.npy", rows(300).numpy())
    pool = np.load(tmp_path / "pool.npy", mmap_mode="c")
    pool *= 2
    assert_same(fk.score(fitted(), pool), fitted().score(2 * rows(300)))
    np.testing.assert_array_equal(pool, 2 * rows(300))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_host_pool_streams_to_a_gpu():
    density, pool, probs = fitted().to("cuda"), rows(20_000), probabilities(20_000)
    expected = [term.cpu() for term in density.score(pool.cuda(), probs.cuda())]
    with torch.cuda.stream(torch.cuda.Stream()):
        for source in (pool, pool.numpy(), Chunks(pool.split(999))):
            assert_same(fk.score(density, source, probs), expected)
