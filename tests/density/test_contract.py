"""The accuracy contract, on the rows that are hardest for each form and arithmetic."""

import numpy as np
import pytest
import torch

from fairkernels import GroupDensity
from fairkernels.ops.fit import TF32_ERROR
from tests.density.oracles import hard_rows, labelled, log_densities, worst_error


def fitted(sizes, d, scale=1.0, **options):
    z, y, s = labelled(sizes, d, **options)
    return GroupDensity().fit(z * np.float32(scale), y, s)


def given(covariance, mean=3.3):
    means = np.full((1, 1, len(covariance)), mean)
    return GroupDensity.from_parameters(means, covariance[None, None], [[1.0]])


def conditioned(d, digits):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(d, d)))[0]
    return rotation * np.logspace(0, -digits, d) @ rotation.T


def toeplitz(d, correlation):
    return correlation ** np.abs(np.subtract.outer(np.arange(d), np.arange(d)))


def with_one_weak_feature():
    """One common factor. The last feature's row of F is just too small for 16 bits to hold."""
    loadings = np.random.default_rng(0).uniform(1.5, 2.5, 500)
    loadings[-1] = 0.016
    return given(np.eye(500) + np.outer(loadings, loadings))


def with_repeated_columns():
    z, y, _ = labelled([[600]], 256)
    z[:, :100] = z[:, :1]
    return GroupDensity().fit(z, y)


CASES = {
    "few round rows": lambda: fitted([[25, 60]], 256),
    "few flat rows": lambda: fitted([[25]], 256, decay=3),
    "near 1000": lambda: fitted([[25, 300]], 96, offset=1000, decay=1),
    "narrow near 1000": lambda: given(1e-6 * toeplitz(16, 0.5), mean=1000.0001),
    "linear layer": lambda: fitted([[25, 600]], 256, span=8),
    "linear layer near 1000": lambda: fitted([[300]], 128, span=8, offset=1000),
    "faded shrinkage": lambda: fitted([[19_000]], 64, decay=5),
    "many rows": lambda: fitted([[2000]], 128, decay=2),
    "tiny units": lambda: fitted([[10, 100]], 64, scale=1e-25),
    "huge units": lambda: fitted([[10]], 64, scale=1e25),
    "two columns": lambda: fitted([[500]], 2, decay=2),
    "repeated columns": with_repeated_columns,
    "one weak feature": with_one_weak_feature,
    "condition 1e2": lambda: given(conditioned(128, 2)),
    "condition 1e3": lambda: given(conditioned(64, 3)),
    "condition 1e4": lambda: given(conditioned(64, 4)),
    "condition 1e10": lambda: given(conditioned(64, 10)),
    "equal correlations": lambda: given(0.9 + 0.1 * np.eye(512)),
    "toeplitz": lambda: given(toeplitz(128, 0.9)),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    density = CASES[request.param]()
    pool = hard_rows(density, count=6)
    return density, pool, *log_densities(pool, density.means, density.covariances())


def test_contract(case, device):
    density, pool, expected, distances = case
    try:
        density.to(device)
        for precision, bound in (("exact", 5e-5), ("fast", 5e-3)):
            result = density.log_prob(pool.to(device), precision=precision)
            assert result.dtype == torch.float32
            error = np.abs(result.cpu().numpy() - expected) / (density.num_features + distances)
            assert error.max() <= bound
    finally:
        density.cpu()


def to_tf32(values):
    return ((values.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


def test_chosen_arithmetic_would_hold_in_emulated_tf32(case):
    density, pool, _, distances = case
    cells = density.cells
    fast_off_cpu = (density._fitted[1].summaries[..., TF32_ERROR] <= 5e-3).flatten().tolist()
    for report, fast in zip(density.describe(), fast_off_cpu, strict=True):
        cell = report["label"], report["group"] or 0
        if report["arithmetic"] == "float64":
            assert not report["fast"]
            continue
        x, factor = (pool - cells.means[cell]).float(), cells.factors[cell].T
        one = to_tf32(x) @ to_tf32(factor)
        three = one + to_tf32(x - to_tf32(x)) @ to_tf32(factor)
        three += to_tf32(x) @ to_tf32(factor - to_tf32(factor))
        for product, bound in [(three, 5e-5), (one, 5e-3)][: 1 + fast]:
            q = product.double().square().sum(1)
            if report["form"] == "low-rank":
                q = x.double().square() @ cells.diagonals[cell].double() - q
            expected = distances[:, cell[0], cell[1]]
            assert (abs(q.numpy() - expected) / 2 <= bound * (len(factor) + expected)).all()


@pytest.mark.parametrize(
    ("name", "forms", "arithmetic", "fast"),
    [
        ("few round rows", ["low-rank", "low-rank"], "float32", True),
        ("linear layer", ["low-rank", "low-rank"], "float64", False),
        ("condition 1e2", ["triangular"], "float32", True),
        ("condition 1e3", ["triangular"], "float32", True),
        ("equal correlations", ["triangular"], "float32", False),
        ("condition 1e10", ["triangular"], "float64", False),
    ],
)
def test_cheapest_choice_is_made_and_reported(name, forms, arithmetic, fast):
    density = CASES[name]()
    reports = density.describe()
    assert [report["form"] for report in reports] == forms
    assert {(report["arithmetic"], report["fast"]) for report in reports} == {(arithmetic, fast)}
    assert str(density.cells.factors.dtype) == f"torch.{arithmetic}"


@pytest.mark.parametrize("rows", [150, 2000])
def test_numerical_rank_is_found(rows):
    (report,) = fitted([[rows]], 256, span=20).describe()
    assert 20 <= report["rank"] <= 28


def test_a_faint_direction_is_not_dropped():
    z, y, _ = labelled([[600]], 128, span=8, dtype=np.float64)
    z[:, -1] += 1e-2 * np.random.default_rng(0).normal(size=len(z))
    density = GroupDensity().fit(z, y)
    assert worst_error(density, hard_rows(density).double()) < 1e-7


def test_fast_cells_are_chosen_again_on_another_device():
    density = CASES["condition 1e3"]()
    assert density._fitted[1].fast.fast.all()
    assert density.to("meta")._fitted[1].fast.fast is None
