"""The group, the weight and the test flag of each row, which accompany a target."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import numpy as np

from streamsel.data.blocks import Block, create_numeric_block
from streamsel.data.table import convert_column
from streamsel.errors import DataError
from streamsel.typing import Array

RowField = Literal["row_groups", "sample_weight", "test_rows"]
ROW_FIELDS: tuple[RowField, ...] = get_args(RowField)


@dataclass(frozen=True, slots=True, eq=False)
class RowMetadata:
    """Validated arrays of shape (n_rows,). Each is None if it was not given.

    Attributes
    ----------
    row_groups : int32 array or None
        Group indices from 0, in order of first appearance.
    sample_weight : float64 array or None
        Finite and not negative.
    test_rows : bool array or None
        It is None if no row is a test row.
    """

    row_groups: Array | None = None
    sample_weight: Array | None = None
    test_rows: Array | None = None

    @classmethod
    def from_arguments(
        cls, n_rows: int, row_groups: Any = None, sample_weight: Any = None, test_rows: Any = None
    ) -> Self:
        """Convert the arguments of the public interfaces, or raise `DataError`."""
        blocks: dict[RowField, Block] = {}
        if row_groups is not None:
            blocks["row_groups"] = convert_column(row_groups, "row_groups")
        if sample_weight is not None:
            blocks["sample_weight"] = convert_column(sample_weight, "sample_weight")
        if test_rows is not None:
            blocks["test_rows"] = create_numeric_block(_parse_test_rows(test_rows, n_rows)[None])
        return cls.from_blocks(n_rows, blocks)

    @classmethod
    def from_blocks(cls, n_rows: int, blocks: Mapping[RowField, Block]) -> Self:
        """Validate and copy single-column blocks, or raise `DataError`."""
        arrays = {}
        for name, block in blocks.items():
            if block.n_rows != n_rows:
                raise DataError(
                    f"{name} has {block.n_rows:,} values but the target has {n_rows:,} rows. "
                    "Pass one value per row."
                )
            if block.kind == "labels" and name != "row_groups":
                raise DataError(f"{name} must hold numbers, but it holds text or categories.")
            values = block.unpack_values()[0]
            is_missing = values < 0 if block.kind == "labels" else values != values
            _reject_rows(name, is_missing, "is missing", "Pass a value for every row.")
            arrays[name] = values
        groups, weights, flags = (arrays.get(name) for name in ROW_FIELDS)
        if weights is not None:
            remedy = "Weights must be finite and at least 0."
            _reject_rows("sample_weight", weights < 0, "is negative", remedy)
            _reject_rows("sample_weight", np.isinf(weights), "is infinite", remedy)
        if flags is not None:
            _reject_rows("test_rows", (flags != 0) & (flags != 1), "is not 0 or 1", "Pass a mask.")
        return cls(
            None if groups is None else number_by_first_row(groups),
            None if weights is None else weights.astype(np.float64),
            flags.astype(bool) if flags is not None and flags.any() else None,
        )

    def to_blocks(self) -> dict[RowField, Block]:
        """Invert `from_blocks`, in the order of `ROW_FIELDS`."""
        arrays = {name: getattr(self, name) for name in ROW_FIELDS}
        return {
            name: create_numeric_block(values[None])
            for name, values in arrays.items()
            if values is not None
        }


NO_ROW_METADATA = RowMetadata()


def number_by_first_row(values: Array) -> Array:
    """Return int32 indices from 0 for the distinct values, in order of first appearance."""
    _, first_rows, codes = np.unique(values, return_index=True, return_inverse=True)
    return np.asarray(np.argsort(np.argsort(first_rows)).astype(np.int32)[codes])


def _reject_rows(name: str, is_invalid: Array, cause: str, remedy: str) -> None:
    if count := int(is_invalid.sum()):
        raise DataError(
            f"{name} {cause} in {count:,} of {len(is_invalid):,} rows, first at index "
            f"{int(is_invalid.argmax()):,}. {remedy}"
        )


def _parse_test_rows(test_rows: Any, n_rows: int) -> Array:
    """Return indices or a mask as a boolean mask of shape (n_rows,)."""
    is_test_row, indices = np.zeros(n_rows, bool), np.asarray(test_rows)
    # NumPy converts an empty list to floats, which are invalid indices.
    if indices.size:
        try:
            is_test_row[indices] = True
        except IndexError as error:
            raise DataError(
                f"test_rows must be integer indices below {n_rows:,} or a boolean mask of length "
                f"{n_rows:,}: {error}."
            ) from error
        if indices.dtype != bool and indices.size == n_rows > 2 and set(indices.flat) == {0, 1}:
            raise DataError(
                f"test_rows has {n_rows:,} integers that are 0 or 1, so it is ambiguous between "
                "indices and a mask. Pass a mask as booleans, for example with astype(bool)."
            )
    return is_test_row
