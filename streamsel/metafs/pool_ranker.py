"""Ranking of successive pools for one target: a search per subset size, merged into a `Ranking`."""

import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, get_args

import numpy as np

from streamsel.data.table import Table
from streamsel.data.target import Target
from streamsel.metafs.pool_encoder import EncodedPool, PoolEncoder
from streamsel.metafs.scoring import score_subsets
from streamsel.metafs.search import RankedSubsets, SubsetSearch, WarmStartState
from streamsel.metafs.torch_settings import override_torch_settings, resolve_device
from streamsel.ranking import Combination, Ranking
from streamsel.stats.prediction_scores import PredictionScore
from streamsel.typing import Array, ProgressCallback, StopReason


class _FeatureKey(NamedTuple):
    """Identifies a feature across pools. Its parameters are reusable only at the same width."""

    name: str
    width: int


class _SearchResult(NamedTuple):
    """The result for one subset size."""

    ranked: RankedSubsets
    validation_scores: list[PredictionScore]
    test_scores: list[PredictionScore] | None
    stop_reason: StopReason
    is_warm_started: bool
    warm_start: WarmStartState


class PoolRanker:
    """Ranks a changing pool, and warm-starts each search from the previous call's.

    The folds depend on the row groups that the pool shows. If they change, the search starts cold,
    because each fold's previous hypernetwork was trained on some of its new validation rows.

    Parameters
    ----------
    target : Target
    seed : int
    device : str or None
        A torch device. None is CUDA if available, else the CPU.
    """

    def __init__(self, target: Target, seed: int, device: str | None) -> None:
        self._task = target.task
        self._seed = seed
        self._device = resolve_device(device)
        self._encoder = PoolEncoder(target, seed, self._device)
        self._warm_starts: dict[int, WarmStartState] = {}  # By subset size.
        self._warm_start_folds: Array = np.zeros(0, np.int8)

    def rank_pool(
        self,
        table: Table,
        group_labels: Sequence[str] | None,
        subset_sizes: Sequence[int],
        top: int,
        time_budget: float,
        progress: ProgressCallback,
    ) -> Ranking:
        """Return the `top` combinations of each size. With `group_labels`, sizes count groups.

        Each search gets an equal part of what remains of `time_budget`, in seconds.
        """
        deadline = time.monotonic() + time_budget
        column_features = group_labels or table.names  # The feature name of each column.
        feature_columns: dict[str, list[int]] = {}
        for column_index, feature_name in enumerate(column_features):
            feature_columns.setdefault(feature_name, []).append(column_index)
        pool = self._encoder.encode_pool(table, feature_columns.values())
        feature_keys = list(map(_FeatureKey, feature_columns, pool.feature_widths))

        sizes = sorted({min(size, len(feature_columns)) for size in subset_sizes})
        results: dict[int, _SearchResult] = {}
        for n_completed, size in enumerate(sizes):
            search_progress = partial(_report_total_progress, progress, n_completed, len(sizes))
            with override_torch_settings():
                search = self._create_search(pool, feature_keys, size)
                search_budget = (deadline - time.monotonic()) / (len(sizes) - n_completed)
                stop_reason = search.run_training(search_budget, search_progress)
                ranked, test_scores = search.rank_subsets(top), None
                validation_scores = score_subsets(search, ranked.subsets, pool.search_rows)
                if pool.test_rows is not None:
                    test_scores = score_subsets(search, ranked.subsets, pool.test_rows)
            warm_start = search.export_warm_start(feature_keys)
            results[size] = _SearchResult(
                ranked,
                validation_scores,
                test_scores,
                stop_reason,
                search.is_warm_started,
                warm_start,
            )
        self._warm_starts = {size: result.warm_start for size, result in results.items()}
        self._warm_start_folds = pool.folds

        combinations = [
            combination
            for result in results.values()
            for combination in _build_combinations(
                result, table.names, feature_columns, is_grouped=bool(group_labels)
            )
        ]
        combinations.sort(key=lambda combination: combination.loss)
        best_result = results[combinations[0].size]
        inclusion = dict(zip(feature_columns, best_result.ranked.inclusion.tolist(), strict=True))
        stop_reasons = [result.stop_reason for result in results.values()]
        progress("ranking", 1.0)
        return Ranking(
            combinations=combinations,
            metric="r2" if self._task == "regression" else "balanced_accuracy",
            inclusion={
                column_name: inclusion[feature_name]
                for column_name, feature_name in zip(table.names, column_features, strict=True)
            },
            device=str(self._device),
            ended=max(stop_reasons, key=get_args(StopReason).index),
            warm=any(result.is_warm_started for result in results.values()),
        )

    def _create_search(
        self, pool: EncodedPool, feature_keys: list[_FeatureKey], subset_size: int
    ) -> SubsetSearch:
        search = SubsetSearch(
            pool.search_rows.minibatches, pool.feature_widths, subset_size, self._seed
        )
        if np.array_equal(pool.folds, self._warm_start_folds):
            nearest_size = min(self._warm_starts, key=lambda size: abs(size - subset_size))
            search.load_warm_start(self._warm_starts[nearest_size], feature_keys)
        return search


def _build_combinations(
    result: _SearchResult,
    column_names: Sequence[str],
    feature_columns: dict[str, list[int]],
    *,
    is_grouped: bool,
) -> list[Combination]:
    feature_names = list(feature_columns)
    subsets, losses = result.ranked.subsets.tolist(), result.ranked.losses.tolist()
    combinations = []
    for rank, subset in enumerate(subsets):
        names = [feature_names[feature_index] for feature_index in subset]
        column_indices = sorted(index for name in names for index in feature_columns[name])
        test_score, test_error = result.test_scores[rank] if result.test_scores else (None, None)
        combinations.append(
            Combination(
                features=[column_names[index] for index in column_indices],
                indices=column_indices,
                loss=losses[rank],
                score=result.validation_scores[rank].score,
                score_error=result.validation_scores[rank].standard_error,
                test_score=test_score,
                test_error=test_error,
                groups=names if is_grouped else [],
            )
        )
    return combinations


def _report_total_progress(
    progress: ProgressCallback, n_completed: int, n_searches: int, stage: str, fraction: float
) -> None:
    progress(stage, (n_completed + fraction) / n_searches)
