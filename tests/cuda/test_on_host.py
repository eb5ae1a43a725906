"""The CUDA kernels and their glue, run on the host twins."""

import platform

import pytest

from tests.cuda import host_build

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the twins need x86-64")

DENSITY, RATES = "tests/cuda/kernels/test_density.py", "tests/cuda/kernels/test_rates.py"
HARD_ROWS = "tests/density/test_contract.py::test_contract"
BAD_WEIGHTS = "tests/ops/test_density_values.py::test_a_bad_probability_or_prior_is_not_swallowed"
PANELS = f"{DENSITY}::test_every_warp_through_two_panels"
WRONG_VALUES = "AssertionError"


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    return host_build.compile_all(tmp_path_factory.mktemp("twin"))


def test_kernels_pass_under_address_sanitizer(objects, tmp_path):
    library = host_build.link(objects, tmp_path)
    # The last two run once for each CPU instruction set, which here makes no difference.
    result = host_build.run_tests(library, DENSITY, RATES, HARD_ROWS, BAD_WEIGHTS, "-k", "not avx")
    assert result.returncode == 0, result.stdout
    assert "skipped" not in result.stdout


MUTANTS = {
    "removed barrier": ("density_stages.cuh", "sync_block();", "", PANELS, WRONG_VALUES),
    "short wait": ("density_stages.cuh", "<kStages - 2>", "<kStages - 1>", PANELS, "in flight"),
    "wrong index": ("density_mma.cuh", "2 * m + i / 2", "2 * m + i % 2", PANELS, WRONG_VALUES),
    "read past the end": (
        "rates_rows.cuh",
        "smaller(i, count - 1)",
        "smaller(i, count)",
        f"{RATES}::test_any_row_count",
        "heap-buffer-overflow",
    ),
}


@pytest.mark.parametrize("name", MUTANTS)
def test_a_planted_fault_is_caught(objects, tmp_path, name):
    *edit, test, symptom = MUTANTS[name]
    library = host_build.link(objects | host_build.compile_mutant(*edit, tmp_path), tmp_path)
    result = host_build.run_tests(library, test)
    assert result.returncode != 0
    assert symptom in result.stdout
