"""The results of MetaFS. They are outside `metafs`, so that reading a ranking needs no torch."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

import msgspec

from streamsel.pickling import reduce_struct
from streamsel.text_table import DataFrameBackend, TextTable, build_dataframe
from streamsel.typing import StopReason

_MAX_PRINTED_ROWS = 10


class Combination(msgspec.Struct, frozen=True, kw_only=True):
    """A subset of features, and its performance on the validation rows.

    Attributes
    ----------
    features : list of str
        In column order.
    indices : list of int
    loss : float
        Class-balanced cross-entropy in nats, or mean squared error over the target's variance.
    score, score_error : float
        The ranking's `metric` and its cluster-robust standard error. The search used these rows, so
        the score compares combinations but overestimates performance on new rows.
    test_score, test_error : float or None
        The same on the `test_rows`, if there were any. Either standard error is None if its rows
        have too few groups to estimate it.
    groups : list of str
        The groups of the features, if whole groups were ranked.
    """

    features: list[str]
    indices: list[int]
    loss: float
    score: float
    score_error: float | None = None
    test_score: float | None = None
    test_error: float | None = None
    groups: list[str] = []

    @property
    def size(self) -> int:
        """The number of groups if whole groups were ranked, otherwise of features."""
        return len(self.groups or self.features)


class Ranking(msgspec.Struct, frozen=True, kw_only=True):
    """A sequence of distinct combinations, by ascending loss. It prints as a table.

    Attributes
    ----------
    combinations : list of Combination
    metric : {"balanced_accuracy", "r2"} or None
    inclusion : dict of str to float
        The probability that the sampler draws each feature, at the best subset size.
    device : str
    ended : {"enumerated", "converged", "step_limit", "time_budget"} or None
        Why the search stopped. With several sizes, the least conclusive reason.
    warm : bool
        Whether the search started from an earlier one.
    """

    combinations: list[Combination]
    metric: Literal["balanced_accuracy", "r2"] | None
    inclusion: dict[str, float]
    device: str
    ended: StopReason | None = None
    warm: bool = False

    @property
    def best_by_size(self) -> dict[int, Combination]:
        """The best combination of each subset size, by ascending size."""
        best = {combination.size: combination for combination in reversed(self.combinations)}
        return {size: best[size] for size in sorted(best)}

    def __len__(self) -> int:
        return len(self.combinations)

    def __iter__(self) -> Iterator[Combination]:
        return iter(self.combinations)

    def __getitem__(self, index: int) -> Combination:
        return self.combinations[index]

    def __str__(self) -> str:
        return str(self.to_text_table())

    def _repr_html_(self) -> str:
        return self.to_text_table().__html__()

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_struct(self)

    def to_frame(self, backend: DataFrameBackend = "pandas") -> Any:
        """Return a dataframe with one row per combination.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, default="pandas"
            The library of the returned dataframe.
        """
        columns = {
            name: [getattr(combination, name) for combination in self]
            for name in ("size", *Combination.__struct_fields__)
        }
        return build_dataframe(columns, backend)

    def to_json(self) -> str:
        """Return every field as JSON."""
        return msgspec.json.encode(self).decode()

    def to_text_table(self, max_rows: int = _MAX_PRINTED_ROWS) -> TextTable:
        """Tabulate the best of each size or, with one size, the best `max_rows` combinations."""
        key_heading, combinations = "size", self.best_by_size
        if len(combinations) < 2:
            key_heading, combinations = "rank", dict(enumerate(self.combinations[:max_rows], 1))
        has_test_scores = any(combination.test_score is not None for combination in self)
        score_headings = ["ranking score", "test score"] if has_test_scores else ["ranking score"]
        rows = []
        for key, combination in combinations.items():
            scores = [_format_score(combination.score, combination.score_error)]
            if has_test_scores:
                scores.append(_format_score(combination.test_score, combination.test_error))
            features = ", ".join(combination.features)
            rows.append([str(key), f"{combination.loss:.4f}", *scores, features])
        note = (
            f"Scores are {'R2' if self.metric == 'r2' else 'balanced accuracy'} ± its standard "
            "error. The search used the rows of the ranking score, so that score only compares "
            "combinations."
        )
        if has_test_scores:
            note += " The test score estimates performance on new rows."
        headings = [key_heading, "loss", *score_headings, "features"]
        return TextTable(headings, rows, [note] if rows else [])

    def remap_indices(self, new_indices: Sequence[int]) -> Self:
        """Return the ranking with each column index `i` replaced by `new_indices[i]`."""
        combinations = [
            msgspec.structs.replace(
                combination, indices=[new_indices[index] for index in combination.indices]
            )
            for combination in self.combinations
        ]
        return msgspec.structs.replace(self, combinations=combinations)


class JobRanking(Ranking, frozen=True, kw_only=True):
    """A record on `streamsel.rankings`. Indices are positions in the job's stream.

    Attributes
    ----------
    job : str
    seq : int
        The ranked pool is the fold of the job's events up to and including this one.
    final : bool
        Whether the job had finished.
    error : str or None
        Why there are no combinations, for example because nothing was selected.
    """

    job: str
    seq: int
    final: bool
    error: str | None = None

    def to_text_table(self, max_rows: int = _MAX_PRINTED_ROWS) -> TextTable:
        """Tabulate the best combinations, or give the error."""
        return TextTable([], [], [self.error]) if self.error else super().to_text_table(max_rows)


def _format_score(score: float | None, standard_error: float | None) -> str:
    return f"{score:.3f}" + ("" if standard_error is None else f" ± {standard_error:.3f}")
