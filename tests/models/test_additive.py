"""The additive model, against scikit-learn."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss

from streamsel.models.additive import fit_additive_model
from streamsel.models.objective import Objective
from streamsel.models.terms import TermMatrix, create_unclipped_term
from streamsel.stats.weights import quantize_weights

N_ROWS = 3000


@pytest.fixture
def columns(rng):
    return stats.zscore(rng.normal(size=(N_ROWS, 6)) + 0.7 * rng.normal(size=(N_ROWS, 1)))


def build_terms(X, objective):
    weights = quantize_weights(objective.weights)
    return TermMatrix([create_unclipped_term(column.copy(), weights)[0] for column in X.T], len(X))


def fit_model(X, objective, n_training_rows=None):
    terms = build_terms(X, objective)
    return fit_additive_model(terms, terms.compute_correlations(), objective, n_training_rows)


def sample_classes(rng, X, n_classes, scale):
    logits = X @ rng.normal(0, scale, (X.shape[1], n_classes)) - np.linspace(0, 2, n_classes)
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def compute_deviance(y, predictions):
    logits = np.vstack([0 * predictions, predictions]) if len(predictions) == 1 else predictions
    return -2 * special.log_softmax(logits.astype(float), axis=0)[y, np.arange(len(y))].sum()


def compute_reference_deviance(X, y):
    model = LogisticRegression(alpha=1e-9, tol=1e-8, max_iter=1000).fit(X, y)
    return 2 * log_loss(y, model.predict_proba(X), normalize=False)


@pytest.mark.parametrize("noise_scale", [0.1, 3])
def test_linear_fit_matches_least_squares(rng, columns, noise_scale):
    y = stats.zscore(columns @ rng.normal(size=6) + rng.normal(0, noise_scale, N_ROWS))
    expected = LinearRegression().fit(columns, y).predict(columns)
    fit = fit_model(columns, Objective.from_quantity(y))
    np.testing.assert_allclose(fit.predictions[0], expected, atol=0.01)
    np.testing.assert_allclose(fit.residuals[0], y - expected, atol=0.01)
    assert fit.dispersion == pytest.approx(np.var(y - expected), rel=0.01)


def test_linear_wald_statistics_are_partial_f_statistics(rng, columns):
    y = columns @ [1, 0.5, 0.2, 0.1, 0, 0] + rng.normal(size=N_ROWS)

    def compute_squared_error(X):
        return np.square(y - LinearRegression().fit(X, y).predict(X)).sum()

    errors = np.array([compute_squared_error(np.delete(columns, j, axis=1)) for j in range(6)])
    expected = (errors / compute_squared_error(columns) - 1) * (N_ROWS - 7)
    fit = fit_model(columns, Objective.from_quantity(y))
    actual = fit.solution.compute_wald_statistics() / fit.dispersion
    assert actual == pytest.approx(expected, rel=0.01, abs=0.1)


@pytest.mark.parametrize("scale", [0.2, 1])
@pytest.mark.parametrize("n_classes", [2, 3, 10])
def test_classification_fit_reaches_maximum_likelihood(rng, columns, n_classes, scale):
    y = sample_classes(rng, columns, n_classes, scale)
    fit = fit_model(columns, Objective.from_classes(y, n_classes))
    expected = compute_reference_deviance(columns, y)
    assert expected - 0.5 < compute_deviance(y, fit.predictions) < 1.005 * expected


@pytest.mark.parametrize("n_classes", [2, 4])
def test_wald_statistics_of_weak_effects_match_likelihood_ratios(rng, columns, n_classes):
    y = sample_classes(rng, columns, n_classes, 0.15)
    deviances = [compute_reference_deviance(np.delete(columns, j, axis=1), y) for j in range(6)]
    expected = np.array(deviances) - compute_reference_deviance(columns, y)
    fit = fit_model(columns, Objective.from_classes(y, n_classes))
    # The Hessian is approximated by the mean curvature and, for softmax, by its diagonal.
    assert fit.solution.compute_wald_statistics() == pytest.approx(expected, rel=0.25, abs=2)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_held_out_rows_do_not_affect_the_fit(rng, columns, n_classes):
    y, n_training_rows = sample_classes(rng, columns, n_classes, 1), 2000
    rng.shuffle(y[n_training_rows:])
    fit = fit_model(columns, Objective.from_classes(y, n_classes), n_training_rows)
    expected = compute_reference_deviance(columns[:n_training_rows], y[:n_training_rows])
    actual = compute_deviance(y[:n_training_rows], fit.predictions[:, :n_training_rows])
    assert actual == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("n_training_rows", [None, 2000])
def test_weighted_linear_fit_matches_weighted_least_squares(rng, columns, n_training_rows):
    weights = np.exp(columns[:, 0])
    y = columns @ rng.normal(size=6) + columns[:, 0] ** 2 + rng.normal(size=N_ROWS)
    objective, rows = Objective.from_quantity(y, weights), slice(n_training_rows)
    y = objective.values[0]
    expected = LinearRegression().fit(columns[rows], y[rows], weights[rows]).predict(columns)
    fit = fit_model(columns, objective, n_training_rows)
    np.testing.assert_allclose(fit.predictions[0], expected, atol=0.05)
    assert np.abs(fit_model(columns, Objective.from_quantity(y)).predictions - expected).max() > 0.5


@pytest.mark.parametrize("n_classes", [2, 4])
def test_weighted_classification_fit_matches_scikit_learn(rng, columns, n_classes):
    y = sample_classes(rng, columns + 0.3 * columns**2, n_classes, 0.5)
    weights = np.exp(0.5 * columns[:, 0] + 0.5 * y)
    objective = Objective.from_classes(y, n_classes, weights)
    model = LogisticRegression(alpha=1e-9, tol=1e-8, max_iter=1000).fit(columns, y, weights)
    expected = 2 * N_ROWS * log_loss(y, model.predict_proba(columns), sample_weight=weights)
    actual = objective.compute_deviances(fit_model(columns, objective).residuals).sum()
    assert actual == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_coefficients_give_predictions_up_to_a_constant(rng, columns, n_classes):
    y = sample_classes(rng, columns, n_classes or 5, 1)
    objective = Objective.from_classes(y, n_classes) if n_classes else Objective.from_quantity(y)
    fit = fit_model(columns, objective)
    intercepts = fit.predictions - build_terms(columns, objective).combine_terms(fit.coefficients)
    assert np.ptp(intercepts, axis=1).max() < 1e-4


@pytest.mark.parametrize("positive_fraction", [0.5, 0.02])
def test_separable_classes_and_duplicate_terms_give_finite_fit(rng, positive_fraction):
    y = (rng.random(N_ROWS) < positive_fraction).astype(int)
    fit = fit_model(np.column_stack([y, y, 1 - y]).astype(float), Objective.from_classes(y, 2))
    assert np.isfinite(fit.solution.compute_wald_statistics()).all()
    assert compute_deviance(y, fit.predictions) < 0.02 * 2 * N_ROWS * stats.entropy(np.bincount(y))
