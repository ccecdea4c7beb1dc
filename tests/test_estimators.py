import pickle
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from harness.datasets import sample_logistic_target
from streamsel import DataError, GFSFSSelector, MetaFSSelector, estimators

SELECTORS = [GFSFSSelector(), MetaFSSelector(1, device="cpu")]
FREQUENCY_WEIGHT_CHECKS = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
    "It assumes frequency weights: that a weight of 2 equals a repeated row.",
)


@pytest.fixture
def weighted_problem(rng):
    """Column 1 determines y in the rows of weight 1, and column 0 in the others, of weight 0."""
    X, weights = rng.normal(size=(600, 3)), (rng.random(600) < 0.3).astype(float)
    y = sample_logistic_target(rng, 4 * np.where(weights, X[:, 1], X[:, 0]))
    return X, y, weights, rng.integers(100, size=600)


@pytest.fixture
def fit_calls(monkeypatch):
    """The `call` objects of `select` and `rank`, in order."""
    spy = Mock(select=Mock(wraps=estimators.select), rank=Mock(wraps=estimators.rank))
    monkeypatch.setattr(estimators, "select", spy.select)
    monkeypatch.setattr(estimators, "rank", spy.rank)
    return spy.mock_calls


@parametrize_with_checks(
    [GFSFSSelector(), MetaFSSelector(2, device="cpu")],
    expected_failed_checks=lambda _: FREQUENCY_WEIGHT_CHECKS,
)
def test_estimator_passes_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("selector", SELECTORS, ids=repr)
def test_row_metadata_reaches_selector_without_routing(weighted_problem, fit_calls, selector):
    X, y, weights, groups = weighted_problem
    pipeline = Pipeline([("selector", clone(selector)), ("model", LogisticRegression())])

    pipeline.fit(X, y, selector__sample_weight=weights, selector__row_groups=groups)
    X_selected = clone(selector).fit_transform(X, y, sample_weight=weights, row_groups=groups)

    assert pipeline["selector"].support_[:2].tolist() == [False, True]
    assert np.array_equal(X_selected, pipeline["selector"].transform(X))
    assert [call.kwargs["row_groups"].tolist() for call in fit_calls] == [groups.tolist()] * 2


@pytest.mark.parametrize("selector", SELECTORS, ids=repr)
@pytest.mark.parametrize(("tool", "alias"), [("cross_validate", True), ("grid_search", "groups")])
def test_routing_passes_each_split_its_metadata(weighted_problem, fit_calls, selector, tool, alias):
    X, y, weights, groups = weighted_problem
    params = {"sample_weight": weights, "groups": groups}
    if alias is True:
        params["row_groups"] = groups
    with config_context(enable_metadata_routing=True):
        selector = clone(selector).set_fit_request(sample_weight=True, row_groups=alias)
        model = LogisticRegression().set_fit_request(sample_weight=True)
        pipeline = make_pipeline(selector, model.set_score_request(sample_weight=True))
        if tool == "cross_validate":
            scores = cross_validate(pipeline, X, y, cv=GroupKFold(2), params=params)["test_score"]
        else:
            search = GridSearchCV(pipeline, {}, cv=GroupKFold(2), refit=False)
            scores = search.fit(X, y, **params).cv_results_["mean_test_score"]

    assert scores.min() > 0.75
    for call, (rows, _) in zip(fit_calls, GroupKFold(2).split(X, y, groups), strict=True):
        assert np.array_equal(call.kwargs["row_groups"], groups[rows])
        assert np.array_equal(call.kwargs["sample_weight"], weights[rows])


@pytest.mark.parametrize("selector", SELECTORS, ids=repr)
def test_fit_rejects_weights_with_another_pandas_index(weighted_problem, selector):
    X, y, weights, _ = weighted_problem
    with pytest.raises(DataError, match="index differs from that of sample_weight"):
        clone(selector).fit(pd.DataFrame(X), pd.Series(y), pd.Series(weights)[::-1])


def test_grid_search_tunes_max_features_and_best_selector_pickles(rng):
    X = rng.normal(size=(600, 20))
    y = sample_logistic_target(rng, 2 * X[:, 3] - 2 * X[:, 8])
    pipeline = make_pipeline(GFSFSSelector(), LogisticRegression())

    search = GridSearchCV(pipeline, {"gfsfsselector__max_features": [1, 2]}, cv=3).fit(X, y)
    selector = pickle.loads(pickle.dumps(search.best_estimator_["gfsfsselector"]))

    assert selector.get_support(indices=True).tolist() == [3, 8]
    assert np.flatnonzero(selector.scores_).tolist() == [3, 8]


@pytest.mark.parametrize("selector", [GFSFSSelector(), MetaFSSelector(subset_size=1)], ids=repr)
def test_pandas_output_preserves_column_names_and_strings(rng, selector):
    X = pd.DataFrame({"noise": rng.normal(size=300), "category": rng.choice(["a", "b"], 300)})
    y = sample_logistic_target(rng, np.where(X["category"] == "a", 2, -2))
    X_selected = clone(selector).set_output(transform="pandas").fit_transform(X, y)
    assert X_selected.equals(X[["category"]])


def test_model_parameter_is_passed_to_select_and_validated(rng, monkeypatch):
    monkeypatch.setattr(estimators, "select", select_spy := Mock(wraps=estimators.select))
    X = rng.normal(size=(300, 3))
    y = sample_logistic_target(rng, 3 * X[:, 1])
    assert clone(GFSFSSelector(model="additive")).fit(X, y).support_[1]
    assert select_spy.call_args.kwargs["model"] == "additive"
    with pytest.raises(DataError, match="model='forest'"):
        GFSFSSelector(model="forest").fit(X, y)
