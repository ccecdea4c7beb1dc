"""Assignment of a file's columns to groups, by regular expression or from a mapping file."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamsel.errors import DataError
from streamsel.io.dataset import FileDataset
lazy from streamsel.io.delimited import read_text_columns


class _Assignment(NamedTuple):
    column_name: str
    group: str


def resolve_groups(
    dataset: FileDataset, *, pattern: str | None = None, mapping_path: Path | None = None
) -> dict[str, str]:
    """Map column names to group names. A column without an entry is its own group.

    Parameters
    ----------
    dataset : FileDataset
    pattern : str or None, default=None
        A regular expression that is searched in each feature name. The group name is the first
        capture group, or the whole match if there is none.
    mapping_path : Path or None, default=None
        Delimited text in the dataset's encoding, with a column name and a group name per row. Or a
        `.json` object from column names to group names, or from group names to lists of columns.
    """
    if pattern is not None and mapping_path is not None:
        raise DataError("Pass --group-pattern or --groups, not both.")
    if pattern is not None:
        return _match_groups(dataset.feature_names, pattern)
    if mapping_path is not None:
        return _read_groups(dataset, mapping_path)
    return {}


def get_group_labels(names: Sequence[str], groups: Mapping[str, str]) -> list[str] | None:
    """Return the `feature_groups` argument for the named columns, or None if `groups` is empty."""
    return [groups.get(name, name) for name in names] if groups else None


def _match_groups(names: list[str], pattern: str) -> dict[str, str]:
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise DataError(
            f"--group-pattern {pattern!r} is not a valid regular expression: {error}."
        ) from error
    capture_index = min(1, regex.groups)
    groups = {
        name: match[capture_index]
        for name in names
        if (match := regex.search(name)) and match[capture_index]
    }
    if not groups:
        raise DataError(
            f"--group-pattern {pattern!r} matches no feature name. The first is {names[0]!r}."
        )
    return groups


def _read_groups(dataset: FileDataset, path: Path) -> dict[str, str]:
    is_json = path.suffix.lower() == ".json"
    if is_json:
        assignments = _read_json_assignments(path)
    else:
        assignments = _read_delimited_assignments(path, dataset.read_options.encoding)
    groups: dict[str, str] = {}
    for row_index, (column_name, group) in enumerate(assignments):
        try:
            name = dataset.resolve_name(column_name)
        except DataError as error:
            if row_index == 0 and not is_json:  # The first row may be a header.
                continue
            raise DataError(f"In {path}: {error}") from error
        if group and groups.setdefault(name, group) != group:
            raise DataError(
                f"{path} assigns column {name!r} to both groups {groups[name]!r} and {group!r}. "
                "Remove one assignment."
            )
    if not groups:
        raise DataError(f"{path} does not assign any column to a group.")
    return groups


def _read_json_assignments(path: Path) -> list[_Assignment]:
    try:
        mapping = msgspec.json.decode(path.read_text("utf-8-sig"), type=dict[str, str | list[str]])
    except ValueError as error:
        raise DataError(f"Cannot read {path}: {error}.") from error
    assignments = []
    for key, value in mapping.items():
        if isinstance(value, str):
            assignments.append(_Assignment(column_name=key, group=value))
        else:
            assignments += [_Assignment(column_name=name, group=key) for name in value]
    return assignments


def _read_delimited_assignments(path: Path, encoding: str) -> list[_Assignment]:
    all_columns = (column.to_pylist() for column in read_text_columns(path, encoding))
    columns = [cells for cells in all_columns if any(cells)]
    if len(columns) != 2:
        raise DataError(
            f"{path} must have 2 columns, the column name and its group, but has {len(columns)}."
        )
    names, groups = columns
    return [_Assignment(name, group) for name, group in zip(names, groups, strict=True) if name]
