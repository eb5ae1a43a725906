import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import save_file

import fairkernels as fk
from fairkernels.data import pools_parquet
from tests.pools.problems import WIDTH, assert_same, fitted, labelled, probabilities, rows

NAMES = list("abcdef")


def frame_of(z):
    return pd.DataFrame(z.numpy(), columns=NAMES)


def with_list(kind):
    def write(z, path):
        lists = pa.FixedSizeListArray.from_arrays(z.numpy().ravel(), WIDTH).cast(kind)
        pq.write_table(pa.table({"year": range(len(z)), "vector": lists}), path, row_group_size=64)

    return write


def with_columns(z, path):
    frame = frame_of(z).assign(user_id=7, name="x").set_axis(np.arange(len(z)) ** 2)
    frame.to_parquet(path, row_group_size=64)


WRITERS = {
    "half.npy": lambda z, path: np.save(path, z.half().numpy()),
    "fortran.npy": lambda z, path: np.save(path, np.asfortranarray(z.numpy())),
    "big-endian.npy": lambda z, path: np.save(path, z.numpy().astype(">f4")),
    "single.safetensors": lambda z, path: save_file({"a": torch.ones(3), "z": z.clone()}, path),
    "bfloat16.safetensors": lambda z, path: save_file({"z": z.bfloat16()}, path),
    "columns.parquet": with_columns,
    "list.parquet": with_list(pa.list_(pa.float32())),
    "large-list.parquet": with_list(pa.large_list(pa.float32())),
    "fixed-list.parquet": with_list(pa.list_(pa.float32(), WIDTH)),
}
POOL = (rows(450) * 16).round() / 16  # exact in every float type


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_folder_glob_or_list_gives_what_the_array_gives(name, tmp_path, small_chunks):
    density, probs, folder = fitted(), probabilities(450), tmp_path / "shards [v1]"
    WRITERS[name](POOL, tmp_path / name)
    (folder / "_temporary").mkdir(parents=True)
    shards = [folder / f"part-{number}-{name}" for number in (1, 2, 9, 10)]
    for path, part in zip(shards, POOL.split([230, 0, 1, 219]), strict=True):
        WRITERS[name](part, path)
    for stray in ("notes.txt", f"._{name}", f"_temporary/{name}"):
        (folder / stray).write_text("not a shard")
    expected, picks = density.score(POOL, probs), fk.select(density, POOL, probs)
    for source in (tmp_path / name, folder, f"{tmp_path}/shards*/part-*", shards):
        assert_same(fk.score(density, source, probs), expected)
        assert torch.equal(fk.select(density, source, probs), picks)
        pool = fk.open_pool(source)
        assert len(pool) == 450
        assert torch.equal(pool.take(picks).float(), POOL[picks])
        assert pool.take([]).shape == (0, WIDTH)


@pytest.mark.parametrize("name", WRITERS)
def test_an_empty_or_truncated_file(name, tmp_path):
    path = tmp_path / name
    WRITERS[name](POOL[:0], path)
    assert fk.select(fitted(), path).tolist() == []
    WRITERS[name](POOL, path)
    for size in (path.stat().st_size - 40, 5, 0):
        path.write_bytes(path.read_bytes()[:size])
        with pytest.raises(ValueError, match=f"{name}: expected a whole"):
            fk.open_pool(path)


@pytest.mark.parametrize("name", WRITERS)
def test_an_encoder_that_works_in_place_leaves_the_file_alone(name, tmp_path):
    WRITERS[name](POOL, tmp_path / name)
    before = (tmp_path / name).read_bytes()
    scores = fk.score(fitted(), tmp_path / name, encoder=torch.nn.ReLU(inplace=True))
    assert_same(scores, fitted().score(POOL.relu()))
    assert (tmp_path / name).read_bytes() == before


def test_parquet_columns_are_matched_by_name(tmp_path):
    z, y, groups = labelled()
    density = fk.GroupDensity().fit(frame_of(z), y, groups)
    frame_of(POOL[:200]).assign(age=3)[["age", *"fedcba"]].to_parquet(tmp_path / "1.parquet")
    frame_of(POOL[200:]).assign(age=4).rename(columns=str.upper).to_parquet(tmp_path / "2.parquet")
    expected = density.score(POOL)
    assert_same(fk.score(density, tmp_path), expected)
    assert_same(density.score(fk.open_pool(tmp_path, columns=list("badcfe"))), expected)
    assert_same(fk.score(fitted(), fk.open_pool(tmp_path, columns=NAMES)), expected)


def test_table_rows_reach_an_encoder_and_ids_come_back(tmp_path, small_chunks):
    ids = [f"{row:05}" for row in range(450)]
    frame_of(POOL).assign(id=ids).to_parquet(tmp_path / "pool.parquet", row_group_size=200)
    pool = fk.open_pool(tmp_path / "pool.parquet", frames=True)
    assert_same(fk.score(fitted(), pool, encoder=lambda table: table[NAMES]), fitted().score(POOL))
    assert pool.take([449, 7, 200, 7], ["ID"])["id"].tolist() == [
        "00449",
        "00007",
        "00200",
        "00007",
    ]
    with pytest.raises(ValueError, match="expected 0 to 449, got 450"):
        pool.take([3, 450])


def test_columns_too_many_to_decode_at_once_are_read_in_bands(tmp_path, small_chunks, monkeypatch):
    monkeypatch.setattr(pools_parquet, "_BAND_BYTES", 4 * 8 * 200)  # four columns of a row group
    frame = frame_of(POOL).assign(kind=pd.Categorical(["x"] * 300 + ["y"] * 150))
    frame.to_parquet(tmp_path / "wide.parquet", row_group_size=200)
    assert_same(fk.score(fitted(), tmp_path / "wide.parquet"), fitted().score(POOL))
    pool = fk.open_pool(tmp_path / "wide.parquet", frames=True)
    for table in (pd.concat(pool.chunks()), pool.take(range(450))):
        assert table.to_numpy().tolist() == frame.to_numpy().tolist()


def test_images_in_either_order_reach_an_encoder(tmp_path, small_chunks):
    for order in "CF":
        np.save(tmp_path / "images.npy", np.asarray(POOL.view(450, 2, 3).numpy(), order=order))
        scores = fk.score(fitted(), tmp_path / "images.npy", encoder=torch.nn.Flatten())
        assert_same(scores, fitted().score(POOL))


def test_a_missing_number_names_its_row(tmp_path, small_chunks):
    frame = frame_of(POOL).assign(a=pd.array([1] * 300 + [None] * 150, dtype="Int16"))
    frame.to_parquet(tmp_path / "columns.parquet")
    with pytest.raises(ValueError, match="row 300 "):
        fk.select(fitted(), tmp_path / "columns.parquet")
    for odd in (None, [1.0], [None] * WIDTH):
        vectors = [*POOL[:300].tolist(), odd, *POOL[300:].tolist()]
        pq.write_table(pa.table({"vector": vectors}), tmp_path / "list.parquet")
        with pytest.raises(ValueError, match="row 300 "):
            fk.select(fitted(), tmp_path / "list.parquet")


def test_unclear_or_mismatched_files_are_refused_by_name(tmp_path):
    def refused(pattern, source, **options):
        with pytest.raises((ValueError, FileNotFoundError), match=pattern):
            fk.open_pool(tmp_path / source, **options)

    refused("no file ending in .npy", ".")
    refused("no such file", "absent.npy")
    np.save(tmp_path / "a.npy", POOL)
    np.save(tmp_path / "b.npy", POOL[:, :5])
    refused(r"b.npy: expected rows of shape \(6,\), like a.npy", ".")
    refused("for Parquet", "a.npy", columns=["a"])
    for array in (np.zeros(4), np.array([["a"]]), np.array([[{}]]), np.zeros((2, 2), complex)):
        np.save(tmp_path / "c.npy", array)
        refused("c.npy: expected", "c.npy")
    save_file({"train": POOL, "test": POOL[:9].clone()}, tmp_path / "d.safetensors")
    refused("one format", ".")
    refused("tensor= to name one of", "d.safetensors")
    assert len(fk.open_pool(tmp_path / "d.safetensors", tensor="test")) == 9
    pq.write_table(pa.table({"u": [[1.0]], "v": [[2.0]], "w": ["x"]}), tmp_path / "e.parquet")
    refused("columns= to name one of", "e.parquet")
    refused("'w' holds string", "e.parquet", columns="w")
    refused("no column 'q'", "e.parquet", columns="q")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("opener", [fk.open_pool, lambda path: np.load(path, mmap_mode="r")])
def test_mapped_pages_do_not_pile_up(opener, tmp_path):
    def mapped_megabytes():
        status = Path("/proc/self/status").read_text()
        return sum(map(int, re.findall(r"Rss(?:File|Shmem):\s+(\d+)", status))) / 1024

    np.lib.format.open_memmap(tmp_path / "pool.npy", "w+", np.float32, (50_000, 1024))  # 195 MB
    density, seen = fitted(), [mapped_megabytes()]
    fk.score(
        density,
        opener(tmp_path / "pool.npy"),
        encoder=lambda batch: batch[:, :WIDTH],
        progress=lambda count: seen.append(mapped_megabytes()),
    )
    assert max(seen) - seen[0] < 80
