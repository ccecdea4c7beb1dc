"""Synthetic data whose informative columns are known."""

import numpy as np

_N_CAUSES = 8
_ROWS_PER_GROUP = 4


def make_bernoulli(rng, *shape, probability=0.5):
    """Return a uint8 array of independent Bernoulli(`probability`) samples."""
    return (rng.random(shape) < probability).astype(np.uint8)


def flip_bits(rng, column, probability):
    """Return a copy of a binary column with each value inverted with `probability`."""
    return column ^ make_bernoulli(rng, len(column), probability=probability)


def sample_logistic_target(rng, log_odds):
    """Return a binary uint8 target with P(y = 1) = sigmoid(`log_odds`)."""
    return (rng.logistic(size=len(log_odds)) < log_odds).astype(np.uint8)


def make_mixed_stream(seed, n_rows=1500, n_groups=60):
    """Return a binary target and `{group: {name: values}}` with mixed dtypes and group sizes.

    The target depends on 8 latent causes and on the XOR of the columns "a" and "b" in group "g5".
    About 30% of the other columns are noisy proxies of a cause. The middle group has 90 columns.
    """
    rng = np.random.default_rng(seed)
    causes = rng.normal(size=(_N_CAUSES, n_rows))
    a, b = make_bernoulli(rng, 2, n_rows)
    coefficients = np.linspace(1.5, 0.5, _N_CAUSES)
    y = sample_logistic_target(rng, coefficients @ causes + 3.0 * (a ^ b) - 1.5)

    group_sizes = rng.choice([1, 1, 2, 4, 7], n_groups)
    group_sizes[n_groups // 2] = 90
    groups = {}
    for group_index, group_size in enumerate(group_sizes):
        group = f"g{group_index}"
        groups[group] = {
            f"{group}_{index}": _make_mixed_column(rng, causes) for index in range(group_size)
        }
    groups["g5"] |= {"a": a, "b": b}
    return y, groups


def make_row_metadata(rng, n_rows):
    """Return `row_groups`, `sample_weight` and `test_rows`, as keyword arguments.

    Each group has 4 rows at random indices. About 5% of the weights are 0, and the test rows are
    every fifth group.
    """
    row_groups = rng.permutation(n_rows) // _ROWS_PER_GROUP
    sample_weight = rng.uniform(0.5, 2, n_rows) * make_bernoulli(rng, n_rows, probability=0.95)
    return {
        "row_groups": row_groups,
        "sample_weight": sample_weight,
        "test_rows": row_groups % 5 == 0,
    }


def flatten_groups(groups):
    """Return `{name: values}` for the columns of all groups, and one group label per column."""
    columns = {name: values for group in groups.values() for name, values in group.items()}
    return columns, [label for label, group in groups.items() for _ in group]


def _make_mixed_column(rng, causes):
    """Return noise or a noisy proxy of one cause, in one of six storage types."""
    n_causes, n_rows = causes.shape
    noise = rng.normal(size=n_rows)
    is_proxy = rng.random() < 0.3
    values = noise + is_proxy * 2 * causes[rng.integers(n_causes)]
    converters = [
        lambda: values,
        lambda: np.where(rng.random(n_rows) < 0.1, np.nan, values).astype(np.float32),
        lambda: values > 0,
        lambda: (values > 1).astype(np.int64),
        lambda: np.array(list("abc"))[np.digitize(values, [-1, 1])],
        lambda: np.round(values * 10).astype(np.int16),
    ]
    return converters[rng.integers(len(converters))]()
