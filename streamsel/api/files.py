"""Selection and ranking on the columns of a file."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import msgspec

from streamsel.api.selection import select
from streamsel.data.target import Target
from streamsel.errors import DataError
from streamsel.gfsfs.selection import Selection
from streamsel.gfsfs.summary import Summary
from streamsel.io.dataset import FileDataset
from streamsel.io.file_target import get_row_arguments
from streamsel.io.grouping import get_group_labels
from streamsel.io.row_columns import rename_parameters_in_errors
from streamsel.options import MAX_FEATURES, Options
from streamsel.ranking import Ranking
from streamsel.typing import ProgressCallback
lazy from streamsel.api.ranking import rank

_POOL_SIZE_FACTOR = 4


def compute_pool_size(subset_size: int, groups: Mapping[str, str], *, whole_groups: bool) -> int:
    """Return the default `max_features` for ranking subsets of `subset_size` columns or groups."""
    max_group_size = max(Counter(groups.values()).values(), default=1) if whole_groups else 1
    return min(MAX_FEATURES, _POOL_SIZE_FACTOR * subset_size * max_group_size)


def select_from_dataset(
    dataset: FileDataset,
    target: Target,
    groups: Mapping[str, str],
    options: Options,
    *,
    pinned: Iterable[str] | None = None,
    progress: ProgressCallback | None = None,
) -> Selection:
    """Run `select` on the features of a file.

    Parameters
    ----------
    dataset : FileDataset
    target : Target
        The result of `create_file_target`.
    groups : mapping from column names to group names
    options : Options
    pinned : iterable of str or None, default=None
        Names of columns that are always selected, in any letter case.
    progress : callable or None, default=None
    """
    return select(
        dataset.get_column_source(dataset.feature_names),
        dataset.y,
        get_group_labels(dataset.feature_names, groups),
        pinned=dataset.resolve_feature_names(pinned),
        progress=progress,
        **get_row_arguments(target),
        **msgspec.structs.asdict(options),
    )


def summarize_selection(dataset: FileDataset, selection: Selection) -> Summary:
    """Return the summary of a selection from `dataset`, whose advice names command-line options."""
    is_sorted_by_time = dataset.row_options.time is not None
    return replace(selection.to_summary(), interface="cli", is_sorted_by_time=is_sorted_by_time)


def rank_selection(
    dataset: FileDataset,
    target: Target,
    selection: Selection,
    subset_sizes: Sequence[int],
    *,
    groups: Mapping[str, str],
    time_budget: float | None,
    progress: ProgressCallback | None = None,
) -> Ranking:
    """Run `rank` on the selected columns. The result's indices refer to `dataset.feature_names`.

    Parameters
    ----------
    dataset : FileDataset
    target : Target
        The result of `create_file_target`.
    selection : Selection
        The result of `select_from_dataset`.
    subset_sizes : sequence of int
    groups : mapping from column names to group names
        The groups to rank as units. If it is empty, single columns are ranked.
    time_budget : float or None
        Time limit of the search in seconds.
    progress : callable or None, default=None
    """
    if not selection.features:
        message = f"Cannot rank: no column is informative about target {dataset.target_name!r}."
        if row_note := selection.to_summary().describe_rows():
            message += f" {row_note}"
        if selection.near_misses:
            message += f" Best near miss: {selection.near_misses[0]}"
        raise DataError(message)
    with rename_parameters_in_errors(dataset.row_options):
        ranking = rank(
            dataset.get_column_source(selection.features),
            dataset.y,
            subset_sizes,
            feature_groups=get_group_labels(selection.features, groups),
            time_budget=time_budget,
            seed=dataset.row_options.seed,
            task=selection.task,
            progress=progress,
            **get_row_arguments(target),
        )
    return ranking.remap_indices(selection.indices)
