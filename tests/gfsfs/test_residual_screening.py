"""The residual test, against a computation from each row's contrast."""

import numpy as np
import pytest
from scipy import stats

from streamsel import constants
from streamsel.data.table import Table, convert_column
from streamsel.data.target import Target
from streamsel.gfsfs.screening.discretizer import Discretizer
from streamsel.gfsfs.screening.marginal import screen_columns
from streamsel.gfsfs.screening.residuals import N_CONTRASTS, build_residual_planes

N_ROWS = 2400


def compute_z_scores(X, y, residuals, predictions):
    discretizer = Discretizer(Target.from_block(convert_column(y, "y"), "classification"), 4)
    vectors = (vector[None].astype(np.float32) for vector in (residuals, predictions))
    planes = build_residual_planes(*vectors, None, len(y))
    return screen_columns(Table(X).read_all_columns(), discretizer, None, planes).z_scores


def compute_naive_z_score(levels, residuals, predictions):
    signs = np.sign(residuals) * (abs(residuals) > constants.RESIDUAL_THRESHOLD * residuals.std())
    statistics = []
    for contrast in (signs, signs * np.sign(predictions - predictions.mean()), abs(signs)):
        parts = [contrast[levels == level] - contrast.mean() for level in np.unique(levels)]
        statistics.append(sum(p.sum() ** 2 / max(p @ p, len(p) * contrast.var()) for p in parts))
    degrees = len(parts) - 1
    variance = 2 / (9 * degrees)
    return ((max(statistics) / degrees) ** (1 / 3) - 1 + variance) / variance**0.5


@pytest.mark.parametrize("n_classes", [2, 100, 150])
@pytest.mark.parametrize("effect", ["none", "mean", "slope", "spread"])
def test_z_scores_match_naive_reference_for_every_column_type(rng, effect, n_classes):
    ranks = rng.permutation(N_ROWS)
    quartiles, is_high = ranks * 4 // N_ROWS, ranks >= N_ROWS // 2
    noise, predictions = rng.normal(size=(2, N_ROWS))
    effects = {"none": 0, "mean": 0.5, "slope": predictions, "spread": noise}
    residuals = noise + effects[effect] * (is_high - 0.5)
    columns_and_levels = {
        "bits": (is_high, is_high),
        "small integers": (quartiles.astype(np.uint8), quartiles),
        "floats": (np.sqrt(ranks), quartiles),
        "missing values": (np.where(quartiles == 3, np.nan, quartiles / 10), quartiles),
        "labels": (quartiles.astype(str), quartiles),
    }
    X = {name: column for name, (column, _) in columns_and_levels.items()}

    z_scores = compute_z_scores(X, np.arange(N_ROWS) % n_classes, residuals, predictions)

    expected = [
        compute_naive_z_score(levels, residuals, predictions)
        for _, levels in columns_and_levels.values()
    ]
    assert z_scores == pytest.approx(expected)
    assert ((z_scores > 3.5) == (effect != "none")).all()


@pytest.mark.parametrize("density", [0.5, 0.005])
def test_null_z_scores_respect_the_union_bound(rng, density):
    X = rng.random((N_ROWS, 4000)) < density
    residuals, predictions = rng.exponential(size=N_ROWS) - 1, rng.normal(size=N_ROWS)
    z_scores = compute_z_scores(X, np.arange(N_ROWS) % 2, residuals, predictions)
    assert np.mean(N_CONTRASTS * stats.norm.sf(z_scores) < 0.02) < 0.025


def test_constant_column_has_lowest_z_score(rng):
    X = {"constant": np.ones(N_ROWS), "missing": np.full(N_ROWS, np.nan)}
    z_scores = compute_z_scores(X, np.arange(N_ROWS) % 2, *rng.normal(size=(2, N_ROWS)))
    assert z_scores.tolist() == [-np.inf, -np.inf]
