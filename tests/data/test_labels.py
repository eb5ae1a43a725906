import pandas as pd
import pytest

from fairkernels.data.labels import binary_labels, clean_labels, respell


@pytest.mark.parametrize(
    "cells",
    [
        ["Yes", "no", " YES ", None],
        [">50K", "<=50K", "> 50k.", "?"],
        [1.0, 0.0, 1.0, float("nan")],
        [1, -1, "1", "NA"],
        [True, False, "TRUE", ""],
    ],
)
def test_evident_labels_need_no_option(cells):
    assert binary_labels(pd.Series(cells))[0].tolist() == [1, 0, 1, -1]


@pytest.mark.parametrize("cells", [["good", "bad"], [1, 2]])
def test_other_labels_must_be_named(cells):
    with pytest.raises(ValueError, match="--positive"):
        binary_labels(pd.Series(cells))
    assert binary_labels(pd.Series(cells), str(cells[1]).upper())[0].tolist() == [0, 1]


def test_a_third_label_is_refused():
    with pytest.raises(ValueError, match="'maybe'"):
        binary_labels(pd.Series(["yes", "no", "maybe"], name="y"))


def test_labels_take_the_known_spelling():
    typed = pd.Series(["1.0", "Yes", "no", "n/a", "2"])
    assert clean_labels(typed, known=[0, 1]).tolist() == [1, 1, 0, None, "2"]


def test_na_is_a_group_name():
    assert respell(pd.Series(["NA", "eu ", None]), known=["EU"]).tolist() == ["NA", "EU", None]
