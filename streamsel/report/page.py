"""Rendering of the report template.

The page has no script and no external resource, and Jinja escapes every name.
"""

import jinja2

from streamsel.ranking import Ranking
from streamsel.report.event_text import describe_deselection
from streamsel.report.history import SelectionHistory, SelectionInterval
from streamsel.text_table import TextTable, escape_control_characters

_MAX_INTERVALS = 80
_MAX_GROUPS = 30
_MAX_OVERLAP_FEATURES = 24


def render_page(
    *,
    title: str,
    feature_table: TextTable,
    columns_seen: int,
    history: SelectionHistory,
    ranking: Ranking | None,
) -> str:
    """Return the report as HTML. The notes of `feature_table` go under the title."""
    intervals, group_bits = history.get_intervals(), history.compute_group_bits()
    overlap_names, overlap_fractions = history.compute_overlaps(_MAX_OVERLAP_FEATURES)
    coverage_curve = history.compute_coverage_curve()
    template = _create_environment(columns_seen).get_template("page.html")
    return template.render(
        title=title,
        notes=feature_table.notes,
        feature_table=TextTable(feature_table.headings, feature_table.rows),
        columns_seen=columns_seen,
        intervals=_limit_intervals(intervals),
        n_intervals=len(intervals),
        coverage_curve=coverage_curve,
        has_missing_columns=history.has_missing_columns,  # Set by the `compute_` calls above.
        group_bits=list(group_bits.items())[:_MAX_GROUPS],
        max_group_bits=max(group_bits.values(), default=0),
        n_groups=len(group_bits),
        overlap_names=overlap_names,
        overlap_fractions=overlap_fractions.tolist(),
        ranking_table=None if ranking is None else ranking.to_text_table(),
    )


def _create_environment(columns_seen: int) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "escape_controls": escape_control_characters,
        "describe_deselection": describe_deselection,
        "format_count": "{:,}".format,
        "to_stream_percent": lambda count: round(100 * (count or 0) / max(1, columns_seen), 2),
    }
    return environment


def _limit_intervals(intervals: list[SelectionInterval]) -> list[SelectionInterval]:
    """Keep at most `_MAX_INTERVALS` in their order, preferring open intervals and then high MI."""

    def get_sort_key(index: int) -> tuple[bool, float]:
        interval = intervals[index]
        return interval.deselected_event is not None, -interval.selected_event.bits

    indices = sorted(range(len(intervals)), key=get_sort_key)[:_MAX_INTERVALS]
    return [intervals[index] for index in sorted(indices)]
