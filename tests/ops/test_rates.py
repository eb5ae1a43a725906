import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from fairkernels.ops import rates_reference

OP = torch.ops.fairkernels.soft_rates
BACKWARD = torch.ops.fairkernels.soft_rates_backward
REALS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
SIGNED = [torch.int8, torch.int16, torch.int32, torch.int64]
UNSIGNED = [torch.bool, torch.uint8, torch.uint16, torch.uint32, torch.uint64]


def sample(rows, num_groups, device, dtype=torch.float32, seed=0):
    random = np.random.default_rng(seed)
    logits = torch.tensor(3 * random.normal(size=rows)).to(device, dtype)
    labels = torch.tensor(random.integers(-1, 2, rows), device=device)
    groups = torch.tensor(random.integers(num_groups, size=rows), device=device)
    return logits, labels, groups, torch.tensor(random.random(rows)).to(device, dtype)


def oracle(logits, labels, groups, num_groups, weights=None, temperature=1.0, hard=False):
    x = logits.double().cpu().numpy()
    mass = np.ones(len(x)) if weights is None else weights.double().cpu().numpy()
    slots = (
        3 * groups.long().cpu().numpy().astype(int) + labels.double().cpu().numpy().astype(int) % 3
    )
    decided = x > 0 if hard else expit(x / temperature)
    return [np.bincount(slots, w, 3 * num_groups).reshape(-1, 3) for w in (decided * mass, mass)]


def check(*args):
    sums, counts, invalid = OP(*args)
    expected = oracle(*args)
    rtol = 1e-12 if args[0].dtype == torch.float64 else 3e-6
    np.testing.assert_allclose(sums.cpu(), expected[0], rtol=rtol)
    np.testing.assert_allclose(counts.cpu(), expected[1], rtol=rtol)
    assert invalid.item() == 0


@pytest.mark.parametrize("num_groups", [1, 72, 133, 134, 5000])
@pytest.mark.parametrize("rows", [0, 1, 7, 512, 1001, 70_001])
def test_sums_and_counts_match_numpy(device, rows, num_groups):
    logits, labels, groups, weights = sample(rows, num_groups, device)
    for mass, hard in itertools.product((None, weights), (False, True)):
        check(logits, labels, groups, num_groups, mass, 0.7, hard)


@pytest.mark.parametrize(
    ("rows", "num_groups"), [(0, 200_003), (50_000, 10**6), (2_200_000, 174_763), (60_000, 30_000)]
)
def test_large_tables(device, rows, num_groups):
    dtype = torch.float64 if rows == 50_000 else torch.float32
    logits, labels, groups, weights = sample(rows, num_groups, device, dtype)
    check(logits, labels, groups, num_groups)
    check(logits, labels, groups, num_groups, weights)
    labels[::7] = 2
    valid = labels != 2
    *tables, invalid = OP(logits, labels, groups, num_groups, None, 1.0, True)
    expected = oracle(logits[valid], labels[valid], groups[valid], num_groups, hard=True)
    assert np.array_equal(torch.stack(tables).cpu(), expected)
    assert invalid.item() == math.ceil(rows / 7)


@pytest.mark.parametrize("dtype", REALS + SIGNED + UNSIGNED)
def test_every_id_dtype(device, dtype):
    logits, labels, groups, _ = sample(700, 2, device)
    check(logits, (labels.abs() if dtype in UNSIGNED else labels).to(dtype), groups.to(dtype), 2)


@pytest.mark.parametrize("dtype", REALS)
@pytest.mark.parametrize("step", [1, 3])
def test_every_real_dtype_and_stride_forward_and_backward(device, dtype, step):
    logits, labels, groups, weights = (t[1::step] for t in sample(3300, 9, device, dtype))
    check(logits, labels, groups, 9, weights, 2.0)
    check(logits, labels[:1].expand_as(labels), groups, 9, weights.double())
    table = torch.linspace(-2, 2, 27, dtype=torch.float64, device=device).view(3, 9).T
    exact = logits.double().requires_grad_()
    (rates_reference.soft_rates(exact, labels, groups, 9, weights, 2.0)[0] * table).sum().backward()
    gradient = BACKWARD(table, logits, labels, groups, weights, 2.0)
    precision = torch.finfo(dtype)
    rtol = max(precision.eps, 1e-12 if dtype == torch.float64 else 2e-6)
    assert gradient.dtype == dtype
    torch.testing.assert_close(
        gradient.double(), exact.grad, rtol=rtol, atol=precision.tiny * precision.eps
    )


@pytest.mark.parametrize(("dtype", "reach"), [(torch.float32, 80), (torch.float64, 700)])
def test_sigmoid_and_slope_keep_their_digits_in_both_tails(device, dtype, reach):
    x = torch.linspace(-reach, reach, 20_001, dtype=dtype, device=device)
    ids = torch.arange(len(x), device=device)
    sums = OP(x, None, ids, len(x))[0]
    slopes = BACKWARD(torch.ones_like(sums), x, None, ids)
    exact, eps = x.double().cpu().numpy(), torch.finfo(dtype).eps
    np.testing.assert_allclose(sums[:, 2].cpu(), expit(exact), rtol=4 * eps)
    np.testing.assert_allclose(slopes.cpu(), expit(exact) * expit(-exact), rtol=8 * eps)


@pytest.mark.parametrize("dtype", REALS)
@pytest.mark.parametrize("hard", [False, True])
def test_infinite_logits_saturate_and_nan_stays_in_its_slot(device, dtype, hard):
    x = torch.tensor([-math.inf, -6e4, 0, 6e4, math.inf, math.nan], dtype=dtype, device=device)
    ids = torch.arange(6, device=device)
    sums, _, invalid = OP(x, None, ids, 6, None, 1.0, hard)
    np.testing.assert_array_equal(sums[:, 2].cpu(), [0, 0, 0 if hard else 0.5, 1, 1, math.nan])
    assert invalid.item() == 0
    slopes = BACKWARD(torch.ones_like(sums), x, None, ids)
    np.testing.assert_array_equal(slopes.double().cpu(), [0, 0, 0.25, 0, 0, math.nan])


BAD_VALUES = [
    *(("groups", v) for v in (-1, 3, 2**31, 2**32, 2**32 + 1, -(2**63), 0.5, math.nan, math.inf)),
    *(("labels", v) for v in (2, -2, 2**32, 2**32 - 1, 0.5, math.nan)),
    *(("weights", v) for v in (-1.0, math.nan, math.inf)),
]


@pytest.mark.parametrize(("name", "value"), BAD_VALUES)
def test_invalid_rows_are_counted_and_skipped(device, name, value):
    logits, *columns = sample(600, 3, device)
    rows = dict(zip(("labels", "groups", "weights"), columns, strict=True))
    rows[name] = rows[name].double() if isinstance(value, float) else rows[name]
    bad = torch.zeros(600, dtype=torch.bool, device=device)
    bad[[5, 599]] = True
    rows[name][bad], logits[bad] = value, math.nan
    labels, groups, weights = rows.values()
    expected = oracle(logits[~bad], labels[~bad], groups[~bad], 3, weights[~bad])
    for op, backward in (
        (OP, BACKWARD),
        (rates_reference.soft_rates, rates_reference.soft_rates_backward),
    ):
        sums, counts, invalid = op(logits, labels, groups, 3, weights)
        assert invalid.item() == 2
        np.testing.assert_allclose([sums.tolist(), counts.tolist()], expected, rtol=1e-5)
        gradient = backward(torch.ones_like(sums), logits, labels, groups, weights)
        assert torch.equal(gradient == 0, bad)


@pytest.mark.parametrize(("name", "value"), [bad for bad in BAD_VALUES if isinstance(bad[1], int)])
def test_invalid_int64_rows_are_found_without_weights_too(device, name, value):
    logits, labels, groups, _ = sample(1024, 3, device)
    {"labels": labels, "groups": groups}[name][515] = value
    _, counts, invalid = OP(logits, labels, groups, 3)
    assert (invalid.item(), counts.sum().item()) == (1, 1023)


def test_counts_stay_exact_past_2_to_the_24(device):
    rows = 2**24 + 3
    one = torch.ones(1, device=device)
    sums, counts, _ = OP(one.expand(rows), None, one.byte().expand(rows), 2, None, 1.0, True)
    assert sums[1, 2].item() == counts[1, 2].item() == rows


@pytest.mark.parametrize("num_groups", [72, 2000, 100_000, 200_000])
def test_cpu_results_do_not_depend_on_the_number_of_threads(num_groups):
    logits, labels, groups, weights = sample(200_003, num_groups, "cpu")
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 3, 3):
            torch.set_num_threads(threads)
            sums, counts, _ = OP(logits, labels, groups, num_groups, weights)
            results.append((sums, counts, BACKWARD(sums, logits, labels, groups, weights)))
    finally:
        torch.set_num_threads(before)
    for other in results[1:]:
        torch.testing.assert_close(other, results[0], rtol=0, atol=0)


@given(st.integers(0, 3000), st.integers(1, 200), st.floats(0, 1))
def test_chunks_add_up(rows, num_groups, share):
    logits, labels, groups, _ = sample(rows, num_groups, "cpu", seed=rows)
    cut = int(share * rows)
    whole, head, tail = (
        torch.stack(OP(logits[part], labels[part], groups[part], num_groups)[:2])
        for part in (slice(None), slice(cut), slice(cut, None))
    )
    torch.testing.assert_close(head + tail, whole, rtol=1e-12, atol=0)


def test_first_and_second_gradients(device):
    logits, labels, groups, weights = sample(12, 2, device, torch.float64)
    inputs = logits.requires_grad_(), weights.requires_grad_()

    def tables(x, w):
        return OP(x, labels, groups, 2, w, 0.5)[:2]

    assert torch.autograd.gradcheck(tables, inputs, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(tables, inputs, nondet_tol=1e-12)


@pytest.mark.parametrize("hard", [False, True])
def test_opcheck(device, hard):
    logits, labels, groups, weights = sample(50, 4, device)
    table = torch.ones(4, 3, dtype=torch.float64, device=device)
    torch.library.opcheck(BACKWARD.default, (table, logits, labels, groups, weights, 0.5))
    torch.library.opcheck(
        OP.default, (logits.requires_grad_(), labels, groups, 4, weights, 0.5, hard)
    )


def test_autocast_changes_nothing(device):
    logits, labels, groups, _ = sample(300, 4, device)
    with torch.autocast(device.type, torch.bfloat16):
        check(logits, labels, groups, 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": torch.zeros(4)}, r"labels: expected shape \(5,\), got \(4,\)"),
        ({"weights": torch.zeros(5, 1)}, r"weights: expected shape \(5,\), got \(5, 1\)"),
        ({"logits": torch.zeros(5, dtype=torch.int64)}, "logits: expected dtype .*got int64"),
        ({"num_groups": 0}, "num_groups: expected 1 to 16777216, got 0"),
        ({"num_groups": 2**40}, "num_groups: .*got 1099511627776"),
        ({"temperature": -1.0}, "temperature: .*got -1"),
        ({"temperature": math.nan}, "temperature: .*got nan"),
    ],
)
def test_bad_arguments_are_named(device, change, message):
    zeros = torch.zeros(5)
    arguments = {"logits": zeros, "labels": zeros, "groups": zeros, "num_groups": 2} | change
    with pytest.raises(ValueError, match=message):
        OP(**{k: v.to(device) if torch.is_tensor(v) else v for k, v in arguments.items()})


def test_the_backward_op_refuses_a_gradient_rather_than_giving_zeros(device):
    logits, labels, groups, _ = sample(9, 2, device)
    table = torch.ones(2, 3, dtype=torch.float64, device=device)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(lambda x: BACKWARD(table, x, labels, groups), (logits,), (logits,))
    with pytest.raises(NotImplementedError, match="create_graph"):
        BACKWARD(table, logits.requires_grad_(), labels, groups).sum().backward()
