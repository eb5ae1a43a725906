import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import fairkernels as fk
from tests.streamfair.streams import QUICK, chunk

LABELS = np.array(["denied", "granted"])


def table(seed, shift, rows=1000, text=False):
    x, y, groups = chunk(np.random.default_rng(seed), rows, shift)
    names = pd.Categorical.from_codes(groups, list("abcd"))
    frame = pd.DataFrame({"score": x[:, 0], "kind": names}) if text else x.numpy()
    return frame, LABELS[y], names


def pipeline():
    columns = make_column_transformer(
        (OneHotEncoder(), ["kind"]), remainder="passthrough", sparse_threshold=1.0
    )
    return make_pipeline(columns, LogisticRegression())


@pytest.mark.parametrize(
    ("classifier", "text"),
    [
        (LogisticRegression(), False),
        (LinearSVC(), False),
        (RandomForestClassifier(10, min_samples_leaf=5, random_state=0), False),
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.4), False),
        (HistGradientBoostingClassifier(max_iter=15), True),
        (pipeline(), True),
    ],
)
def test_a_classifier_is_served_as_it_is_and_then_repaired(classifier, text):
    classifier.fit(*table(0, 0.0, text=text)[:2])
    x, y, groups = table(1, 1.2, 8000, text)
    frozen, weights = classifier.predict(x), pickle.dumps(classifier)
    model = fk.StreamFair(classifier, **QUICK)
    assert np.array_equal(model.predict(x), frozen)
    for seed in range(2, 6):
        data = table(seed, 1.2, text=text)
        model.update(*data, served=model.predict(data[0]))
    before, after = fk.audit(y, frozen, groups), fk.audit(y, model.predict(x), groups)
    assert after.equalized_odds_gap < before.equalized_odds_gap / 2
    assert after.balanced_accuracy > before.balanced_accuracy - 0.03
    assert pickle.dumps(classifier) == weights
    assert np.array_equal(LABELS[model.predict_proba(x).argmax(1)], model.predict(x))


def test_it_loads_with_the_same_classifier_only(tmp_path):
    x, y, groups = table(0, 0.0, text=True)
    classifier = HistGradientBoostingClassifier(max_iter=15).fit(x, y)
    model = fk.StreamFair(classifier, **QUICK)
    assert model.update(*table(1, 1.5, 3000, text=True)).adapted
    model.save(tmp_path / "model")
    assert fk.load(tmp_path / "model", classifier=classifier)(x).equal(model(x))
    with pytest.raises(ValueError, match="classifier="):
        fk.load(tmp_path / "model")
    with pytest.raises(ValueError, match="two classes"):
        fk.StreamFair(HistGradientBoostingClassifier(max_iter=1).fit(x, groups))


def test_an_unfitted_classifier_and_foreign_labels_are_refused():
    with pytest.raises(ValueError, match="not fitted"):
        fk.StreamFair(LogisticRegression())
    x, y, groups = table(0, 0.0)
    with pytest.raises(ValueError, match="two label values"):
        fk.StreamFair(LogisticRegression().fit(x, y)).update(x, y == "granted", groups)
