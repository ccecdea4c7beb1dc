"""The row dependence that a result reports, from the corrections of the marginal tests."""

import math

from streamsel.gfsfs.screening.discretizer import Discretizer
from streamsel.gfsfs.screening.marginal import ScreeningResult
from streamsel.gfsfs.state import DependenceCounts
from streamsel.typing import DependenceKind

_LOG_RESOLUTION = 1024  # Logarithms are summed as integers, so that batch sizes change nothing.
_MIN_DESIGN_EFFECT = 1.5
_MIN_COLUMN_FRACTION = 0.25


def count_corrections(
    counts: DependenceCounts,
    screening: ScreeningResult,
    start: int = 0,
    sign: int = 1,
) -> None:
    """Add the columns from `start` on to `counts`. A `sign` of -1 takes them out again."""
    columns = screening.examined_columns
    counts.n_examined += sign * (len(columns) - (start and int(columns.searchsorted(start))))
    for column, kind, design_effect in screening.dependences:
        if column < start:
            continue
        if design_effect >= _MIN_DESIGN_EFFECT or kind in ("row_groups", "repeated_rows"):
            n_columns, log_sum = counts.by_kind.get(kind, (0, 0))
            log_sum += sign * round(_LOG_RESOLUTION * math.log(design_effect))
            counts.by_kind[kind] = n_columns + sign, log_sum


def summarize_dependence(
    counts: DependenceCounts, discretizer: Discretizer
) -> tuple[list[DependenceKind], int]:
    """Return the kinds of dependence, and the effective number of rows.

    A kind is reported if it affects a quarter of the examined columns. The rows are divided by the
    geometric mean of the design effects of the affected columns.
    """
    min_count = max(1, min(counts.n_examined, max(2, _MIN_COLUMN_FRACTION * counts.n_examined)))
    kinds = {kind for kind, (n_columns, _) in counts.by_kind.items() if n_columns >= min_count}
    if discretizer.tester.clusters:
        kinds.add(discretizer.tester.group_kind)
    entries = [counts.by_kind.get(kind, (0, 0)) for kind in kinds]
    n_columns, log_sum = sum(entry[0] for entry in entries), sum(entry[1] for entry in entries)
    row_count = discretizer.kish_row_count
    if n_columns:
        row_count /= math.exp(log_sum / n_columns / _LOG_RESOLUTION)
    elif discretizer.tester.clusters:
        row_count = discretizer.tester.clusters.effective_count
    return sorted(kinds), max(2, round(row_count))
