"""The target of a model, with its loss: squared error, logistic or softmax.

Predictions, residuals and curvatures are float32 arrays of shape (n_outputs, n_rows), and are
not weighted. Deviances are.
"""

from typing import NamedTuple, Self

import numpy as np

from streamsel.jit import jit_kernel, jit_no_refcount
from streamsel.stats.weights import apply_weights, compute_kish_row_count, normalize_weights
from streamsel.typing import Array

_MIN_VARIANCE = 1e-4  # Of a regression target's variance. Above the rounding error of terms.
_MIN_LOG_PROBABILITY = -30.0


class Objective(NamedTuple):
    """A target in the form that the models read.

    Attributes
    ----------
    values : float32 array of shape (n_outputs, n_rows)
        A standardized quantity, the indicator of one of two classes, or those of all classes.
    is_regression : bool
    intercepts : float32 array of shape (n_outputs, 1)
        The best constant prediction.
    scales : float32 array of shape (n_outputs, 1)
        Divisors of the residuals that make a null score statistic chi-square with `degrees`.
    weights : float32 array of shape (n_rows,), or None
        Importance weights with mean 1.
    """

    values: Array
    is_regression: bool
    intercepts: Array
    scales: Array
    weights: Array | None = None

    @classmethod
    def from_quantity(cls, values: Array, weights: Array | None = None) -> Self:
        """Create the squared error of `values`."""
        weights = normalize_weights(weights)
        centered = values - np.average(values, weights=weights)
        standardized = centered / (np.sqrt(np.average(centered**2, weights=weights)) or 1.0)
        zero = np.zeros((1, 1), np.float32)
        return cls(standardized[None].astype(np.float32), True, zero, zero + 1, weights)

    @classmethod
    def from_classes(cls, classes: Array, n_classes: int, weights: Array | None = None) -> Self:
        """Create the log loss of `classes`, which are below `n_classes`."""
        weights = normalize_weights(weights)
        prior = np.bincount(classes, weights, n_classes).clip(0.5) / len(classes)
        prior /= prior.sum()
        variances, log_prior = prior * (1 - prior), np.log(prior)
        if n_classes == 2:
            outputs, intercepts, variances = np.arange(1, 2), np.diff(log_prior), variances[1:]
        else:
            outputs, intercepts = np.arange(n_classes), log_prior
            variances *= n_classes / (n_classes - 1)
        return cls(
            (classes == outputs[:, None]).astype(np.float32),
            False,
            intercepts[:, None].astype(np.float32),
            np.sqrt(variances)[:, None].astype(np.float32),
            weights,
        )

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return int(self.values.shape[1])

    @property
    def kish_row_count(self) -> float:
        """The equivalent number of equally weighted rows."""
        return self.n_rows if self.weights is None else compute_kish_row_count(self.weights)

    @property
    def degrees(self) -> int:
        """The degrees of freedom of one term."""
        return max(1, len(self.values) - 1)

    def create_constant_predictions(self) -> Array:
        """Return the predictions of the model without columns."""
        return np.repeat(self.intercepts, self.n_rows, axis=1)

    def compute_derivatives(self, predictions: Array) -> tuple[Array, Array]:
        """Return the residuals and the curvatures at `predictions`."""
        residuals, curvatures = np.empty_like(predictions), np.empty_like(predictions)
        write_derivatives(self.values, self.is_regression, predictions, residuals, curvatures)
        return residuals, curvatures

    def compute_deviances(self, residuals: Array) -> Array:
        """Return each row's squared error, or twice its log loss in nats, times its weight."""
        if self.is_regression:
            return apply_weights(residuals[0] ** 2, self.weights)
        errors = np.abs(residuals[0]) if len(residuals) == 1 else residuals.max(axis=0)
        deviances = -2 * np.log(np.maximum(1 - errors, np.finfo(np.float32).eps))
        return apply_weights(deviances, self.weights)

    def compute_weight_effect(self, residuals: Array) -> float:
        """Return the factor by which the weights w raise the variance of a null score.

        It is sum(w**2 * r**2) / sum(w * r**2). If the residuals r are independent of the weights,
        that is `n_rows / kish_row_count`, but class weights and inverse variances are not.
        The numerator is corrected, as in HC2, for each row's leverage w / n_rows on the intercept.
        """
        if self.weights is None:
            return 1.0
        # The constant gives Kish's factor for an exact fit.
        squares = np.square(residuals / self.scales).sum(axis=0, dtype=np.float64) + 1e-12
        weights = self.weights.astype(np.float64)
        return float(np.average(weights / (1 - weights / weights.sum()), weights=weights * squares))

    def count_effective_rows(self, residuals: Array) -> float:
        """Return the rows from which a further term can be tested.

        For classes, these are the bits that remain to be explained: a row
        that is predicted with certainty says nothing about a term.
        """
        n_rows = float(self.n_rows)
        if not self.is_regression:
            n_rows = float(self.compute_deviances(residuals).sum(dtype=float) / np.log(4))
        return n_rows / self.compute_weight_effect(residuals)

    def compute_residual_variance(self, residuals: Array, n_terms: int) -> float:
        """Return the variance of the errors of a regression, or 1 for classes."""
        if not self.is_regression:
            return 1.0
        squared_error = float(self.compute_deviances(residuals).sum(dtype=np.float64))
        n_fitted_rows = n_terms * (self.n_rows / self.kish_row_count)
        return max(_MIN_VARIANCE, squared_error / max(self.n_rows - n_fitted_rows, self.n_rows / 2))


@jit_no_refcount
def _compute_exp(x: float) -> float:
    """Return exp(x) for x <= 0 within 1e-4, with arithmetic that LLVM vectorizes, unlike libm."""
    reduced = np.maximum(np.float32(x), np.float32(_MIN_LOG_PROBABILITY)) * np.float32(1 / 64)
    result = np.float32(1)
    for order in (6, 5, 4, 3, 2, 1):
        result = np.float32(1) + result * reduced * np.float32(1 / order)
    for _ in range(6):
        result *= result
    return result  # type: ignore[return-value]


@jit_kernel
def write_derivatives(
    values: Array, is_regression: bool, predictions: Array, residuals: Array, curvatures: Array
) -> None:
    """Write the negative gradient and the diagonal Hessian of half the deviance."""
    n_outputs, n_rows = values.shape
    one = np.float32(1)
    if is_regression:
        for row in range(n_rows):
            residuals[0, row], curvatures[0, row] = values[0, row] - predictions[0, row], one
        return
    # With two classes, the other class has the constant prediction 0.
    maxima = np.full(n_rows, 0 if n_outputs == 1 else -np.inf, np.float32)
    totals = np.zeros(n_rows, np.float32)
    for output in range(n_outputs):
        logits = predictions[output]
        for row in range(n_rows):
            maxima[row] = logits[row] if logits[row] > maxima[row] else maxima[row]
    for row in range(n_rows if n_outputs == 1 else 0):
        totals[row] = _compute_exp(-maxima[row])
    for output in range(n_outputs):
        logits, weights = predictions[output], residuals[output]
        for row in range(n_rows):
            weights[row] = _compute_exp(logits[row] - maxima[row])
            totals[row] += weights[row]
    for output in range(n_outputs):
        indicators, weights, variances = values[output], residuals[output], curvatures[output]
        for row in range(n_rows):
            probability = weights[row] / totals[row]
            weights[row] = indicators[row] - probability
            variances[row] = probability * (one - probability)


@jit_kernel
def project_on_principal_axis(vectors: Array, axis: Array, n_iterations: int) -> Array:
    """Return `axis @ vectors`, after moving `axis` towards their first principal axis in place.

    Parameters
    ----------
    vectors : float32 array of shape (n_vectors, n_rows)
    axis : float64 array of shape (n_vectors,)
        The start of the power iteration. It has length 1 on return.
    """
    projection = np.empty(vectors.shape[1], np.float32)
    for iteration in range(n_iterations + 1 if len(axis) > 1 else 1):
        squared_norm = 1e-300
        for index in range(len(axis)):
            if iteration:
                axis[index] = sum_products(vectors[index], projection)
            squared_norm += axis[index] ** 2
        projection[:] = 0
        for index in range(len(axis)):
            axis[index] /= np.sqrt(squared_norm)
            vector, weight = vectors[index], np.float32(axis[index])
            for row in range(len(projection)):
                projection[row] += weight * vector[row]
    return projection


@jit_kernel
def sum_products(left: Array, right: Array) -> float:
    """Return the dot product of two float32 vectors, in an order that no machine changes."""
    lanes = np.zeros(64, np.float32)
    for start in range(0, len(left), len(lanes)):
        a, b = left[start : start + len(lanes)], right[start : start + len(lanes)]
        for lane in range(len(a)):
            lanes[lane] += a[lane] * b[lane]
    total = 0.0
    for lane_sum in lanes:
        total += float(lane_sum)
    return total
