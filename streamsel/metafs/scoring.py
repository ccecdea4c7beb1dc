"""The scores that a ranking reports for its subsets."""

from torch import Tensor

from streamsel.metafs.pool_encoder import EncodedRows
from streamsel.metafs.search import SubsetSearch
from streamsel.stats.prediction_scores import PredictionScore, score_predictions

_SUBSETS_PER_CHUNK = 256  # Bounds the memory of the predictions.


def score_subsets(
    search: SubsetSearch, subsets: Tensor, encoded_rows: EncodedRows
) -> list[PredictionScore]:
    """Return the score on `encoded_rows` of each of (n_subsets, subset_size) feature indices."""
    layout, groups = encoded_rows.layout, encoded_rows.groups
    scores: list[PredictionScore] = []
    for chunk in subsets.split(_SUBSETS_PER_CHUNK):
        predictions = search.predict_targets(chunk, encoded_rows.minibatches).cpu().numpy()
        n_minibatches = predictions.shape[2]
        weights = layout.sample_weights[:, :n_minibatches]
        is_scored = weights > 0
        rows = layout.rows[:, :n_minibatches][is_scored]
        row_groups = rows if groups is None else groups[rows]
        scores += score_predictions(
            predictions[:, is_scored], encoded_rows.targets[rows], row_groups, weights[is_scored]
        )
    return scores
