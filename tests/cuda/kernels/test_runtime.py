"""What only a real GPU can show: streams, graphs, several cards and a full grid."""

import pytest
import torch

import fairkernels as fk
from fairkernels import ops
from tests.ops.cases import (
    CONTRACT,
    FAST_CONTRACT,
    assert_within,
    exact_and_scale,
    make_cells,
    make_rows,
    on,
    with_fast,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
raw = torch.ops.fairkernels


@pytest.fixture
def every_op():
    """Makes a function of the features that runs all four ops on the given device."""

    def prepare(device):
        cells = on(device, make_cells(70, ranks=[-1, 9, -1, 0])[0])
        grad_sums = torch.ones(2, 3, dtype=torch.float64, device=device)

        def run(features):
            columns = features[:, 0], features[:, 1] > 0, features[:, 2] > 0
            return [
                ops.gaussian_log_density(features, cells),
                *ops.fair_score(features, None, cells),
                *raw.soft_rates(*columns, 2),
                raw.soft_rates_backward(grad_sums, *columns),
            ]

        return run

    return prepare


@pytest.mark.parametrize("repeatable", [False, True])
def test_a_graph_captures_every_op(gpu, every_op, request, repeatable):
    if repeatable:
        request.getfixturevalue("deterministic")
    run, features = every_op(gpu), make_rows(5000, 70).to(gpu)
    run(features)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = run(features)
    for seed in (2, 3):
        features.copy_(make_rows(5000, 70, seed=seed))
        graph.replay()
        torch.testing.assert_close(results, run(features))


def test_work_goes_to_the_current_stream(gpu, every_op):
    run, source = every_op(gpu), make_rows(5000, 70).to(gpu)
    expected, features = run(source), torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # work on any other stream would now see zeros
        results = run(features.copy_(source))
    torch.cuda.synchronize()
    torch.testing.assert_close(results, expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_tensors_on_a_card_that_is_not_current(gpu, every_op):
    features = make_rows(5000, 70)
    results = [every_op(device)(features.to(device)) for device in (gpu, "cuda:1")]
    torch.testing.assert_close(*results, check_device=False)
    assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("fast", [False, True])
def test_a_full_grid_is_right_and_repeats(gpu, fast):
    cells, _ = make_cells(512, ranks=[-1, 59, -1, 200])
    cells = on(gpu, with_fast(cells) if fast else cells)
    features = make_rows(100_003, 512).to(gpu)
    first = ops.gaussian_log_density(features, cells)
    exact, scale = exact_and_scale(features, cells)
    assert_within(first, exact.cpu(), (FAST_CONTRACT if fast else CONTRACT) * scale.cpu())
    assert all(torch.equal(ops.gaussian_log_density(features, cells), first) for _ in range(20))


@pytest.mark.parametrize("pool_on_gpu", [False, True])
def test_a_density_moves_to_the_gpu(gpu, pool_on_gpu):
    labelled, pool = make_rows(400, 64), make_rows(300_000, 64, seed=5)
    density = fk.GroupDensity().fit(labelled, labelled[:, 0] > 0, labelled[:, 1] > 0)
    expected = density.score(pool)
    actual = density.to(gpu).score(pool.to(gpu) if pool_on_gpu else pool)
    torch.testing.assert_close(
        tuple(actual), tuple(expected), rtol=1e-4, atol=1e-2, check_device=False
    )
