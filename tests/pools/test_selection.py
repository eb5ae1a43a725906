from collections import Counter
from decimal import Decimal
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.preprocessing import minmax_scale

import fairkernels as fk
from fairkernels.density import candidates
from fairkernels.density.model import Scores
from fairkernels.density.selection import draw, query_weights, select_from_scores
from fairkernels.density.walk import uniforms
from tests.pools.problems import fitted, probabilities, rows


def random_scores(count, seed=0, dtype=torch.float32):
    rng = np.random.default_rng(seed)
    terms = 900 - 30 * rng.chisquare(3, count), rng.lognormal(2, 1.5, count)
    return Scores(*(torch.tensor(term).to(dtype) for term in terms))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("gap_weight", [0, 1, 2.5])
def test_weights_match_scipy(dtype, gap_weight):
    scores = random_scores(70_001, dtype=dtype)
    density, gap = (stats.zscore(term.double().numpy()) for term in scores)
    expected = 1 - minmax_scale(density - gap_weight * gap)
    np.testing.assert_allclose(query_weights(scores, gap_weight=gap_weight), expected, atol=1e-10)


@pytest.mark.parametrize("offset", [-470.0, 0.0, 1300.0])
def test_density_domain_is_the_printed_equation_at_any_scale(offset):
    log_density, log_gap = rows(300).double().T[:2].clone()
    log_gap[5] = -torch.inf
    expected = 1 - minmax_scale(log_density.exp() - 0.5 * log_gap.exp())
    scores = Scores(log_density + offset, log_gap + offset)
    weights = query_weights(scores, gap_weight=0.5, domain="density")
    np.testing.assert_allclose(weights, expected, atol=1e-11)


@pytest.mark.parametrize("closeness", [600, 0.3, 1e-9])
def test_density_domain_ranks_rows_whose_densities_underflow(closeness):
    terms = rows(200).double().T[:2] * torch.tensor([[600], [closeness]])
    terms[1] += terms[0]
    exact = [Decimal(density).exp() - Decimal(gap).exp() for density, gap in terms.T.tolist()]
    picks = select_from_scores(Scores(*terms), 200, domain="density")
    assert picks.tolist() == sorted(range(200), key=exact.__getitem__)


def test_a_term_without_spread_counts_as_zero():
    varied, constant = torch.tensor([3.0, 1.0, 2.0]), torch.full((3,), 0.1)
    assert query_weights(Scores(varied, constant)).tolist() == pytest.approx([0, 1, 0.5])
    assert query_weights(Scores(constant, varied)).tolist() == pytest.approx([1, 0, 0.5])
    assert query_weights(Scores(constant, constant)).tolist() == [1, 1, 1]
    assert query_weights(Scores(varied, 7 * varied + 5)).tolist() == [1, 1, 1]


def test_density_domain_picks_do_not_depend_on_the_block_size(monkeypatch):
    scores = Scores(*(rows(3001).T[:2] * 2 + rows(3001).T[2] * 600))
    expected = select_from_scores(scores, 2000, domain="density")
    monkeypatch.setattr(candidates, "BLOCK_ROWS", 13)
    assert torch.equal(select_from_scores(scores, 2000, domain="density"), expected)


def test_weights_do_not_depend_on_row_order_to_the_last_bit():
    scores = random_scores(100_000, dtype=torch.float64)
    order = torch.from_numpy(np.random.default_rng(0).permutation(100_000))
    shuffled = Scores(*(term[order] for term in scores))
    assert torch.equal(query_weights(shuffled), query_weights(scores)[order])


def literal_walk(weights, n, alpha, rng):
    waiting, picked = sorted(range(len(weights)), key=lambda row: -weights[row]), []
    while len(picked) < n:
        for row in list(waiting):
            if len(picked) < n and rng.random() < alpha * weights[row]:
                picked.append(row)
                waiting.remove(row)
    return frozenset(picked)


def test_draws_have_the_distribution_of_repeated_bernoulli_trials():
    weights, rng = np.array([0.3, 0.9, 0.1, 0.5]), np.random.default_rng(0)
    ours = Counter(frozenset(draw(weights, 2, seed=s, alpha=0.6).tolist()) for s in range(4000))
    theirs = Counter(literal_walk(weights, 2, 0.6, rng) for _ in range(40_000))
    pairs = {frozenset(pair) for pair in permutations(range(4), 2)}
    assert stats.chi2_contingency([[ours[p], theirs[p]] for p in pairs]).pvalue > 0.01


def test_uniforms_are_uniform_and_unrelated_between_seeds_and_rows():
    first, second = (uniforms(seed, np.arange(50_000)) for seed in (0, 1))
    assert stats.kstest(first, "uniform").pvalue > 0.01
    for other in (second, np.roll(first, 1), np.roll(second, 1), np.roll(second, -1)):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.02


@given(
    count=st.integers(0, 3000),
    n=st.integers(0, 120),
    block=st.sampled_from([7, 100, 1024, 1 << 15]),
    alpha=st.sampled_from([1e-4, 0.05, 1, 50]),
    shape=st.sampled_from(["uniform", "ties", "rising", "skewed", "mostly zero"]),
    seed=st.integers(-5, 2**70),
)
def test_draw_equals_a_full_sort_whatever_the_block_size(count, n, block, alpha, shape, seed):
    rng = np.random.default_rng(count)
    base = rng.random(count)
    weights = {
        "uniform": base,
        "ties": base.round(1),
        "rising": np.sort(base),
        "skewed": base**200,
        "mostly zero": base * (base > 0.99),
    }[shape]
    exclude = rng.random(count) < 0.2
    chances = np.minimum(alpha * weights, 1)
    with np.errstate(all="ignore"):
        rounds = np.floor(np.log1p(-uniforms(seed, np.arange(count))) / np.log1p(-chances))
    order = np.lexsort((-weights, np.where(chances > 0, rounds, np.inf)))
    expected = sorted(order[~exclude[order]][:n], key=lambda row: (-weights[row], row))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(candidates, "BLOCK_ROWS", block)
        assert draw(weights, n, seed=seed, alpha=alpha, exclude=exclude).tolist() == expected


@pytest.mark.parametrize("domain", ["log", "density"])
def test_select_is_its_stages(domain):
    density, pool, probs = fitted(), rows(2000), probabilities(2000)
    weights = query_weights(density.score(pool, probs, domain=domain), exclude=[3], domain=domain)
    picks = fk.select(density, pool, probs, n=50, seed=4, exclude=[3], domain=domain)
    assert picks.dtype == torch.int64
    assert picks.tolist() == draw(weights, 50, seed=4, exclude=[3]).tolist()
    assert (weights[picks].diff() <= 0).all()


def test_the_seed_alone_decides():
    density, pool, state = fitted(), rows(2000), torch.get_rng_state()
    picks = fk.select(density, pool, seed=0).tolist()
    assert picks != fk.select(density, pool, seed=1).tolist()
    for same in (pool.numpy(), pd.DataFrame(pool.numpy()), pool.clone().requires_grad_()):
        assert fk.select(density, same, seed=0).tolist() == picks
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "exclude",
    [range(5), {0, 1, 2, 3, 4}, [4, 4, 3, 2, 1, 0], torch.arange(10) < 5, pd.Series(range(5))],
)
def test_indices_refer_to_the_callers_array(exclude):
    density, pool = fitted(), rows(10) / 10
    pool[:5], pool[7] = 50.0, 9.0
    assert fk.select(density, pool, n=1, exclude=exclude).tolist() == [7]
    assert sorted(fk.select(density, pool, exclude=exclude).tolist()) == [5, 6, 7, 8, 9]


@pytest.mark.parametrize("domain", ["log", "density"])
@pytest.mark.parametrize("pool", [rows(3), rows(1), rows(0), rows(1).expand(1000, -1)], ids=len)
def test_small_or_identical_pools_give_distinct_rows(pool, domain):
    picks = fk.select(fitted(), pool, n=50, domain=domain).tolist()
    assert sorted(picks) == list(range(min(50, len(pool))))
    assert fk.select(fitted(), pool, exclude=range(len(pool)), domain=domain).tolist() == []


@pytest.mark.parametrize("domain", ["log", "density"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 1e30])
def test_a_bad_row_is_named_unless_excluded(value, domain):
    density, pool = fitted(), rows(40_000)
    pool[[35_000, 39_000], 2] = value
    with pytest.raises(ValueError, match="row 35000 "):
        fk.select(density, pool, exclude=[34_000], domain=domain)
    assert len(fk.select(density, pool, exclude=[35_000, 39_000], domain=domain)) == 50


def test_a_bad_probability_is_named():
    probs = probabilities(20)
    probs[11, 0] = torch.nan
    with pytest.raises(ValueError, match="row 11 "):
        fk.select(fitted(), rows(20), probs)


@pytest.mark.parametrize(
    "option",
    [
        {"n": -1},
        {"n": 2.5},
        {"seed": "a"},
        {"alpha": 0},
        {"gap_weight": float("nan")},
        {"domain": "linear"},
        {"exclude": [20]},
        {"exclude": [-1]},
        {"exclude": [0.5]},
        {"exclude": [True, False]},
    ],
    ids=str,
)
def test_a_bad_option_is_named(option):
    with pytest.raises((ValueError, TypeError), match=f"^{next(iter(option))}"):
        fk.select(fitted(), rows(20), **option)


@pytest.mark.parametrize("value", [np.nan, np.inf, -0.1])
def test_a_bad_weight_is_named(value):
    with pytest.raises(ValueError, match="row 1 "):
        draw([0.5, value, 0.2], 1)
