"""Run a function in several real processes that are joined by Gloo on the loopback interface."""

import multiprocessing
import os
import pickle
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist


def rank_outcomes(function, world_size, *args, timeout=240):
    """Each rank's ("returned", value), ("raised", traceback) or ("died", exit code).

    `function(rank, world_size, *args)` is defined at the top level of a module, and runs with the
    default process group initialised.
    """
    # Ranks are forked from a server that has imported torch once and has started no threads.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "pytest", "fairkernels.pools"])
    call = pickle.dumps((function, args))
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            context.Process(target=_run, args=(call, rank, world_size, Path(folder), timeout))
            for rank in range(world_size)
        ]
        with _tests_importable(Path(folder)):
            for process in ranks:
                process.start()
        deadline = time.monotonic() + timeout
        for process in ranks:
            process.join(max(deadline - time.monotonic(), 0))
        stuck = [rank for rank, process in enumerate(ranks) if process.is_alive()]
        for rank in stuck:
            ranks[rank].kill()
        assert not stuck, f"ranks {stuck} were still running after {timeout} s"
        files = [Path(folder, str(rank)) for rank in range(world_size)]
        return [
            pickle.loads(file.read_bytes()) if file.exists() else ("died", process.exitcode)
            for file, process in zip(files, ranks, strict=True)
        ]


def run_ranks(function, world_size, *args):
    """What `function(rank, world_size, *args)` returns on each rank. Fails if any rank does."""
    outcomes = rank_outcomes(function, world_size, *args)
    failures = [
        f"rank {rank} {how}: {value}"
        for rank, (how, value) in enumerate(outcomes)
        if how != "returned"
    ]
    assert not failures, "\n".join(failures)
    return [value for _, value in outcomes]


@contextmanager
def _tests_importable(folder):
    """Ranks inherit the path. The checkout's root would hide an installed fairkernels."""
    (folder / "tests").symlink_to(Path(__file__).parent.resolve())
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def _run(call, rank, world_size, folder, timeout):
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    try:
        function, args = pickle.loads(call)
        dist.init_process_group(
            "gloo",
            init_method=(folder / "store").as_uri(),
            rank=rank,
            world_size=world_size,
            timeout=timedelta(seconds=2 * timeout),
        )
        dist.barrier()
        outcome = "returned", function(rank, world_size, *args)
        dist.barrier()
    except Exception:
        outcome = "raised", traceback.format_exc()
    (folder / str(rank)).write_bytes(pickle.dumps(outcome))
