"""`select` and `rank` as scikit-learn transformers."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from streamsel.api.ranking import rank
from streamsel.api.selection import select
from streamsel.data.table import is_dataframe
from streamsel.migration import PICKLE_VERSION, validate_pickle_version
from streamsel.options import (
    DEFAULT_OPTIONS,
    DEFAULT_SEED,
    DEFAULT_SUBSET_SIZE,
    ModelOption,
    TaskOption,
)
from streamsel.typing import Array

_VERSION_KEY = "_streamsel_version"


class _BaseSelector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    def fit(self, X: Any, y: Any, sample_weight: Any = None, row_groups: Any = None) -> Self:
        """Select columns of `X`.

        Parameters
        ----------
        X : array, sparse matrix or dataframe of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
        sample_weight : array-like of shape (n_rows,), default=None
            The importance of each row. Only ratios matter, so a weight of 2 does not count as two
            independent rows. A row with weight 0 is ignored.
        row_groups : array-like of shape (n_rows,), default=None
            A label that is equal for dependent rows, such as a customer ID. With metadata routing,
            `set_fit_request(row_groups="groups")` shares the `groups` of a splitter.

        Returns
        -------
        self
        """
        if is_dataframe(X):  # A dataframe keeps its text, categories and missing values.
            validate_data(self, X, y, skip_check_array=True)
        else:
            is_text = getattr(getattr(X, "dtype", None), "kind", None) in ("O", "U")
            X, y = validate_data(
                self,
                X,
                y,
                accept_sparse="csc",
                dtype=None if is_text else "numeric",
                ensure_all_finite=False,
                ensure_min_samples=2,
            )
        indices, self.scores_ = self._select_columns(
            X,
            y,
            sample_weight=_convert_array_like(sample_weight),
            row_groups=_convert_array_like(row_groups),
        )
        self.support_ = np.isin(np.arange(self.n_features_in_), indices)
        return self

    def _select_columns(self, X: Any, y: Any, **row_metadata: Any) -> tuple[list[int], Array]:
        """Return the indices of the selected columns, and a score for every column."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), _VERSION_KEY: PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes = dict(state)
        # An unversioned state has the same attributes as version 1.
        validate_pickle_version(attributes.pop(_VERSION_KEY, 1))
        super().__setstate__(attributes)

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _convert_array_like(values: Any) -> Any:
    """Convert an object that has only `__array__`, which scikit-learn accepts as an array."""
    is_opaque = hasattr(values, "__array__") and not hasattr(values, "__len__")
    return np.asarray(values) if is_opaque else values


class GFSFSSelector(_BaseSelector):
    """A transformer that keeps the columns that `select` selects.

    Parameters
    ----------
    max_features, alpha, coverage, task, bins, whole_groups, model
        See `Options`.
    feature_groups, pinned
        See `select`.

    Attributes
    ----------
    selection_ : Selection
    scores_ : array of shape (n_columns,)
        The mutual information in bits of each selected column, and 0 for the others.
    """

    def __init__(
        self,
        max_features: int = DEFAULT_OPTIONS.max_features,
        *,
        feature_groups: Iterable[object] | None = None,
        pinned: Iterable[str | int] = (),
        alpha: float = DEFAULT_OPTIONS.alpha,
        coverage: float | None = DEFAULT_OPTIONS.coverage,
        task: TaskOption = DEFAULT_OPTIONS.task,
        bins: int | None = DEFAULT_OPTIONS.bins,
        whole_groups: bool = DEFAULT_OPTIONS.whole_groups,
        model: ModelOption = DEFAULT_OPTIONS.model,
    ) -> None:
        self.max_features = max_features
        self.feature_groups = feature_groups
        self.pinned = pinned
        self.alpha = alpha
        self.coverage = coverage
        self.task = task
        self.bins = bins
        self.whole_groups = whole_groups
        self.model = model

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"model": DEFAULT_OPTIONS.model} | state)  # Release 0.2.0 had none.

    def _select_columns(self, X: Any, y: Any, **row_metadata: Any) -> tuple[list[int], Array]:
        self.selection_ = select(X, y, **row_metadata, **self.get_params())
        scores = np.zeros(self.n_features_in_)
        scores[self.selection_.indices] = self.selection_.bits
        return self.selection_.indices, scores


class MetaFSSelector(_BaseSelector):
    """A transformer that keeps the best combination that `rank` finds.

    Parameters
    ----------
    subset_size, feature_groups, time_budget, seed, task, device
        See `rank`.

    Attributes
    ----------
    ranking_ : Ranking
    scores_ : array of shape (n_columns,)
        The inclusion probability of each column.
    """

    def __init__(
        self,
        subset_size: int | Iterable[int] = DEFAULT_SUBSET_SIZE,
        *,
        feature_groups: Iterable[object] | None = None,
        time_budget: float | None = None,
        seed: int = DEFAULT_SEED,
        task: TaskOption = DEFAULT_OPTIONS.task,
        device: str | None = None,
    ) -> None:
        self.subset_size = subset_size
        self.feature_groups = feature_groups
        self.time_budget = time_budget
        self.seed = seed
        self.task = task
        self.device = device

    def _select_columns(self, X: Any, y: Any, **row_metadata: Any) -> tuple[list[int], Array]:
        self.ranking_ = rank(X, y, **row_metadata, **self.get_params())
        return self.ranking_[0].indices, np.array(list(self.ranking_.inclusion.values()))
