import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

from fairkernels import ops

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:  # or the workers' idle threads spin on each other's cores
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    threadpool_limits(1)
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def data_dir():
    if "FAIRKERNELS_DATA" not in os.environ:
        pytest.skip("needs the public data sets: set FAIRKERNELS_DATA to their folder")
    return Path(os.environ["FAIRKERNELS_DATA"])


@pytest.fixture(
    scope="module",
    params=[*ops.build_info().instruction_sets, *(["cuda"] if torch.cuda.is_available() else [])],
)
def backend(request):
    return request.param


@pytest.fixture
def device(backend):
    """Runs a test on each instruction set that this CPU has, and on the GPU if there is one."""
    if backend == "cuda":
        yield torch.device("cuda")
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(max(2, threads))
    with ops.use_instruction_set(backend):
        yield torch.device("cpu")
    torch.set_num_threads(threads)
