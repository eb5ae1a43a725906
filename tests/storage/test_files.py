import datetime
import json
import os
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from fairkernels import GroupDensity
from fairkernels.inputs.vocabulary import Vocabulary
from fairkernels.storage import Savable, atomic_write, container, kinds, load, savable


class Holder(GroupDensity):
    """Saves any state under a kind that exists."""

    def __init__(self, state):
        super().__init__()
        self.held = state

    def _state(self):
        return self.held


@pytest.fixture
def round_trip(tmp_path, monkeypatch):
    monkeypatch.setattr(GroupDensity, "_from_state", lambda state, **parts: state | parts)

    def run(state, **parts):
        Holder(state).save(tmp_path / "state.fk")
        return load(tmp_path / "state.fk", **parts)

    return run


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "density.fk"
    GroupDensity().fit(np.random.default_rng(0).normal(size=(9, 2)), ["é"] * 9).save(path)
    return path


def test_plain_values_keep_their_types(round_trip):
    state = {
        "scalars": [None, True, 1, 1.0, 0.1, 2**80, "007", "é\ud800", float("inf"), float("nan")],
        "keys": {1: "int", "1": "text", (1, "a"): "tuple", None: ()},
        "like a tag": {"tensor": "0"},
        "nested": Vocabulary([("f", 1), ("m", 2)]),
    }
    assert repr(round_trip(state, head="mine")) == repr(state | {"head": "mine"})


def test_tensors_and_arrays(round_trip):
    base = torch.arange(12.0).view(3, 4)
    tensors = [base, base.T, base[1], base[0, 0], base[:0], base > 3, base.bfloat16(), base.long()]
    arrays = [
        np.arange(6)[::-2],
        np.array(1.5),
        np.array([["a", "bc"]]),
        np.array([1, "a"], object),
    ]
    arrays.append(np.arange(3, dtype=np.uint64))
    loaded = round_trip({"tensors": tensors, "arrays": arrays})
    torch.testing.assert_close(loaded["tensors"], tensors, rtol=0, atol=0)
    for got, expected in zip(loaded["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_generators_carry_on(round_trip):
    state = {"torch": torch.Generator().manual_seed(3), "numpy": np.random.default_rng(3)}

    def draw(state):
        return torch.rand(3, generator=state["torch"]).tolist(), state["numpy"].integers(99)

    draw(state)
    loaded = round_trip(state)
    assert draw(loaded) == draw(state)


def test_what_cannot_be_saved_is_named_and_the_earlier_file_stays(saved):
    before = saved.read_bytes()
    with pytest.raises(TypeError, match=r"state\.log\.0: a date"):
        Holder({"log": [datetime.date.today()]}).save(saved)
    with pytest.raises(TypeError, match="not listed"):
        Savable().save(saved)
    assert saved.read_bytes() == before


def test_every_listed_kind_exists():
    assert [savable.class_of(kind).__name__ for kind in kinds.MODULE_OF_KIND] == [
        *kinds.MODULE_OF_KIND
    ]


def test_truncation_anywhere_is_reported(saved):
    whole = saved.read_bytes()
    for length in range(0, len(whole), 13):
        saved.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated"):
            load(saved)


def test_a_changed_byte_anywhere_is_reported(saved):
    whole = saved.read_bytes()
    for position in range(0, len(whole), 3):
        saved.write_bytes(whole[:position] + bytes([whole[position] ^ 2]) + whole[position + 1 :])
        with pytest.raises(ValueError, match=r"damaged|newer|not saved by"):
            load(saved)


def test_newer_and_foreign_files(saved):
    tensors = {name: tensor.clone() for name, tensor in load_file(saved).items()}
    with safe_open(saved, "pt") as file:
        metadata = file.metadata()
    save_file(tensors, saved, metadata | {"version": "2"})
    with pytest.raises(ValueError, match=r"newer fairkernels.*version 2"):
        load(saved)
    save_file(tensors, saved)
    with pytest.raises(ValueError, match="not saved by fairkernels"):
        load(saved)
    torch.save(tensors, saved)
    with pytest.raises(ValueError, match="not saved by fairkernels"):
        load(saved)
    container.write(saved, json.loads(metadata["tree"].replace("GroupDensity", "Path")), tensors)
    with pytest.raises(ValueError, match="holds a 'Path'"):
        load(saved)
    with pytest.raises(FileNotFoundError):
        load(saved.with_name("missing"))


def test_parts_that_a_kind_does_not_take(saved):
    with pytest.raises(TypeError, match="a GroupDensity, which takes no encoder"):
        load(saved, encoder=torch.nn.Identity())


def test_a_full_disk_leaves_the_earlier_file(saved):
    resource = pytest.importorskip("resource")
    before, limits = saved.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    large = Holder({"weights": torch.zeros(1 << 22)})
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 23, limits[1]))
    try:
        with pytest.raises(OSError, match=r"could not write .*density\.fk"):
            large.save(saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_kill_leaves_the_earlier_file(saved):
    before = saved.read_bytes()
    script = (
        "import os, runpy, sys\n"
        "with runpy.run_path(sys.argv[1])['atomic_write'](sys.argv[2]) as draft:\n"
        "    draft.write_text('half')\n"
        "    os.kill(os.getpid(), 9)\n"
    )
    source = sys.modules[atomic_write.__module__].__file__
    result = subprocess.run([sys.executable, "-c", script, source, saved], check=False)
    assert result.returncode == -signal.SIGKILL
    assert saved.read_bytes() == before


def test_links_and_permissions_survive(tmp_path):
    target, link, new, plain = (tmp_path / name for name in ("target", "link", "new", "plain"))
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    plain.touch()
    for path in (link, new):
        with atomic_write(path) as draft:
            draft.write_text("new")
    assert link.is_symlink()
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", 0o640)
    assert new.stat().st_mode == plain.stat().st_mode


def test_a_pipe_is_written_to_and_not_replaced(tmp_path, saved):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    load(saved).save(pipe)
    assert pipe.is_fifo()
    assert len(os.read(reader, 1 << 16)) == saved.stat().st_size
    os.close(reader)


def test_bad_destinations_are_named(tmp_path):
    with pytest.raises(IsADirectoryError), atomic_write(tmp_path):
        pass
    with pytest.raises(FileNotFoundError, match="absent'"), atomic_write(tmp_path / "absent" / "x"):
        pass
