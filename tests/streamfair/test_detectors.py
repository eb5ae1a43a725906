import math

import numpy as np
import pytest
import torch
from fairlearn.metrics import MetricFrame, false_positive_rate, true_positive_rate

from fairkernels.fairness import Gap, Rates
from fairkernels.streamfair import GapDetector, RateDetector, WindowMonitor

SIZES = np.geomspace(1, 400, 72)[:, None] * [1.5, 1, 0]
SIZES[50, 1] = 100


def simulated(random, drop=0.0, scale=1.0):
    chances = np.tile([0.2, 0.8, 0], (72, 1))
    chances[50, 1] -= drop
    counts = random.poisson(SIZES * scale)
    return Rates(*(torch.tensor(t).double() for t in (random.binomial(counts, chances), counts)))


def gap(value):
    return Gap(value, 7, "tpr", 50, 0.0, [])


@pytest.mark.parametrize("scale", [1.0, 0.01])
def test_a_steady_stream_rarely_alarms(scale):
    random, detector = np.random.default_rng(100), RateDetector()
    assert sum(bool(detector.update(simulated(random, scale=scale))) for _ in range(2000)) <= 10


def test_a_fall_in_one_tpr_is_named_within_three_chunks():
    named = 0
    for seed in range(100, 130):
        random, detector = np.random.default_rng(seed), RateDetector()
        for _ in range(10):
            detector.update(simulated(random))
        alarms = [detector.update(simulated(random, 0.25))[:1] for _ in range(3)]
        named += any((s.group, s.rate) == (50, "tpr") for signals in alarms for s in signals)
    assert named >= 27


def test_a_slow_ramp_is_caught():
    random, detector = np.random.default_rng(100), RateDetector()
    signals = [
        s for t in range(-10, 40) for s in detector.update(simulated(random, max(t, 0) / 200))
    ]
    assert (50, "tpr") in [(s.group, s.rate) for s in signals]


def test_one_change_raises_one_alarm():
    random, detector = np.random.default_rng(100), RateDetector()
    alarms = [detector.update(simulated(random, 0.4 * (t >= 10))) for t in range(40)]
    assert [t for t, signals in enumerate(alarms) if signals] == [10]


def test_the_papers_detector_learns_its_reference_then_fires():
    detector = GapDetector(warmup=2, slack=0.02, threshold=0.2, margin=1.0)
    alarms = [detector.update(gap(value)) for value in (0.05, math.nan, 0.15, 0.2, 0.2, 0.2)]
    assert detector.cusum.reference == pytest.approx(0.1)
    assert alarms[:5] == [[]] * 5
    assert alarms[5][0][:4] == ("cusum", 7, "tpr", 50)


def test_the_papers_ewma_catches_a_burst_first():
    detector = GapDetector(warmup=1)
    detector.update(gap(0.1))
    assert detector.update(gap(0.3))[0].detector == "ewma"


def test_the_monitor_equals_fairlearn_on_its_window():
    random, monitor = np.random.default_rng(0), WindowMonitor(window=600)
    decisions, y, groups = random.integers([2, 2, 3], size=(2000, 3)).T
    for rows in np.split(np.arange(2000), 10):
        found = monitor.update(decisions[rows], y[rows], groups[rows], 3)
    frame = MetricFrame(
        metrics={"tpr": true_positive_rate, "fpr": false_positive_rate},
        y_true=y[-600:],
        y_pred=decisions[-600:],
        sensitive_features=groups[-600:],
    )
    assert found.value == pytest.approx(frame.difference(method="to_overall").max())


def test_the_window_counts_rows_when_they_come_one_by_one():
    monitor = WindowMonitor(window=320)
    for row in range(1000):
        monitor.update([1], [row % 2], [row % 3], 3)
    assert 320 <= monitor.rows < 330


def test_a_nan_decision_is_refused_and_does_not_blind_the_monitor():
    monitor, y, groups = WindowMonitor(min_count=1), [0, 0], [0, 1]
    with pytest.raises(ValueError, match="NaN"):
        monitor.update([math.nan, 1.0], y, groups, 2)
    assert monitor.update([-1.0, 1.0], y, groups, 2).value == 0.5
