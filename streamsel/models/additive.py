"""The additive model: ridge-penalized linear, logistic or softmax regression on terms.

The Hessian is approximated by `curvature * correlations + penalty * I`, where `curvature` is the
mean over the rows. It preconditions conjugate gradients, and gives the Wald statistics.
"""

from typing import NamedTuple

import numpy as np

from streamsel import constants
from streamsel.models.objective import Objective, sum_products
from streamsel.models.ridge import RidgeSolution, apply_precision, invert_matrix, multiply_matrices
from streamsel.models.terms import TermMatrix
from streamsel.stats.weights import apply_weights
from streamsel.typing import Array

MAX_ITERATIONS = 12
_COVARIANCE_SHRINKAGE = 0.1  # Towards the identity, because a separable class has no variance.
_TOLERANCE = 1.0  # In deviance, whose sampling error is larger.
_MAX_HALVINGS = 30


class AdditiveFit(NamedTuple):
    """A fitted additive model.

    Attributes
    ----------
    predictions, residuals : float32 array of shape (n_outputs, n_rows)
        They are not weighted.
    coefficients : array of shape (n_terms, n_outputs)
        `predictions` is the terms times these, plus a constant for each output.
    solution : RidgeSolution
        Of the quadratic approximation of the loss at `predictions`.
    curvature : float
        The mean curvature, relative to that of the constant model.
    penalty : float
    residual_variance : float
        See `Objective.compute_residual_variance`.
    weight_effect : float
        See `Objective.compute_weight_effect`.
    """

    predictions: Array
    residuals: Array
    coefficients: Array
    solution: RidgeSolution
    curvature: float
    penalty: float
    residual_variance: float
    weight_effect: float

    @property
    def dispersion(self) -> float:
        """The divisor that converts a change of deviance to a G statistic."""
        return self.residual_variance * self.weight_effect

    def compute_working_response(self, objective: Objective) -> tuple[Array, float]:
        """Return the vectors whose ridge regression on the terms is one Newton step of the fit.

        Several outputs are whitened by the covariance of their residuals, so that a null statistic
        is chi-square even if some classes are easier to separate than others. The second result is
        the Wald statistic of all terms together.
        """
        linear_part = (self.predictions - objective.intercepts) * objective.scales
        residuals = self.residuals / objective.scales
        weights = objective.weights
        if len(residuals) > 1:
            weighted = apply_weights(residuals, weights)
            root, inverse_root = _compute_covariance_roots(weighted, residuals)
            if weights is not None:
                # The Hessian has the weights, whereas the covariance of a score has their squares.
                _, inverse_root = _compute_covariance_roots(weighted, weighted)
                root = multiply_matrices(inverse_root, multiply_matrices(root, root))
            linear_part = _transform_outputs(root, linear_part)
            residuals = _transform_outputs(inverse_root, residuals)
        centered = linear_part - apply_weights(linear_part, weights).mean(axis=1, keepdims=True)
        square_sum = sum_products(apply_weights(centered, weights).ravel(), centered.ravel())
        response = self.curvature * linear_part + residuals
        return response, self.curvature * square_sum / self.weight_effect


def whiten_weighted_residuals(residuals: Array, weights: Array) -> Array:
    """Transform the residuals of several classes so that their weighted scores are uncorrelated."""
    weighted = residuals * weights
    return _transform_outputs(_compute_covariance_roots(weighted, weighted)[1], residuals)


def _compute_covariance_roots(left: Array, right: Array) -> tuple[Array, Array]:
    """Return the root and the inverse root of `left @ right.T`, scaled to about the identity."""
    covariance = np.array([[sum_products(a, b) for a in left] for b in right])
    eigenvalues, axes = np.linalg.eigh(covariance)
    eigenvalues *= (len(left) - 1) / max(eigenvalues.sum(), 1e-300)
    roots = np.sqrt(eigenvalues + _COVARIANCE_SHRINKAGE * (1 - eigenvalues))
    inverse_axes = axes.T.copy()
    return (
        multiply_matrices(axes * roots, inverse_axes),
        multiply_matrices(axes / roots, inverse_axes),
    )


def _transform_outputs(matrix: Array, vectors: Array) -> Array:
    """Return `matrix @ vectors` as float32, in an order that no machine changes."""
    return multiply_matrices(matrix, vectors.astype(np.float64)).astype(np.float32)


def fit_additive_model(
    terms: TermMatrix,
    correlations: Array,
    objective: Objective,
    n_training_rows: int | None = None,
    max_iterations: int = MAX_ITERATIONS,
) -> AdditiveFit:
    """Minimize the deviance plus `RIDGE_PENALTY` times the squared standardized coefficients.

    Parameters
    ----------
    terms : TermMatrix
        With the weights of `objective`.
    correlations : array of shape (n_terms, n_terms)
    objective : Objective
    n_training_rows : int or None, default=None
        The later rows are only predicted, and then only the predictions and coefficients are valid.
    max_iterations : int, default=MAX_ITERATIONS
    """
    penalty = constants.RIDGE_PENALTY / objective.kish_row_count
    if objective.is_regression and n_training_rows is None:
        return _fit_least_squares(terms, correlations, objective, penalty)
    predictions, scales = objective.create_constant_predictions(), objective.scales
    weights = np.zeros((len(terms), len(scales)))
    direction = previous_gradient = np.zeros((len(terms) + 1, len(scales)))
    previous_norm = 0.0
    is_converged = not len(terms)
    residuals, weighted_residuals, curvatures = _compute_training_derivatives(
        objective, predictions, n_training_rows
    )
    for iteration in range(max_iterations + 1):
        curvature = float((curvatures.mean(axis=1) / scales[:, 0] ** 2).sum()) / objective.degrees
        slopes = terms.project_vectors(residuals) / scales.T - penalty * weights
        is_last = is_converged or iteration == max_iterations
        if is_last or iteration % 4 == 0:
            precision = invert_hessian(correlations, curvature, penalty)
            preconditioner_curvature, previous_norm = curvature + penalty, 0.0
        newton_step = apply_precision(precision, slopes)
        if is_last:
            break
        # The last row is the intercept, as a term of length 1 that is orthogonal to the others.
        intercept_slopes = weighted_residuals.sum(axis=1) / scales.T / objective.n_rows**0.5
        gradient = np.vstack([slopes, intercept_slopes])
        step = np.vstack([newton_step, intercept_slopes / preconditioner_curvature])
        conjugacy = (step * (gradient - previous_gradient)).sum() / (previous_norm or np.inf)
        direction = step + max(0.0, conjugacy) * direction  # Polak-Ribiere.
        previous_gradient, previous_norm = gradient, (step * gradient).sum()
        change = terms.combine_terms(direction[:-1] / scales.T)
        change += (direction[-1:].T / scales / objective.n_rows**0.5).astype(np.float32)
        slope = (direction * gradient).sum()
        length = _choose_step_length(
            change, curvatures, slope, penalty * np.square(direction[:-1]).sum()
        )
        # Where curvatures vanish, a Newton step can pass the minimum by far. Then it is halved.
        for _ in range(_MAX_HALVINGS):
            new_weights, new_predictions = (
                weights + length * direction[:-1],
                predictions + length * change,
            )
            residuals, weighted_residuals, curvatures = _compute_training_derivatives(
                objective, new_predictions, n_training_rows
            )
            new_slope = sum_products(weighted_residuals.reshape(-1), change.reshape(-1))
            if new_slope - penalty * (new_weights * direction[:-1]).sum() >= -abs(slope) / 4:
                break
            length /= 2
        weights, predictions = new_weights, new_predictions
        is_converged = length * slope < _TOLERANCE
    solution = RidgeSolution(precision, weights + newton_step)
    coefficients, effect = weights / scales.T, objective.compute_weight_effect(residuals)
    return AdditiveFit(
        predictions, residuals, coefficients, solution, curvature, penalty, 1.0, effect
    )


def _compute_training_derivatives(
    objective: Objective, predictions: Array, n_training_rows: int | None
) -> tuple[Array, Array, Array]:
    """Return the residuals, and the weighted residuals and curvatures, with 0 in later rows."""
    residuals, curvatures = objective.compute_derivatives(predictions)
    if n_training_rows is not None:
        residuals[:, n_training_rows:] = curvatures[:, n_training_rows:] = 0
    weights = objective.weights
    return residuals, apply_weights(residuals, weights), apply_weights(curvatures, weights)


def _choose_step_length(
    change: Array, curvatures: Array, slope: float, penalty_curvature: float
) -> float:
    """Return the Newton step along `change`, the direction in the space of predictions."""
    squares = np.square(change).reshape(-1)
    # The diagonal of the softmax Hessian omits a factor of about n_outputs / (n_outputs - 1).
    data_curvature = sum_products(squares, curvatures.reshape(-1))
    data_curvature *= len(change) / max(1, len(change) - 1)
    return float(slope / (data_curvature + penalty_curvature + 1e-300))


def _fit_least_squares(
    terms: TermMatrix, correlations: Array, objective: Objective, max_penalty: float
) -> AdditiveFit:
    """Fit twice, because the penalty of a prior is proportional to the unknown variance."""
    products, variance = terms.project_vectors(objective.values), 1.0
    for _ in range(2):
        penalty = max_penalty * variance
        precision = invert_hessian(correlations, 1.0, penalty)
        weights = apply_precision(precision, products)
        predictions = terms.combine_terms(weights)
        residuals = objective.values - predictions
        variance = objective.compute_residual_variance(residuals, len(terms))
    solution, effect = RidgeSolution(precision, weights), objective.compute_weight_effect(residuals)
    return AdditiveFit(predictions, residuals, weights, solution, 1.0, penalty, variance, effect)


def invert_hessian(correlations: Array, curvature: float, penalty: float) -> Array:
    """Return the inverse of `curvature * correlations + penalty * I`."""
    return invert_matrix(curvature * correlations + penalty * np.eye(len(correlations)))
