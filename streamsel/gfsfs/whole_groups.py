"""Eviction with `whole_groups=True`, where every column of a selected group counts."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from streamsel.gfsfs.selection_model import SelectionModel
from streamsel.gfsfs.state import Feature


def evict_whole_groups(
    model: SelectionModel, features: Iterable[Feature], max_features: int
) -> SelectionModel:
    """Evict groups, lowest statistic per column first, until `max_features` columns remain.

    `features` has all columns of the groups in `model` that are not pinned.
    """
    group_sizes = Counter(feature.group for feature in features)
    while True:
        statistics = defaultdict[str, float](float)
        for member, statistic in zip(
            model.members, (model.statistics + model.tree_statistics).tolist(), strict=True
        ):
            if not member.candidate.pinned:
                statistics[member.candidate.group] += statistic
        if model.n_pinned + sum(group_sizes[group] for group in statistics) <= max_features:
            return model
        evicted = min(
            reversed(statistics), key=lambda group: statistics[group] / group_sizes[group]
        )
        for position, member in reversed(list(enumerate(model.members))):
            if member.candidate.group == evicted and not member.candidate.pinned:
                model = model.remove_member(position)
