"""A column is judged given the whole selection, including the pinned columns."""

import itertools

import numpy as np
import pytest
from scipy import special

from harness.datasets import make_bernoulli, sample_logistic_target
from streamsel import OnlineSelector, constants, fold, select

N_ROWS = 5000

parametrize_tasks = pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
parametrize_orders = pytest.mark.parametrize("order", ["forward", "reversed"])
parametrize_models = pytest.mark.parametrize("model", ["auto", "additive"])


def make_target(latent, task):
    """Return `latent`, or its index among two or four quantile intervals."""
    if task == "regression":
        return latent
    quantiles = [0.5] if task == "binary" else [0.25, 0.5, 0.75]
    return np.digitize(latent, np.quantile(latent, quantiles))


def reorder_columns(columns, order):
    return dict(reversed(columns.items())) if order == "reversed" else columns


def make_noise_columns(rng, n_columns, n_rows=N_ROWS):
    return {f"noise{index}": rng.normal(size=n_rows) for index in range(n_columns)}


def make_mixture_dataset(rng, task, n_rows=N_ROWS, is_skewed=False):
    """Return two strong causes, 200 noisy mixtures of them and a weak cause, and the target."""
    a, b, c = rng.exponential(size=(3, n_rows)) if is_skewed else rng.normal(size=(3, n_rows))
    mixtures = {
        f"mixture{index}": rng.uniform(0.3, 1, 2) @ [a, b] + 0.7 * rng.normal(size=n_rows)
        for index in range(200)
    }
    y = make_target(a + b + 0.25 * c + 0.5 * rng.normal(size=n_rows), task)
    return {"a": a, "b": b} | mixtures | {"c": c}, y


@parametrize_tasks
@parametrize_orders
@pytest.mark.parametrize(("n_rows", "is_skewed"), [(5000, False), (5000, True), (20_000, False)])
def test_causes_displace_noisy_mixtures(rng, task, order, n_rows, is_skewed):
    X, y = make_mixture_dataset(rng, task, n_rows, is_skewed)
    features = select(reorder_columns(X, order), y, max_features=10).features
    assert set(features) >= {"a", "b", "c"}
    assert len(features) <= 5


@parametrize_tasks
@pytest.mark.parametrize("seed", range(3))
def test_causes_displace_noisy_mixtures_in_random_order(task, seed):
    rng = np.random.default_rng(seed)
    X, y = make_mixture_dataset(rng, task)
    features = select({name: X[name] for name in rng.permutation(list(X))}, y).features
    assert set(features) >= {"a", "b", "c"}
    assert len(features) <= 5


@parametrize_orders
def test_causes_stay_beside_mixtures_that_few_rows_cannot_rule_out(rng, order):
    X, y = make_mixture_dataset(rng, "regression", 1000)
    assert set(select(reorder_columns(X, order), y, max_features=10).features) >= {"a", "b", "c"}


@parametrize_tasks
def test_additive_model_selects_causes_among_mixtures(rng, task):
    features = select(*make_mixture_dataset(rng, task), model="additive").features
    assert set(features) >= {"a", "b", "c"}
    assert len(features) <= 5


@parametrize_tasks
@pytest.mark.parametrize(("n_rows", "is_skewed"), [(1000, False), (5000, False), (5000, True)])
def test_sums_of_pinned_columns_are_rejected(rng, task, n_rows, is_skewed):
    values = rng.lognormal(0, 0.8, (12, n_rows)) if is_skewed else rng.normal(size=(12, n_rows))
    base = {f"base{index}": column for index, column in enumerate(values)}
    sums = {f"{a}+{b}": base[a] + base[b] for a, b in itertools.combinations(base, 2)}
    external, error = rng.normal(size=(2, n_rows))
    y = make_target(values.sum(axis=0) + 0.7 * external + error, task)

    features = select(base | sums | {"external": external}, y, pinned=list(base)).features

    assert "external" in features
    assert len(set(features) & set(sums)) <= 1


@parametrize_tasks
@pytest.mark.parametrize("weak_index", [5, 700])
def test_weak_column_is_selected_beside_strong_pinned_columns(rng, task, weak_index):
    X = rng.normal(size=(N_ROWS, 1000))
    # Classes discard most of the residual, so they need a larger effect.
    effect = 0.15 if task == "regression" else 0.5
    latent = 3 * X[:, :5].sum(axis=1) + effect * X[:, weak_index] + 0.7 * rng.normal(size=N_ROWS)
    indices = select(X, make_target(latent, task), pinned=range(5), coverage=None).indices
    assert weak_index in indices
    assert len(indices) <= 8


@parametrize_tasks
@pytest.mark.parametrize("n_rows", [500, 2000])
def test_columns_that_only_depend_on_pinned_confounders_are_rejected(rng, task, n_rows):
    ancestry = rng.normal(size=(n_rows, 5))
    genotypes = rng.binomial(2, special.expit(0.5 * ancestry @ rng.normal(size=(5, 2000))))
    latent = 0.7 * ancestry.sum(axis=1) + genotypes[:, 1500] + rng.normal(size=n_rows)
    X = np.column_stack([ancestry, genotypes])
    indices = select(X, make_target(latent, task), pinned=range(5)).indices
    assert 1505 in indices
    assert len(indices) <= 7


@parametrize_tasks
@parametrize_orders
@pytest.mark.parametrize("n_noise_columns", [0, 300])
def test_suppressor_is_selected(rng, task, order, n_noise_columns):
    signal, nuisance, error = rng.normal(size=(3, N_ROWS))
    X = {"measurement": signal + 2 * nuisance}
    X |= make_noise_columns(rng, n_noise_columns) | {"nuisance": nuisance}
    features = select(reorder_columns(X, order), make_target(signal + 0.1 * error, task)).features
    assert set(features) >= {"measurement", "nuisance"}
    assert len(features) <= 2 + bool(n_noise_columns)


@parametrize_tasks
@pytest.mark.parametrize("modifier_index", [0, 400])
@pytest.mark.parametrize("is_pinned", [False, True])
def test_modifier_in_another_group_is_selected(rng, task, modifier_index, is_pinned):
    X = rng.normal(size=(N_ROWS, 500))
    y = make_target(X[:, 3] * (1 + X[:, modifier_index]) + rng.normal(size=N_ROWS), task)
    indices = select(X, y, pinned=[3] if is_pinned else []).indices
    assert set(indices) >= {3, modifier_index}
    assert len(indices) <= 4


@pytest.mark.parametrize(("model", "expected_indices"), [("auto", [3, 40]), ("additive", [3])])
def test_only_auto_model_selects_modifier_without_marginal_effect(rng, model, expected_indices):
    X = 2.0 * make_bernoulli(rng, N_ROWS, 60) - 1
    X[:, 3] = rng.normal(size=N_ROWS)
    # The symmetry of column 3 leaves P(y | column 40) at 1/2.
    y = sample_logistic_target(rng, X[:, 3] * (1.5 + X[:, 40]))
    assert select(X, y, model=model).indices == expected_indices


@parametrize_tasks
@parametrize_models
@pytest.mark.parametrize("n_rows", [600, 6000])
def test_selection_stops_below_max_features(rng, task, model, n_rows):
    X = rng.normal(size=(n_rows, 400))
    y = make_target(X[:, [10, 150, 390]].sum(axis=1) + rng.normal(size=n_rows), task)
    indices = select(X, y, model=model, max_features=50).indices
    assert set(indices) >= {10, 150, 390}
    assert len(indices) <= 5


@parametrize_tasks
def test_deselected_column_returns_from_reservoir(rng, task):
    a, b, error = rng.normal(size=(3, N_ROWS))
    selector = OnlineSelector(make_target(0.6 * a + 3 * b + 0.5 * error, task), max_features=2)
    selector.add_feature("a", a)
    selector.add_table({f"proxy{index}": b + rng.normal(size=N_ROWS) for index in range(2)})
    assert selector.selection.features == ["proxy0", "proxy1"]
    selector.add_feature("b", b)
    selector.finish()
    selection = selector.selection
    assert fold(selection.events) == selection.features == ["a", "b"]
    returned = [event for event in selection.events if getattr(event, "from_reservoir", False)]
    assert [(event.feature, event.stream_index) for event in returned] == [("a", 0)]


def test_effect_that_only_all_rows_show_is_selected_beyond_max_model_rows(rng, monkeypatch):
    monkeypatch.setattr(constants, "MAX_MODEL_ROWS", 3000)
    X = rng.normal(size=(200_000, 10))
    y = X[:, 0] + 0.04 * X[:, 7] + rng.normal(size=len(X))
    assert select(X, y).indices == [0, 7]


@pytest.mark.parametrize("n_later_columns", [0, 300])
def test_rejected_column_is_selected_from_reservoir_at_a_refit(rng, n_later_columns):
    signal, nuisance, error = rng.normal(size=(3, N_ROWS))
    selector = OnlineSelector(signal + 0.5 * error)
    assert selector.add_feature("nuisance", nuisance) == []
    selector.add_feature("measurement", signal + 2 * nuisance)
    if n_later_columns:
        selector.add_table(make_noise_columns(rng, n_later_columns))
    else:
        selector.finish()
    assert selector.selection.features[:2] == ["nuisance", "measurement"]


@pytest.mark.parametrize("model", ["auto", "additive"])
def test_linear_effect_is_selected_when_confounding_hides_it_marginally(rng, model):
    grade = rng.integers(1, 10, N_ROWS)
    age = 3.0 * (grade == 5) - 0.05 * grade + rng.normal(size=N_ROWS)
    selector = OnlineSelector(age + 0.05 * grade + rng.normal(size=N_ROWS), model=model)
    selector.pin({"age": age})
    selector.add_feature("grade", grade)
    restored = OnlineSelector.restore(selector.snapshot())
    restored.finish()
    assert restored.selection.features == ["age", "grade"]


def test_finish_is_idempotent_across_snapshots(rng):
    X, y = make_mixture_dataset(rng, "binary", 2000)
    selector = OnlineSelector(y, max_features=10)
    selector.add_table(X)
    selector.finish()
    expected, snapshot = select(X, y, max_features=10), selector.snapshot()

    assert selector.finish() == []
    assert OnlineSelector.restore(snapshot).finish() == []
    assert selector.selection == expected
    assert selector.snapshot() == snapshot


def test_finish_closes_open_groups_and_accepts_more_columns(additive_dataset):
    causes, y = additive_dataset
    selector = OnlineSelector(y)
    assert selector.finish() == []
    selector.add_feature("a", causes["a"], group="first")
    selector.add_feature("b", causes["b"], group="second")
    assert fold(selector.finish()) == ["a", "b"]

    selector.add_feature("c", causes["c"])
    selector.finish()
    assert fold(selector.selection.events) == selector.selection.features == ["a", "b", "c"]


@pytest.mark.parametrize(("alpha", "expected"), [(0.05, True), (1e-6, False)])
def test_alpha_sets_threshold_of_conditional_test(rng, alpha, expected):
    # Orthogonal columns, so that the t statistic of `weak` given `strong` is exactly 3.5.
    centered = (values := rng.normal(size=(N_ROWS, 3))) - values.mean(axis=0)
    strong, weak, error = np.linalg.qr(centered).Q.T
    y = 3 * strong + 3.5 / N_ROWS**0.5 * weak + error
    features = select({"strong": strong, "weak": weak}, y, pinned=["strong"], alpha=alpha).features
    assert ("weak" in features) == expected


@pytest.mark.parametrize("bins", [2, 5, 16])
def test_conditioning_does_not_depend_on_bins(rng, bins):
    features = select(*make_mixture_dataset(rng, "regression"), bins=bins).features
    assert set(features) >= {"a", "b", "c"}
    assert len(features) <= 5


@parametrize_tasks
def test_noise_is_rarely_selected_beside_a_pinned_cause(task):
    n_runs_with_noise = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(600, 100))
        y = make_target(X[:, 0] + rng.normal(size=600), task)
        n_runs_with_noise += len(select(X, y, pinned=[0]).indices) > 1
    # At the default alpha of 0.05, the count is at most 12 with a probability of 0.998.
    assert n_runs_with_noise <= 12
