"""Losses and their derivatives, against SciPy."""

import numpy as np
import pytest
from scipy import special, stats

from streamsel.models.objective import Objective, project_on_principal_axis, sum_products

N_ROWS = 500

parametrize_classes = pytest.mark.parametrize("n_classes", [2, 3, 32])


def compute_probabilities(predictions):
    """Return the (n_classes, n_rows) probabilities. One output is the log odds of class 1."""
    logits = predictions.astype(float)
    return special.softmax(np.vstack([0 * logits, logits]) if len(logits) == 1 else logits, axis=0)


@parametrize_classes
@pytest.mark.parametrize("scale", [0.1, 3, 1000])
def test_classification_derivatives_match_softmax(rng, n_classes, scale):
    y = rng.integers(n_classes, size=N_ROWS)
    objective = Objective.from_classes(y, n_classes)
    predictions = rng.normal(0, scale, objective.values.shape).astype(np.float32)
    probabilities, outputs = compute_probabilities(predictions), slice(-len(predictions), None)

    residuals, curvatures = objective.compute_derivatives(predictions)

    np.testing.assert_allclose(
        residuals, (np.eye(n_classes)[y].T - probabilities)[outputs], atol=1e-4
    )
    np.testing.assert_allclose(
        curvatures, (probabilities * (1 - probabilities))[outputs], atol=1e-4
    )
    assert np.isfinite(objective.compute_deviances(residuals)).all()


@parametrize_classes
def test_deviance_is_twice_the_log_loss(rng, n_classes):
    y = rng.integers(n_classes, size=N_ROWS)
    objective = Objective.from_classes(y, n_classes)
    predictions = rng.normal(size=objective.values.shape).astype(np.float32)
    expected = -2 * np.log(compute_probabilities(predictions)[y, np.arange(N_ROWS)])
    residuals, _ = objective.compute_derivatives(predictions)
    np.testing.assert_allclose(objective.compute_deviances(residuals), expected, atol=1e-3)


@parametrize_classes
def test_constant_model_has_deviance_of_target_entropy(rng, n_classes):
    y = np.r_[np.arange(n_classes), rng.binomial(n_classes - 1, 0.2, N_ROWS)]
    objective = Objective.from_classes(y, n_classes)
    residuals, _ = objective.compute_derivatives(objective.create_constant_predictions())
    expected = 2 * stats.entropy(np.bincount(y))
    assert objective.compute_deviances(residuals).mean() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("prior", [[0.5, 0.5], [0.9, 0.1], [0.25] * 4, [0.7, 0.2, 0.1]])
def test_null_score_statistic_has_chi_square_mean(rng, prior):
    objective = Objective.from_classes(rng.choice(len(prior), N_ROWS, p=prior), len(prior))
    residuals, _ = objective.compute_derivatives(objective.create_constant_predictions())
    # The mean over all unit vectors u of sum((residuals @ u) ** 2).
    mean_statistic = np.square(residuals / objective.scales).sum() / N_ROWS
    assert objective.degrees == len(prior) - 1
    assert mean_statistic == pytest.approx(len(prior) - 1, rel=1e-3)


def test_regression_uses_squared_error_of_standardized_target(rng):
    y, predictions = rng.normal(50, 7, N_ROWS), rng.normal(size=(1, N_ROWS)).astype(np.float32)
    objective, errors = Objective.from_quantity(y), stats.zscore(y) - predictions[0]

    residuals, curvatures = objective.compute_derivatives(predictions)

    np.testing.assert_allclose(residuals[0], errors, atol=1e-5)
    np.testing.assert_array_equal(curvatures, 1)
    np.testing.assert_allclose(objective.compute_deviances(residuals), errors**2, atol=1e-4)
    expected_variance = errors @ errors / (N_ROWS - 20)
    assert objective.compute_residual_variance(residuals, 20) == pytest.approx(expected_variance)
    assert objective.compute_residual_variance(0 * residuals, 20) > 0


def test_principal_axis_matches_singular_vector(rng):
    vectors = np.outer([3, -2, 1, 0], rng.normal(size=N_ROWS)) + rng.normal(size=(4, N_ROWS))
    axis = np.ones(4)
    projection = project_on_principal_axis(vectors.astype(np.float32), axis, 20)
    assert abs(axis @ np.linalg.svd(vectors, full_matrices=False).U[:, 0]) == pytest.approx(1)
    np.testing.assert_allclose(projection, axis @ vectors, atol=1e-5)


@pytest.mark.parametrize("length", [0, 1, 63, 64, 65, 10_001])
def test_sum_of_products_matches_dot_product(rng, length):
    left, right = rng.random((2, length), np.float32)
    assert sum_products(left, right) == pytest.approx(left.astype(float) @ right, rel=1e-5)
