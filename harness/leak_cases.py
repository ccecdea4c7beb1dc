"""Generators of one column and a target: planted leaks, and honest columns that resemble them.

Each generator takes a random generator and a row count, and returns a `LeakCase`.
"""

from collections.abc import Mapping
from functools import partial
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit
from scipy.stats import norm

KEY_SIZES = (2, 5, 10, 20)
_TEST_FRACTION = 0.2


class LeakCase(NamedTuple):
    """A column, its target, and further arguments of `select`."""

    column: np.ndarray
    y: np.ndarray
    arguments: Mapping = MappingProxyType({})


def sample_target(rng, n_rows, kind):
    """Return a "binary", "imbalanced" (2% positives), "multiclass" or "regression" target."""
    if kind == "regression":
        return rng.normal(size=n_rows)
    if kind == "multiclass":
        return rng.integers(5, size=n_rows)
    return (rng.permutation(n_rows) < (0.5 if kind == "binary" else 0.02) * n_rows).astype(int)


def make_flipped_label(rng, n_rows, kind, fraction, as_text=False):
    """Replace a `fraction` of the labels by another class."""
    y = sample_target(rng, n_rows, kind)
    shifts = rng.integers(1, y.max() + 1, n_rows) * (rng.permutation(n_rows) < fraction * n_rows)
    column = (y + shifts) % (y.max() + 1)
    return LeakCase(np.array(list("qwert"))[column] if as_text else column, y)


def make_transformed_target(rng, n_rows, kind, transform=np.asarray, noise=0.0):
    """Transform the target after adding normal noise with a standard deviation of `noise`."""
    y = sample_target(rng, n_rows, kind)
    return LeakCase(transform(y + noise * rng.normal(size=n_rows)), y)


def make_thresholded_quantity(rng, n_rows, quantiles):
    """Derive the classes from the column."""
    column = rng.lognormal(size=n_rows)
    return LeakCase(column, np.digitize(column, np.quantile(column, quantiles)))


def make_missing_class(rng, n_rows, kind, as_text=False):
    """Make a noise column that is missing exactly in class 1."""
    y = sample_target(rng, n_rows, kind)
    if as_text:
        return LeakCase(np.where(y == 1, None, rng.choice(list("abc"), n_rows)), y)
    return LeakCase(np.where(y == 1, np.nan, rng.normal(size=n_rows)), y)


def sample_keys(rng, n_rows, key_size, equal_sizes=False):
    """Return random keys with a mean of `key_size` rows."""
    if equal_sizes:
        return rng.permutation(n_rows) // key_size
    return rng.integers(n_rows // key_size, size=n_rows)


def encode_target(keys, response, smoothing=0.0, weights=None):
    """Return the in-sample mean of each row's key, with additive smoothing."""
    weights = np.ones(len(keys)) if weights is None else weights
    sums, counts = np.bincount(keys, weights * response)[keys], np.bincount(keys, weights)[keys]
    return (sums + smoothing * response.mean()) / (counts + smoothing)


def make_encoding(
    rng, n_rows, kind, key_size, *, smoothing=0.0, transform=np.asarray, equal_sizes=False
):
    """Encode a random key. For a multiclass target, encode the frequency of class 1."""
    y = sample_target(rng, n_rows, kind)
    keys = sample_keys(rng, n_rows, key_size, equal_sizes)
    response = y if kind == "regression" else y == 1
    return LeakCase(transform(encode_target(keys, response, smoothing)), y)


def make_encoding_with_test_rows(rng, n_rows, kind, key_size):
    """Encode a random key on all rows, of which 20% are test rows."""
    case = make_encoding(rng, n_rows, kind, key_size)
    return case._replace(arguments={"test_rows": rng.random(n_rows) < _TEST_FRACTION})


def make_weighted_encoding(rng, n_rows, kind, key_size):
    """Encode a random key by weighted means."""
    y, weights = sample_target(rng, n_rows, kind), rng.lognormal(size=n_rows)
    response = y if kind == "regression" else y == 1
    column = encode_target(sample_keys(rng, n_rows, key_size), response, weights=weights)
    return LeakCase(column, y, {"sample_weight": weights})


def _standardize_column(column):
    return (column - column.mean()) / column.std()


def _sample_response(rng, effects, kind):
    if kind == "regression":
        return effects + rng.normal(size=len(effects))
    return (rng.random(len(effects)) < expit(effects)).astype(int)


def make_strong_classifier(rng, n_rows, kind, auc=0.95):
    """Make a normal score with this area under the ROC curve."""
    y = sample_target(rng, n_rows, kind)
    return LeakCase(rng.normal(size=n_rows) + 2**0.5 * norm.ppf(auc) * y, y)


def make_correlated_column(rng, n_rows, correlation=0.9):
    """Make a normal column and target with this correlation."""
    column, noise = rng.normal(size=(2, n_rows))
    return LeakCase(column, correlation * column + (1 - correlation**2) ** 0.5 * noise)


def make_repeated_rows(rng, n_rows, kind, n_copies=5):
    """Repeat each row of a strong predictor."""
    if kind == "regression":
        case = make_correlated_column(rng, n_rows // n_copies, 0.8)
    else:
        case = make_strong_classifier(rng, n_rows // n_copies, kind, 0.9)
    return LeakCase(case.column.repeat(n_copies), case.y.repeat(n_copies))


def make_unique_id(rng, n_rows, as_text):
    """Make a column of row indices, with the rows sorted by class."""
    ids = np.arange(n_rows)
    return LeakCase(ids.astype(str) if as_text else ids, np.sort(rng.integers(2, size=n_rows)))


def make_held_out_encoding(rng, n_rows, kind, key_size, n_folds=5, ordered=False):
    """Encode an informative key from the other folds or, if `ordered`, from the earlier ones."""
    keys = sample_keys(rng, n_rows, key_size)
    y = _sample_response(rng, rng.normal(size=n_rows)[keys], kind)
    folds, column = rng.integers(n_folds, size=n_rows), np.empty(n_rows)
    for fold in range(n_folds):
        is_known = folds < fold if ordered else folds != fold
        column[folds == fold] = encode_target(keys, y, 1.0, 1.0 * is_known)[folds == fold]
    return LeakCase(column, y)


def make_calibrated_score(rng, n_rows, kind, decimals):
    """Make the rounded column the true mean of the target."""
    if kind == "regression":
        column = rng.normal(size=n_rows).round(decimals)
        return LeakCase(column, column + np.exp(column / 2) * rng.standard_t(3, n_rows))
    column = rng.beta(1, 2, n_rows).round(decimals)
    return LeakCase(column, (rng.random(n_rows) < column).astype(int))


def make_discrete_column(rng, n_rows, kind):
    """Make a standardized count with a random number of values and a linear effect."""
    column = rng.poisson(rng.choice([0.3, 1, 3, 10, 100]), n_rows)
    column = _standardize_column(column)
    return LeakCase(column, _sample_response(rng, 0.5 * column, kind))


def make_periodic_column(rng, n_rows, kind):
    """Make the target a deterministic function of the sum of two periodic columns."""
    first_period = rng.choice([3, 5, 20, 50, 100, n_rows // 2])
    first, second = np.arange(n_rows) % first_period, np.arange(n_rows) % rng.choice([7, 13, 21])
    total = first / first_period + second / second.max()
    return LeakCase(
        first / first_period, total if kind == "regression" else (total > 1).astype(int)
    )


def make_factorial_design(rng, n_rows, n_levels=40):
    """Cross two factors with irregular levels, whose sum is the target."""
    first, second = np.meshgrid(rng.normal(size=n_levels), rng.normal(size=n_rows // n_levels))
    return LeakCase(first.ravel(), (first + second).ravel())


def make_category_encoding(rng, n_rows, kind):
    """Encode an informative key with 3 to 12 large categories, in-sample."""
    keys = rng.integers(rng.integers(3, 13), size=n_rows)
    y = _sample_response(rng, rng.normal(0, 0.5, 12)[keys], kind)
    return LeakCase(encode_target(keys, y), y)


_CLASS_KINDS = ("binary", "imbalanced", "multiclass")
_BASIC_KINDS = ("binary", "regression")


def _bind_kinds(name, generate, kinds, **parameters):
    return {f"{name}, {kind}": partial(generate, kind=kind, **parameters) for kind in kinds}


NEAR_COPIES = {
    **_bind_kinds("1% of labels flipped", make_flipped_label, _CLASS_KINDS, fraction=0.01),
    **_bind_kinds("3% of labels flipped", make_flipped_label, _CLASS_KINDS, fraction=0.03),
    **_bind_kinds("5% of labels flipped", make_flipped_label, _CLASS_KINDS, fraction=0.05),
    **_bind_kinds("label as text", make_flipped_label, _CLASS_KINDS, fraction=0.01, as_text=True),
    **_bind_kinds(
        "target plus noise of 0.1",
        make_transformed_target,
        (*_CLASS_KINDS, "regression"),
        noise=0.1,
    ),
    **_bind_kinds("exp(target)", make_transformed_target, ["regression"], transform=np.exp),
    **_bind_kinds("round(target)", make_transformed_target, ["regression"], transform=np.round),
    "thresholded quantity, binary": partial(make_thresholded_quantity, quantiles=[0.6]),
    "thresholded quantity, imbalanced": partial(make_thresholded_quantity, quantiles=[0.98]),
    "thresholded quantity, multiclass": partial(
        make_thresholded_quantity, quantiles=[0.1, 0.5, 0.8, 0.97]
    ),
    **_bind_kinds("number missing in one class", make_missing_class, _CLASS_KINDS),
    **_bind_kinds("text missing in one class", make_missing_class, _CLASS_KINDS, as_text=True),
}

ENCODINGS = {
    "plain": make_encoding,
    "equal key sizes": partial(make_encoding, equal_sizes=True),
    "float32": partial(make_encoding, transform=np.float32),
    "3 decimals": partial(make_encoding, transform=partial(np.round, decimals=3)),
    "standardized": partial(make_encoding, transform=_standardize_column),
    "smoothed, m = 1": partial(make_encoding, smoothing=1),
    "smoothed, m = 10": partial(make_encoding, smoothing=10),
    "smoothed, equal key sizes": partial(make_encoding, smoothing=10, equal_sizes=True),
    "smoothed, 3 decimals": partial(
        make_encoding, smoothing=10, transform=partial(np.round, decimals=3)
    ),
    "smoothed, standardized": partial(make_encoding, smoothing=10, transform=_standardize_column),
    "weighted": make_weighted_encoding,
    "with 20% test rows": make_encoding_with_test_rows,
}
"""These generators also take `kind` and `key_size`."""

make_weight_of_evidence = partial(make_encoding, smoothing=1, transform=logit)

HONEST_COLUMNS = {
    **_bind_kinds("AUC 0.95", make_strong_classifier, ["binary", "imbalanced"]),
    "correlation 0.9, regression": make_correlated_column,
    **_bind_kinds("repeated rows", make_repeated_rows, _BASIC_KINDS),
    "unique number, binary": partial(make_unique_id, as_text=False),
    "unique text, binary": partial(make_unique_id, as_text=True),
    **_bind_kinds("out-of-fold encoding, 3 rows", make_held_out_encoding, _BASIC_KINDS, key_size=3),
    **_bind_kinds(
        "out-of-fold encoding, 20 rows", make_held_out_encoding, _BASIC_KINDS, key_size=20
    ),
    **_bind_kinds(
        "ordered encoding",
        make_held_out_encoding,
        _BASIC_KINDS,
        key_size=10,
        n_folds=50,
        ordered=True,
    ),
    **_bind_kinds("calibrated score, 1 decimal", make_calibrated_score, _BASIC_KINDS, decimals=1),
    **_bind_kinds("calibrated score, 2 decimals", make_calibrated_score, _BASIC_KINDS, decimals=2),
    **_bind_kinds("calibrated score, 3 decimals", make_calibrated_score, _BASIC_KINDS, decimals=3),
    **_bind_kinds("count", make_discrete_column, _BASIC_KINDS),
    **_bind_kinds("periodic", make_periodic_column, _BASIC_KINDS),
    "factorial design, regression": make_factorial_design,
    **_bind_kinds("encoding of 3 to 12 categories", make_category_encoding, _BASIC_KINDS),
}
