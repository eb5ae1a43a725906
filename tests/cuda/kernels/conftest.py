"""These tests run on a GPU, or on CPU tensors through the library that FAIRKERNELS_TWIN names."""

import ctypes
import mmap
import os

import pytest
import torch

from fairkernels import ops

TWIN = ctypes.CDLL(os.environ["FAIRKERNELS_TWIN"]) if "FAIRKERNELS_TWIN" in os.environ else None


@pytest.fixture
def gpu():
    if TWIN:
        return torch.device("cpu")
    if not ops.build_info().cuda_loaded:
        pytest.skip("needs the CUDA kernels")
    return torch.device("cuda")


@pytest.fixture
def twin_variable():
    if not TWIN:
        pytest.skip("only the host twins show this")
    return lambda name: ctypes.c_int.in_dll(TWIN, f"twin_{name}")


@pytest.fixture
def redone_tiles():
    """Counts the tiles that fall back from tensor cores to multiply-adds; None on a GPU."""
    if not TWIN:
        return None
    count = ctypes.c_int.in_dll(TWIN, "twin_votes_carried")
    count.value = 0
    return count


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def vast_halves(gpu):
    """Over 2^32 elements. On the host only the pages that a test touches take memory."""
    count = 2**32 + 64
    if gpu.type == "cpu":
        return torch.frombuffer(mmap.mmap(-1, 2 * count), dtype=torch.float16)
    if torch.cuda.mem_get_info()[0] < 3 * count:
        pytest.skip("needs 12 GB of free GPU memory")
    return torch.empty(count, dtype=torch.float16, device=gpu)
