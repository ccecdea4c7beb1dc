"""The tuning constants of the selection and its stop.

docs/algorithms.md gives their formulas, and `python -m benchmarks.quality ablation` their effects.
"""

# Discretization.
BIN_COUNT_SCALE = 1.2
"""A numeric column is screened with this many bins per fourth root of the rows per class."""
MIN_DEFAULT_BINS = 3
MAX_DEFAULT_BINS = 8
"""The bounds on that count, and on the quantile classes of a regression target."""
MAX_DISCRETE_LEVELS = 12
"""A numeric column with at most this many values, none of them rare, has one level per value."""
MIN_ROWS_PER_LEVEL = 5
"""The fewest rows for which a value, a label or a cell of a joint table gets its own level."""
MAX_LEVELS = 32
"""The most levels of a column, and the most outputs of a model."""
MODEL_BINS = 16
"""Quantile bins per numeric column in the models."""
TAIL_FRACTION = 0.005
"""The quantile from which the clipping bounds of a linear term are derived."""

# Screening.
MAX_PAIR_TEST_GROUP_SIZE = 64
"""Pairs are tested in groups of up to this many columns. The cost is quadratic in it."""
EXCESS_RATIO = 1.5
"""A count of p-values above this multiple of its null mean indicates many weak signals."""
RESIDUAL_THRESHOLD = 0.6
"""Screening counts the residuals beyond this many standard deviations from zero."""
RESIDUAL_ADMISSION_RATE = 4.0
"""Column number m is a candidate if the p-value of its residual test is at most this over m."""

# Dependent rows.
MIN_DEPENDENCE_Z = 3.0
"""Tests are corrected for a dependence whose own z-score exceeds this."""
MIN_DETECTED_GROUPS = 30
"""Fewer distinct values are categories, not subjects."""

# The reservoir and the refits.
RESERVOIR_SIZE = 64
"""The unselected candidates that a refit retains, and the position of the first refit.

Each queue holds half as many.
"""
REFIT_GROWTH = 2
"""The ratio of consecutive refit positions."""
REFRESH_LOSS_FRACTION = 0.1
"""The model is fitted again once stepwise updates have removed this fraction of its loss."""
ELIMINATION_FRACTION = 0.2
"""The fraction of the candidates that one step of the last refit eliminates."""
ADDITIVE_WEIGHT = 0.3
"""The weight of the additive model's statistic in a retention score, beside the tree gain."""
OFFSET_WEIGHT = 0.6
"""During elimination, boosting starts from up to this fraction of the additive prediction."""
MIN_TREE_STATISTIC = 15.0
"""Trees improve the additive model if their out-of-bag gain exceeds this G statistic."""
MIN_PROBE_ROWS_PER_TERM = 16
"""With fewer effective rows per term of the additive model, trees are used without a probe."""
SMALL_SAMPLE_ROWS = 300
"""With this many rows, pairwise CMI has the same weight in a retention score as the models."""
NEGLIGIBLE_NATS = 0.0075
"""A relevant column is redundant only if the data show that it adds less than this per row."""
PAIRWISE_POWER_RATIO = 8.0
"""Given a single member, a column is redundant if it adds less than this multiple of that."""

# The models.
MAX_MODEL_ROWS = 1 << 18
"""The additive model uses a random sample of at most this many rows."""
RIDGE_PENALTY = 3.0
"""The prior precision of a standardized coefficient of the additive model."""
BOOSTING_ROUNDS = 40
LEARNING_RATE = 0.25
TREE_DEPTH = 5
SURROGATE_DISCOUNT = 0.8
"""This fraction of the best other column's gain is subtracted from the gain of a split."""
BOOSTING_ROWS = 16_384
"""The rows of boosting and coverage, divided by the target's entropy if that is below 1 bit.

Each tree is grown on at most an eighth of this many.
"""
