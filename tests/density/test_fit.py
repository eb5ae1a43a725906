import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.covariance import ShrunkCovariance

import fairkernels as fk
from fairkernels.density import CellStatistics, GroupDensity, sizes
from tests.density.oracles import labelled, oas_covariance, pooled_spread, worst_error

SHAPES = [
    ([[30, 7], [3, 90]], 1, None),
    ([[30, 7], [3, 90]], 5, None),
    ([[10, 2, 40], [70, 300, 12]], 33, None),
    ([[25, 60], [200, 700]], 130, None),
    ([[25, 60], [200, 700]], 257, 9),
    ([[300, 150]], 300, None),
]


@pytest.mark.parametrize(("cell_sizes", "d", "span"), SHAPES)
def test_fit_is_scikit_learns_oas_in_pooled_units(cell_sizes, d, span):
    z, y, s = labelled(cell_sizes, d, span=span, decay=1)
    z[:, 0] *= 1e4
    density = GroupDensity().fit(z, y, s)
    spread, covariances = pooled_spread(z, y, s), density.covariances().numpy()
    log_probs = density.log_prob(z[:20].astype(np.float64))
    for report in density.describe():
        c, g = report["label"], report["group"]
        rows = z[(y == c) & (s == g)].astype(np.float64)
        covariance, shrinkage = oas_covariance(rows, spread)
        units = np.outer(spread, spread)
        assert_allclose(covariances[c, g] / units, covariance / units, atol=1e-10)
        assert_allclose(density.means[c, g], rows.mean(0), rtol=1e-10)
        assert report["rows"] == len(rows) == density.counts[c, g]
        assert report["prior"] == pytest.approx(len(rows) / len(z))
        assert d == 1 or report["shrinkage"] == pytest.approx(shrinkage)
        normal = multivariate_normal(rows.mean(0) / spread, covariance / units)
        expected = normal.logpdf(z[:20] / spread) - np.log(spread).sum()
        assert_allclose(log_probs[:, c, g], expected, rtol=1e-7, atol=1e-7 * d)


@pytest.mark.parametrize("rows", [10, 400])
@pytest.mark.parametrize(("shrinkage", "ridge"), [(0.2, 0), (0, 0.01), (0.5, 3.0), (1, 0)])
def test_fixed_shrinkage_and_ridge(rows, shrinkage, ridge):
    z, y, _ = labelled([[rows]], 64, decay=1, dtype=np.float64)
    density = GroupDensity(shrinkage, ridge, standardize=False).fit(z, y)
    expected = ShrunkCovariance(shrinkage=shrinkage).fit(z).covariance_ + ridge * np.eye(64)
    assert_allclose(density.covariances()[0, 0], expected, atol=1e-12)
    assert_allclose(
        density.log_prob(z)[:, 0, 0], multivariate_normal(z.mean(0), expected).logpdf(z)
    )
    (report,) = density.describe()
    assert (report["shrinkage"], report["ridge"], report["group"]) == (shrinkage, ridge, None)


@pytest.mark.parametrize("digits", [6, 120])
def test_units_of_the_columns_do_not_change_the_scores(digits):
    z, y, s = labelled([[20, 30], [100, 9]], 48, dtype=np.float64)
    units = np.logspace(-6, 6, 48) * 10.0 ** (digits - 6)
    plain, scaled = (GroupDensity(ridge=0).fit(z * u, y, s).score(z * u) for u in (1, units))
    assert_allclose(scaled.log_density + np.log(units).sum(), plain.log_density, rtol=1e-9)
    assert_allclose(scaled.gap, plain.gap, rtol=1e-9)


def test_few_rows_one_row_no_rows_and_equal_rows():
    z, y, s = labelled([[25, 1, 0], [25, 25, 25]], 512)
    z[(y == 1) & (s == 0)] = 0.1
    density = GroupDensity().fit(z, y, s)
    pool = torch.from_numpy(labelled([[50]], 512, seed=1)[0])
    assert all(term.isfinite().all() for term in density.score(pool))
    assert density.log_prob(pool)[:, 0, 2].eq(-torch.inf).all()
    assert density.priors[0, 2] == 0
    reports = density.describe()
    assert [r["borrowed_scale"] for r in reports] == [False, True, False, True, False, False]
    assert [r["form"] for r in reports] == ["low-rank"] * 2 + ["empty"] + ["low-rank"] * 3
    assert_allclose(density.covariances()[0, 1], np.diag(pooled_spread(z, y, s) ** 2), atol=1e-12)
    assert worst_error(density, pool) < 5e-5


@pytest.mark.parametrize("d", [4, 40])
def test_constant_columns(d):
    z, y, s = labelled([[15, 100], [100, 100]], d)
    z[y == 0, 0] = 3.3
    z[:, 1] = s * 0.7
    z[:, 2] = 1000.1
    density = GroupDensity().fit(z, y, s)
    pool = z + np.float32(0.01)
    for c, g in np.ndindex(2, 2):
        normal = multivariate_normal(density.means[c, g], density.covariances()[c, g])
        assert_allclose(density.log_prob(pool)[:, c, g], normal.logpdf(pool), rtol=1e-4, atol=1e-3)
    own_cell = density.log_prob(pool)[np.arange(len(z)), y, s]
    assert own_cell.min() > -5 * d


@pytest.mark.parametrize("z", [np.ones((1, 3)), np.full((9, 40), 0.1), np.eye(3)])
def test_no_spread_in_any_cell(z):
    density = GroupDensity().fit(z, np.arange(len(z)) % 3)
    assert density.log_prob(z + 1).isfinite().all()


def test_a_column_that_separates_classes_stays_sharp():
    z, y, _ = labelled([[50], [50]], 16)
    z[:, 0] += 100 * y
    assert GroupDensity().fit(z, y).covariances()[:, 0, 0, 0].max() < 2


def test_paper_preset_adds_the_smallest_jitter_that_works():
    z, y, s = labelled([[25, 25], [25, 200]], 64)
    density = GroupDensity(preset="paper").fit(z, y, s)
    (jitter,) = {r["jitter"] for r in density.describe()}
    assert 1e-17 < jitter < 1e-12
    assert {(r["arithmetic"], r["shrinkage"]) for r in density.describe()} == {("float64", 0)}
    assert_allclose(density.covariances()[1, 1], np.cov(z[(y == 1) & (s == 1)].T), atol=1e-12)
    assert all(term.isfinite().all() for term in density.score(z + 1))
    plenty = GroupDensity(preset="paper").fit(*labelled([[200, 200]], 64))
    assert [r["jitter"] for r in plenty.describe()] == [0, 0]


@pytest.mark.parametrize(("d", "span"), [(3, None), (40, None), (128, 5)])
@pytest.mark.parametrize("seed", range(3))
def test_partial_fit_equals_one_fit(d, span, seed):
    z, y, s = labelled([[5, 300, 0], [70, 1, 100], [20, 20, 90]], d, seed, span, offset=1000)
    order = np.argsort(-y - s + np.random.default_rng(seed).normal(size=len(y)) * 0.3)
    z, y, s = z[order], np.array(["a", "b", "c"])[y[order]], s[order] - 1
    whole, stepwise = GroupDensity().fit(z, y, s), GroupDensity()
    for part in np.split(np.arange(len(z)), [1, 2, 2, 40, 41, 150, 400]):
        stepwise.partial_fit(z[part], y[part], s[part])
    assert (stepwise.classes, stepwise.groups) == (["a", "b", "c"], [-1, 0, 1])
    assert stepwise.counts.equal(whole.counts)
    assert_allclose(stepwise.covariances(), whole.covariances(), atol=1e-10)
    assert_allclose(stepwise.log_prob(z.astype(float)), whole.log_prob(z.astype(float)), 1e-7, 1e-6)


@pytest.mark.parametrize("empty_first", [False, True])
def test_statistics_of_no_rows_merge(empty_first):
    z, y, s = labelled([[5, 100]], 32)
    parts = [CellStatistics.from_rows(z, y, s), CellStatistics.from_rows(z[:0], y[:0], s[:0])]
    merged = CellStatistics.merge(*(parts[::-1] if empty_first else parts))
    expected = GroupDensity().fit(z, y, s).log_prob(z)
    assert GroupDensity().fit_statistics(merged).log_prob(z).equal(expected)


def test_declared_classes_and_frames():
    z, y, s = labelled([[20, 20], [20, 20]], 3)
    frame = pd.DataFrame(z, columns=["a", "b", "c"])
    groups = pd.DataFrame({"sex": np.array(["f", "m"])[s], "state": "CA"})
    density = GroupDensity().fit(frame, pd.Series(2 * y - 1), groups, classes=[-1, 0, 1])
    assert (density.classes, density.groups) == ([-1, 0, 1], [("f", "CA"), ("m", "CA")])
    assert density.log_prob(frame[["c", "a", "b"]]).equal(density.log_prob(z))
    density.partial_fit(frame[["c", "a", "b"]], 2 * y - 1, groups)
    assert_allclose(density.means[0, 0], z[(y == 0) & (s == 0)].mean(0), rtol=1e-5)
    with pytest.raises(ValueError, match=r"pool: .*\['b'\] are missing"):
        density.score(frame.rename(columns={"b": "x"}))


def test_fit_keeps_no_view_of_its_input():
    z, y, _ = labelled([[10]], 32, dtype=np.float64)
    before = z.copy()
    density = GroupDensity().fit(z, y)
    assert (z == before).all()
    expected = density.covariances()
    z[:] = 0
    density.means.zero_()
    assert density.covariances().equal(expected)
    assert_allclose(density.means[0, 0], before.mean(0))


def with_value(z, value):
    z = z.astype(np.float64)
    z[7, 2] = value
    return z


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda z, y, s: (with_value(z, np.nan), y, s), "nan .* row 7, column 2"),
        (lambda z, y, s: (with_value(z, -np.inf), y, s), "-inf .* row 7, column 2"),
        (lambda z, y, s: (with_value(z, 1e200), y, s), "squares are finite"),
        (lambda z, y, s: (z[0], y, s), r"features: expected shape \(rows, columns\)"),
        (lambda z, y, s: (z[:, :3], y, s), "expected 4 columns as before, got 3"),
        (lambda z, y, s: (z[:, :0], y, s), "at least one column"),
        (lambda z, y, s: (z, y[1:], s), "labels: expected 40 values.* got 39"),
        (lambda z, y, s: (z, y, [None, *s[1:]]), "groups: .* row 0 is missing"),
        (lambda z, y, s: (z, y, None), "groups: expected them with every batch"),
    ],
)
def test_bad_rows_are_named_and_nothing_is_lost(change, message):
    z, y, s = labelled([[20, 20]], 4)
    density = GroupDensity().fit(z, y, s)
    expected = density.log_prob(z)
    with pytest.raises(ValueError, match=message):
        density.partial_fit(*change(z, y, s))
    assert density.log_prob(z).equal(expected)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("rows", "d", "span"), [(5, 64, None), (8, 8, None), (200, 8, 7)])
def test_a_singular_cell_without_regularisation_is_named(rows, d, span, seed):
    z, y, s = labelled([[rows]], d, seed, span, dtype=np.float64)
    with pytest.raises(ValueError, match=r"positive definite.* class 0, group 0"):
        GroupDensity(shrinkage=0).fit(z, y, s)


def test_new_labels_join_under_another_default_device():
    z, y, s = labelled([[30, 7], [3, 90]], 5)
    first = (y == 1) & (s == 1)
    density = GroupDensity().fit(z[first], y[first], s[first])
    with torch.device("meta"):
        density.partial_fit(z[~first], y[~first], s[~first])
    assert_allclose(density.covariances(), GroupDensity().fit(z, y, s).covariances())


@pytest.mark.parametrize(
    "settings",
    [{"shrinkage": 1.5}, {"shrinkage": "lw"}, {"ridge": -1}, {"ridge": np.nan}, {"preset": "x"}],
)
def test_bad_settings(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))}: expected"):
        GroupDensity(**settings)


def test_limits(monkeypatch):
    with pytest.raises(ValueError, match="at least one row"):
        GroupDensity().fit(np.zeros((0, 3)), [])
    with pytest.raises(ValueError, match="feature columns: got 20,000"):
        GroupDensity().fit(np.zeros((2, 20_000)), [0, 1])
    with pytest.raises(ValueError, match=r"cells .* got 1,000,000"):
        GroupDensity().fit(np.zeros((1000, 2)), np.arange(1000), np.arange(1000))
    monkeypatch.setattr(sizes, "machine_memory", lambda: 20e6)
    GroupDensity().fit(*labelled(np.full((10, 10), 3), 256))
    with pytest.raises(ValueError, match="100 cells of 256 features need about"):
        GroupDensity().fit(*labelled([[300] + [3] * 99], 256))


def test_a_saturated_column_counts_as_constant():
    z = torch.randn(100, 6, generator=torch.Generator().manual_seed(0))
    y, saturated, constant = torch.arange(100) % 2, z.clone(), z.clone()
    saturated[:, 0] *= 1e-22
    constant[:, 0] = 0
    scores = [GroupDensity().fit(rows, y).score(z).log_density for rows in (saturated, constant)]
    assert scores[0].isfinite().all()
    torch.testing.assert_close(*scores)


def test_a_frame_of_probabilities_is_read_by_class():
    z = torch.randn(100, 3, generator=torch.Generator().manual_seed(0))
    density = GroupDensity().fit(z, ["no", "yes"] * 50, torch.arange(100) // 50)
    probs = pd.DataFrame({"yes": [0.9] * 100, "no": [0.1] * 100})
    expected = density.score(z, probs[["no", "yes"]].to_numpy()).gap
    assert torch.equal(density.score(z, probs).gap, expected)
    assert torch.equal(fk.score(density, z, probs, encoder=lambda rows: rows).gap, expected)
