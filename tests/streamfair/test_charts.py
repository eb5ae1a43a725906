import numpy as np
import pandas as pd
import pytest

from fairkernels.streamfair import Cusum, Ewma


def run_length(chart, steps=4000, series=400):
    random = np.random.default_rng(0)
    alarms = sum(chart.update(random.normal(size=series)).sum() for _ in range(steps))
    return steps * series / alarms


def test_cusum_alarms_on_the_third_value_and_starts_again():
    chart = Cusum(reference=0.10, slack=0.02, threshold=0.2)
    assert [bool(chart.update(0.20)) for _ in range(3)] == [False, False, True]
    assert chart.statistic == 0


def test_cusum_has_the_textbook_run_length():
    assert 850 < run_length(Cusum(slack=0.5, threshold=5)) < 1150


@pytest.mark.parametrize("kind", [Cusum, Ewma])
def test_calibrated_charts_reach_the_run_length_asked_for(kind):
    chart = kind()
    chart.calibrate(500)
    assert 480 < run_length(chart, steps=2000) < 900


def test_ewma_equals_pandas():
    values = np.random.default_rng(0).random(20)
    chart = Ewma(reference=0.4, weight=0.2, threshold=9)
    for value in values:
        chart.update(value)
    expected = pd.Series([0.4, *values]).ewm(alpha=0.2, adjust=False).mean().iloc[-1]
    assert chart.statistic + 0.4 == pytest.approx(expected)


def test_nan_leaves_a_series_alone_and_new_series_may_join():
    chart = Cusum(slack=0, threshold=9)
    chart.update([1, 2])
    chart.update([np.nan, 2, 3])
    assert chart.statistic.tolist() == [1, 4, 3]
