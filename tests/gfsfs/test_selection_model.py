"""Level scores, stepwise statistics and joint MI, against direct computation."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

from harness.datasets import sample_logistic_target
from streamsel import OnlineSelector, constants
from streamsel.data.row_metadata import RowMetadata
from streamsel.data.table import convert_column
from streamsel.data.target import Target
from streamsel.gfsfs.candidates import CorrelationCache, build_term_matrix, encode_candidate
from streamsel.gfsfs.model_encoder import ModelEncoder
from streamsel.gfsfs.model_fit import ModelFit
from streamsel.gfsfs.screening.discretizer import Discretizer
from streamsel.gfsfs.selection_model import SelectionModel
from streamsel.gfsfs.state import Candidate, Feature
from tests.support.references import compute_naive_corrected_mi

N_ROWS = 4000


def encode_columns(columns, y, weights=None):
    row_metadata = RowMetadata.from_arguments(len(y), sample_weight=weights)
    target = Target.from_block(convert_column(y, "y"), "auto", row_metadata)
    encoder = ModelEncoder(target, Discretizer(target, None))
    candidates = []
    for index, values in enumerate(columns):
        # With 1 bit of marginal MI, the encoder always considers level scores.
        candidate = Candidate(features=(Feature(index, f"x{index}", "g"),), bits=1.0, p_value=0.0)
        candidates.append(
            encode_candidate(candidate, {index: convert_column(values, "x")}, encoder)
        )
    return candidates, encoder


def build_model(members, encoder):
    terms = build_term_matrix(members, encoder.n_rows)
    correlations = terms.compute_correlations()
    fit = ModelFit(members, correlations, encoder, has_trees=False)
    return SelectionModel.from_members(fit, members, correlations)


def compute_term_correlation(encoded, values):
    return abs(stats.pearsonr(encoded.column.term.values.astype(float), values).statistic)


@pytest.fixture
def columns(rng):
    return rng.normal(size=(6, N_ROWS)) + 0.7 * rng.normal(size=N_ROWS)


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize("dtype", [str, int])
def test_level_scores_are_target_means(rng, dtype, is_regression):
    codes = rng.integers(9, size=N_ROWS)
    y = np.abs(codes - 4) - 2 + rng.normal(size=N_ROWS)
    y = y if is_regression else y > 0
    (encoded,), _ = encode_columns([codes.astype(dtype)], y)
    means = np.bincount(codes, y) / np.bincount(codes)
    assert compute_term_correlation(encoded, means[codes]) == pytest.approx(1, abs=1e-5)
    assert encoded.column.n_fitted_scores == 7


def test_level_scores_of_several_classes_are_first_canonical_variate(rng):
    codes = rng.integers(9, size=N_ROWS)
    y = (np.outer(codes % 3 - 1, [-1, 0, 0.3, 1]) + rng.gumbel(size=(N_ROWS, 4))).argmax(axis=1)
    table = stats.contingency.crosstab(codes, y).count
    expected_counts = stats.contingency.expected_freq(table)
    left_vectors = np.linalg.svd((table - expected_counts) / np.sqrt(expected_counts)).U
    scores = left_vectors[:, 0] / np.sqrt(table.sum(axis=1))
    (encoded,), _ = encode_columns([codes.astype(str)], y)
    assert compute_term_correlation(encoded, scores[codes]) == pytest.approx(1, abs=1e-3)


def test_column_with_linear_effect_has_linear_term(rng, columns):
    (encoded,), _ = encode_columns(columns[:1], columns[0] + rng.normal(size=N_ROWS))
    assert compute_term_correlation(encoded, columns[0]) == pytest.approx(1, abs=1e-5)
    assert encoded.column.n_fitted_scores == 0


def test_regression_score_statistic_matches_least_squares(rng, columns):
    y = [1, 1, 0.5, 0.3, 0.1, 0] @ columns + rng.normal(size=N_ROWS)
    candidates, encoder = encode_columns(columns, y)
    model = build_model(candidates[:2], encoder)

    def compute_squared_error(indices):
        return np.linalg.lstsq(np.c_[np.ones(N_ROWS), columns[indices].T], y)[1][0]

    for index in range(2, 6):
        expected = N_ROWS * (
            1 - compute_squared_error([0, 1, index]) / compute_squared_error([0, 1])
        )
        actual = model.evaluate_candidate(candidates[index]).statistic
        assert actual == pytest.approx(expected, rel=0.02, abs=0.2)


def test_logistic_score_statistic_matches_rao_statistic(rng, columns):
    y = sample_logistic_target(rng, [1, 1, 0.5, 0.3, 0.1, 0] @ columns)
    candidates, encoder = encode_columns(columns, y)
    model = build_model(candidates[:2], encoder)
    logits = LogisticRegression(alpha=1e-9).fit(columns[:2].T, y).decision_function(columns[:2].T)
    probabilities = special.expit(logits)
    for index in range(2, 6):
        design = np.vstack([np.ones(N_ROWS), columns[[0, 1, index]]])
        score = design @ (y - probabilities)
        information = design * probabilities * (1 - probabilities) @ design.T
        actual = model.evaluate_candidate(candidates[index]).statistic
        assert actual == pytest.approx(score @ np.linalg.solve(information, score), rel=0.1, abs=1)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_null_score_statistic_has_chi_square_mean(rng, n_classes):
    cause = rng.normal(size=1000)
    logits = np.outer(cause, np.linspace(-1, 1, n_classes))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    candidates, encoder = encode_columns([cause, *(cause + rng.normal(size=(500, 1000)))], y)
    model = build_model(candidates[:1], encoder)
    statistics = [model.evaluate_candidate(encoded).statistic for encoded in candidates[1:]]
    assert np.mean(statistics) == pytest.approx(n_classes - 1, rel=0.2)


@pytest.mark.parametrize("weighting", ["lognormal", "balanced", "one_class"])
@pytest.mark.parametrize("n_classes", [0, 2, 5])
def test_weighted_null_statistics_are_chi_square(rng, n_classes, weighting):
    cause, noise = rng.normal(size=3000), rng.normal(size=(1000, 3000))
    logits = np.linspace(-1, 1, n_classes or 2) * (cause[:, None] - 1.5)
    classes = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    weights = {
        "lognormal": rng.lognormal(size=3000),
        "balanced": 1 / np.bincount(classes)[classes],
        "one_class": np.where(classes == 0, 10, 1),
    }[weighting]
    y = classes if n_classes else classes + 0.3 * rng.normal(size=3000)
    (member, *candidates), encoder = encode_columns([cause, *noise], y, weights)
    assert np.mean([encoded.column.n_fitted_scores > 0 for encoded in candidates]) < 0.03
    candidates = [encoded.create_linear_variant() or encoded for encoded in candidates]
    model, degrees = build_model([member], encoder), max(1, n_classes - 1)
    statistics = np.array([model.evaluate_candidate(encoded).statistic for encoded in candidates])
    assert statistics.mean() == pytest.approx(degrees, rel=0.2)
    assert np.mean(statistics > stats.chi2.isf(0.01, degrees)) < 0.02
    marginal_statistics = [np.square(c.column.marginal_products).sum() for c in candidates]
    assert np.mean(marginal_statistics) == pytest.approx(degrees, rel=0.2)


def test_variance_factor_corrects_term_that_varies_in_heavy_rows(rng):
    is_heavy = rng.random(N_ROWS) < 0.05
    y, weights = rng.normal(size=N_ROWS), np.where(is_heavy, 5, 1)
    candidates, encoder = encode_columns(is_heavy * rng.normal(size=(500, N_ROWS)), y, weights)
    model = build_model([], encoder)
    statistics = np.array([model.evaluate_candidate(encoded).statistic for encoded in candidates])
    factors = [model.fit.get_variance_factors(encoded).regular for encoded in candidates]
    assert statistics.mean() > 2
    assert np.mean(statistics / factors) == pytest.approx(1, rel=0.2)


@pytest.mark.parametrize("light_weight", [1e-4, 1e-30])
def test_one_dominant_row_does_not_inflate_robust_statistics(rng, light_weight):
    X, weights = rng.normal(size=(300, N_ROWS)), np.r_[1, np.full(N_ROWS - 1, light_weight)]
    candidates, encoder = encode_columns(X, X[0] + rng.normal(size=N_ROWS), weights)
    model = build_model(candidates[:3], encoder)
    statistics = [
        model.evaluate_candidate(encoded).statistic
        / model.fit.get_variance_factors(encoded).regular
        for encoded in candidates[3:]
    ]
    assert np.mean(statistics) < 1.3


@pytest.mark.parametrize("max_rows", [None, 5000])
@pytest.mark.parametrize("is_regression", [False, True])
def test_weighted_bits_match_those_of_resampled_rows(rng, monkeypatch, is_regression, max_rows):
    if max_rows:
        monkeypatch.setattr(constants, "MAX_MODEL_ROWS", 2 * max_rows)
        monkeypatch.setattr(constants, "BOOSTING_ROWS", max_rows)
    X, is_heavy = rng.normal(size=(3, 20_000)), rng.random(20_000) < 0.2
    y = np.where(is_heavy, X[0] + X[1] * X[2], X[1]) + rng.normal(size=20_000)
    y, weights = y if is_regression else y > 0, np.where(is_heavy, 20, 1)

    def compute_bits(members, encoder):
        correlations = build_term_matrix(members, encoder.n_rows).compute_correlations()
        fit = ModelFit(members, correlations, encoder, has_trees=True)
        model = SelectionModel.from_members(fit, members, correlations)
        return [model.compute_conditional_bits(position) for position in range(3)]

    rows = rng.choice(20_000, 5000, p=weights / weights.sum())
    expected = compute_bits(*encode_columns(X[:, rows], y[rows]))
    assert compute_bits(*encode_columns(X, y, weights)) == pytest.approx(expected, abs=0.06)


def test_weighted_level_scores_are_weighted_target_means(rng):
    codes, weights = rng.integers(9, size=N_ROWS), rng.lognormal(size=N_ROWS)
    y = np.where(weights > 2, codes % 2, codes) + rng.normal(size=N_ROWS)
    (encoded,), _ = encode_columns([codes.astype(str)], y, weights)
    means = np.bincount(codes, y * weights) / np.bincount(codes, weights)
    assert compute_term_correlation(encoded, means[codes]) == pytest.approx(1, abs=1e-5)


def test_stepwise_updates_give_statistics_of_directly_built_model(rng, columns):
    candidates, encoder = encode_columns(columns, columns.sum(axis=0) + rng.normal(size=N_ROWS))
    model = build_model(candidates[:3], encoder)
    for encoded in candidates[3:]:
        model = model.remove_member(1)
        evaluation = model.evaluate_candidate(encoded)
        model = model.add_member(encoded, evaluation)
        assert model.statistics[-1] == pytest.approx(evaluation.statistic)
    correlations = np.corrcoef([member.column.term.values for member in model.members])
    expected = SelectionModel.from_members(model.fit, model.members, correlations)
    assert [member.index for member in model.members] == [0, 4, 5]
    assert model.statistics == pytest.approx(expected.statistics)


def test_correlation_cache_matches_numpy_for_overlapping_subsets(rng, columns):
    candidates, encoder = encode_columns(columns, columns.sum(axis=0))
    cache = CorrelationCache(encoder, uses_tree_rows=False)
    for size in (3, 5, 2, 6, 4):
        indices = rng.permutation(6)[:size]
        subset = [candidates[index] for index in indices]
        actual = cache.compute_correlations(subset)
        np.testing.assert_allclose(actual, np.corrcoef(columns[indices]), atol=1e-4)


def test_group_bits_are_joint_mi_of_selected_columns(additive_dataset):
    causes, y = additive_dataset
    *_, event = OnlineSelector(y).add_group("causes", causes)
    assert event.features == ["a", "b", "c"]
    assert event.bits == pytest.approx(compute_naive_corrected_mi(y, *causes.values()), abs=1e-4)
