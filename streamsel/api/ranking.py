"""Ranking combinations of columns with MetaFS."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from streamsel.api.inputs import InputConverter
from streamsel.errors import DataError, require_extra
from streamsel.options import (
    DEFAULT_OPTIONS,
    DEFAULT_SEED,
    DEFAULT_SUBSET_SIZE,
    DEFAULT_TOP,
    TaskOption,
)
from streamsel.ranking import Ranking
from streamsel.typing import ProgressCallback
lazy from streamsel.metafs.pool_ranker import PoolRanker

MAX_TOP = 10_000


def rank(
    X: Any,
    y: Any,
    subset_size: int | Iterable[int] = DEFAULT_SUBSET_SIZE,
    *,
    feature_groups: Iterable[object] | None = None,
    row_groups: Any = None,
    sample_weight: Any = None,
    test_rows: Any = None,
    time_budget: float | None = None,
    seed: int = DEFAULT_SEED,
    top: int = DEFAULT_TOP,
    task: TaskOption = DEFAULT_OPTIONS.task,
    device: str | None = None,
    progress: ProgressCallback | None = None,
) -> Ranking:
    """Search for the combinations of columns of `X` that predict `y` best.

    Parameters
    ----------
    X : array, sparse matrix or dataframe of shape (n_rows, n_columns), or mapping
        The pool of columns. A mapping goes from names to columns.
    y : array-like of shape (n_rows,)
        Class labels or a numeric target. Rows where it is missing are ignored.
    subset_size : int or iterable of int, default=20
        Columns per combination, capped at the pool's size. Each of several sizes is searched.
    feature_groups : iterable of length n_columns, default=None
        The group label of each column. Whole groups are then combined, and `subset_size` counts
        groups.
    row_groups : array-like of shape (n_rows,), default=None
        A label that is equal for dependent rows, such as a customer ID. A group stays in one fold,
        and standard errors are cluster-robust.
    sample_weight : array-like of shape (n_rows,), default=None
        The importance of each row in losses and scores. Only ratios matter, and a row with weight
        0 is ignored.
    test_rows : array-like of int, or of bool with shape (n_rows,), default=None
        Indices or a mask of rows to exclude from the search. Each combination gets a `test_score`
        on them.
    time_budget : float, default=None
        Seconds after which training stops. Scoring the combinations takes additional time. With
        None, the search runs until it converges or reaches its step limit.
    seed : int, default=0
        On the CPU, a seed reproduces the result exactly unless `time_budget` stops the search.
    top : int, default=10
        The maximum number of combinations of each size, at most 10,000.
    task : {"auto", "classification", "regression"}, default="auto"
        With "auto", the task is inferred from the target's values.
    device : str, default=None
        A torch device. None is CUDA if available, else the CPU.
    progress : callable, default=None
        Called with the name of the stage and the completed fraction of the whole search.

    Returns
    -------
    Ranking
        The combinations in order of increasing validation loss.

    Raises
    ------
    DataError
        If the input or an option is invalid.
    ImportError
        If the `torch` extra is not installed.

    Examples
    --------
    >>> X = np.random.default_rng(0).integers(0, 2, (400, 5))
    >>> rank(X, X[:, 1] ^ X[:, 3], subset_size=2)[0].features
    ['x1', 'x3']
    """
    ranker = OnlineRanker(
        y,
        row_groups=row_groups,
        sample_weight=sample_weight,
        test_rows=test_rows,
        seed=seed,
        task=task,
        device=device,
    )
    return ranker.rank(
        X,
        subset_size,
        feature_groups=feature_groups,
        time_budget=time_budget,
        top=top,
        progress=progress,
    )


class OnlineRanker:
    """Ranks a pool repeatedly as its columns change.

    A column or group with the name of one in the previous pool keeps its trained parameters. If
    at least half of them do, the search is warm-started and is several times faster.

    Parameters
    ----------
    y : array-like of shape (n_rows,)
        Class labels or a numeric target. Rows where it is missing are ignored.
    row_groups, sample_weight : array-like of shape (n_rows,), default=None
        See `rank`.
    test_rows : array-like of int, or of bool with shape (n_rows,), default=None
        Indices or a mask of rows to exclude from every search. Each combination gets a
        `test_score` on them.
    seed : int, default=0
        Seed of the folds, the initial parameters and the sampling.
    task : {"auto", "classification", "regression"}, default="auto"
        With "auto", the task is inferred from the target's values.
    device : str, default=None
        A torch device. None is CUDA if available, else the CPU.

    Raises
    ------
    DataError
        If the target or an option is invalid.
    ImportError
        If the `torch` extra is not installed.
    """

    def __init__(
        self,
        y: Any,
        *,
        row_groups: Any = None,
        sample_weight: Any = None,
        test_rows: Any = None,
        seed: int = DEFAULT_SEED,
        task: TaskOption = DEFAULT_OPTIONS.task,
        device: str | None = None,
    ) -> None:
        require_extra("torch", extra="torch", required_by="Ranking")
        target, self._converter = InputConverter.convert_target(
            y, task, row_groups, sample_weight, test_rows
        )
        seed = _parse_integer("seed", seed, min_value=0)
        self._ranker = PoolRanker(target, seed, device)

    def rank(
        self,
        X: Any,
        subset_size: int | Iterable[int] = DEFAULT_SUBSET_SIZE,
        *,
        feature_groups: Iterable[object] | None = None,
        time_budget: float | None = None,
        top: int = DEFAULT_TOP,
        progress: ProgressCallback | None = None,
    ) -> Ranking:
        """Search the current pool for the combinations that predict the target best.

        Parameters
        ----------
        X : array, sparse matrix or dataframe of shape (n_rows, n_columns), or mapping
            The whole current pool. A mapping goes from names to columns.
        subset_size : int or iterable of int, default=20
            Columns per combination, capped at the pool's size. Each of several sizes is searched.
        feature_groups : iterable of length n_columns, default=None
            The group label of each column. Whole groups are then combined, and `subset_size`
            counts groups.
        time_budget : float, default=None
            Seconds after which training stops. With None, the search runs until it converges or
            reaches its step limit.
        top : int, default=10
            The maximum number of combinations of each size, at most 10,000.
        progress : callable, default=None
            Called with the name of the stage and the completed fraction of the whole search.

        Returns
        -------
        Ranking
            The combinations in order of increasing validation loss.

        Raises
        ------
        DataError
            If `X` or an option is invalid.
        """
        subset_sizes = _parse_subset_sizes(subset_size)
        if _parse_integer("top", top, min_value=1) > MAX_TOP:
            raise DataError(f"top must be at most {MAX_TOP:,}, not {top:,}.")
        seconds = math.inf if time_budget is None else time_budget
        if not isinstance(seconds, Real) or not seconds > 0:
            raise DataError(f"time_budget must be a positive number of seconds, not {seconds!r}.")
        table, group_labels = self._converter.convert_table(X, feature_groups)
        if not table.names:
            raise DataError("There are no columns to rank.")
        return self._ranker.rank_pool(
            table, group_labels, subset_sizes, top, seconds, progress or (lambda *_: None)
        )


def _parse_subset_sizes(subset_size: int | Iterable[int]) -> list[int]:
    sizes: list[object] = list(subset_size) if isinstance(subset_size, Iterable) else []
    # An empty iterable is validated as a single value, which rejects it.
    return [_parse_integer("subset_size", size, min_value=1) for size in sizes or [subset_size]]


def _parse_integer(name: str, value: object, *, min_value: int) -> int:
    if not isinstance(value, int | np.integer) or not min_value <= value < 1 << 63:
        raise DataError(f"{name} must be a 64-bit integer of at least {min_value}, not {value!r}.")
    return int(value)
