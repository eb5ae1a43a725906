"""The CUDA rates kernels against the float64 reference."""

import pytest
import torch

from fairkernels.ops import rates_reference

raw = torch.ops.fairkernels
REALS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
SIGNED = [torch.int8, torch.int16, torch.int32, torch.int64, *REALS]
UNSIGNED = [torch.bool, torch.uint8, torch.uint16, torch.uint32, torch.uint64]
LAYOUTS = {
    "dense": lambda x: x,
    "unaligned": lambda x: torch.cat([x[:1], x])[1:],
    "strided": lambda x: torch.stack([x, x, x], 1)[:, 2],
}
# 32 copies of the table, 8, 1, the largest that shared memory holds, and the global path.
GROUP_COUNTS = [1, 72, 700, 1024, 1025, 100_000]


def sample(rows, num_groups, dtype=torch.float32, weighted=True):
    generator = torch.Generator().manual_seed(rows)
    return (
        (3 * torch.randn(rows, generator=generator, dtype=torch.float64)).to(dtype),
        torch.randint(-1, 2, (rows,), generator=generator),
        torch.randint(num_groups, (rows,), generator=generator),
        (4 * torch.randn(rows, generator=generator)).exp() if weighted else None,
    )


def placed(gpu, columns, layout="dense"):
    return [None if column is None else LAYOUTS[layout](column.to(gpu)) for column in columns]


def forward(module, columns, num_groups, *options):
    return module.soft_rates(*columns[:3], num_groups, columns[3], *options)


def check(gpu, columns, num_groups, layout="dense", hard=False):
    dtype, on_gpu = columns[0].dtype, placed(gpu, columns, layout)
    rounding = 1e-13 if dtype == torch.float64 else 2e-6
    same = {"atol": 0, "equal_nan": True, "check_device": False}
    sums, *others = forward(raw, on_gpu, num_groups, 0.7, hard)
    expected_sums, *expected = forward(rates_reference, columns, num_groups, 0.7, hard)
    torch.testing.assert_close(sums, expected_sums, rtol=rounding, **same)
    torch.testing.assert_close(others, expected, rtol=1e-13, **same)

    grad_sums = torch.linspace(-1, 2, 3 * num_groups, dtype=torch.float64).view(-1, 3)
    gradient = raw.soft_rates_backward(grad_sums.to(gpu), *on_gpu, 0.7)
    expected = rates_reference.soft_rates_backward(grad_sums, *columns, 0.7)
    limits = torch.finfo(dtype)
    same["atol"] = limits.eps * limits.smallest_normal
    torch.testing.assert_close(gradient, expected, rtol=max(rounding, limits.eps), **same)


@pytest.mark.parametrize("rows", [0, 1, 3, 4, 1023, 1025, 13_001])
@pytest.mark.parametrize("num_groups", [72, 1025])
def test_any_row_count(gpu, rows, num_groups):
    check(gpu, sample(rows, num_groups, weighted=False), num_groups)


@pytest.mark.parametrize("num_groups", GROUP_COUNTS)
@pytest.mark.parametrize(("weighted", "hard"), [(False, False), (False, True), (True, False)])
def test_any_group_count(gpu, num_groups, weighted, hard):
    columns = sample(2501, num_groups, weighted=weighted)
    columns[2][-1] = num_groups - 1
    check(gpu, columns, num_groups, hard=hard)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_any_type_of_logits_and_weights(gpu, dtype, layout):
    logits, _, groups, weights = sample(203, 5, dtype)
    check(gpu, (logits, None, groups, weights.clamp(max=99).to(dtype)), 5, layout)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", SIGNED + UNSIGNED, ids=str)
def test_any_type_of_ids(gpu, dtype, layout):
    logits, labels, groups, _ = sample(202, 6)
    labels = labels if dtype in SIGNED else labels.abs()
    check(gpu, (logits, labels.to(dtype), groups.to(dtype), None), 5, layout)


@pytest.mark.parametrize("num_groups", [3, 2000])
@pytest.mark.parametrize("repeatable", [False, True])
def test_invalid_rows_are_counted_and_never_written(gpu, request, num_groups, repeatable):
    if repeatable:
        request.getfixturevalue("deterministic")
    logits, labels, groups, weights = columns = sample(99, num_groups)
    groups[:7] = torch.tensor([-1, num_groups, 2**31, 2**32, -(2**32), 2**63 - 1, 2**32 // 3 + 1])
    labels[7:10] = torch.tensor([2, -2, 2**32])
    weights[10:15] = torch.tensor([-1, torch.inf, torch.nan, 0, -0.0])
    logits[15:18] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    check(gpu, columns, num_groups)
    assert forward(raw, placed(gpu, columns), num_groups)[2] == 13


def test_offsets_past_two_to_the_32(gpu, vast_halves):
    logits, *others = placed(gpu, sample(9, 2, torch.float16, weighted=False))
    spread = vast_halves.as_strided((9,), (2**29,)).copy_(logits)
    torch.testing.assert_close(
        forward(raw, [spread, *others], 2), forward(raw, [logits, *others], 2)
    )


def orders_agree(gpu, num_groups):
    columns = sample(3000, 5, torch.float64)
    columns[3].mul_(10.0 ** (-6 * columns[2]))  # no one grid would suit all the groups
    check(gpu, columns, num_groups)
    first = forward(raw, placed(gpu, columns), num_groups)
    second = forward(raw, placed(gpu, [column.flip(0) for column in columns]), num_groups)
    return all(map(torch.equal, first, second))


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize("num_groups", [5, 1025])
def test_deterministic_sums_do_not_depend_on_the_order(gpu, num_groups):
    assert orders_agree(gpu, num_groups)


def test_other_sums_do(gpu):
    assert not orders_agree(gpu, 5)
