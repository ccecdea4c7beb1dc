"""Synthetic cases with a known answer, one for each way in which a column can matter."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import streamsel
from harness.dependent_rows import generate_panel, plant_column
from streamsel.typing import Array


class PlantedCase(NamedTuple):
    """Columns by name, of which those that start with "cause" are the right selection."""

    X: dict[str, Array]
    y: Array
    options: dict[str, Any]


def count_errors(seed: int) -> tuple[int, int]:
    """Return the missed causes and the other selected columns, summed over all cases."""
    n_missed = n_extra = 0
    for generate_case in _GENERATORS:
        X, y, options = generate_case(np.random.default_rng(seed))
        causes = {name for name in X if name.startswith("cause")}
        selected = set(streamsel.select(X, y, **options).features)
        n_missed, n_extra = n_missed + len(causes - selected), n_extra + len(selected - causes)
    return n_missed, n_extra


def _name_columns(prefix: str, columns: Array) -> dict[str, Array]:
    return {f"{prefix}{index}": column for index, column in enumerate(columns)}


def _shuffle_columns(rng: np.random.Generator, X: dict[str, Array]) -> dict[str, Array]:
    return {str(name): X[name] for name in rng.permutation(list(X))}


def _generate_mixtures(rng: np.random.Generator) -> PlantedCase:
    causes = rng.normal(size=(3, 5000))
    mixtures = rng.uniform(0.3, 1, (200, 2)) @ causes[:2] + 0.7 * rng.normal(size=(200, 5000))
    X = _shuffle_columns(rng, _name_columns("cause", causes) | _name_columns("mixture", mixtures))
    y = np.array([1, 1, 0.25]) @ causes + 0.5 * rng.normal(size=5000)
    return PlantedCase(X, y, {"max_features": 10})


def _generate_proxies(rng: np.random.Generator) -> PlantedCase:
    causes = rng.normal(size=(3, 1000))
    proxies = 0.7 * np.tile(causes, (100, 1)) + rng.normal(size=(300, 1000))
    X = _shuffle_columns(rng, _name_columns("cause", causes) | _name_columns("proxy", proxies))
    return PlantedCase(X, 1.5 * causes.sum(axis=0) > rng.logistic(size=1000), {})


def _generate_pinned_sums(rng: np.random.Generator) -> PlantedCase:
    base, external = rng.lognormal(0, 0.5, (10, 3000)), rng.normal(size=3000)
    first, second = np.triu_indices(10, 1)
    pinned = _name_columns("cause", base)
    X = pinned | _name_columns("sum", base[first] + base[second]) | {"cause_external": external}
    y = base.sum(axis=0) + 0.3 * external + rng.normal(size=3000)
    return PlantedCase(X, y, {"pinned": list(pinned)})


def _generate_suppressor_and_modifier(rng: np.random.Generator) -> PlantedCase:
    signal, nuisance, main, modifier, error = rng.normal(size=(5, 4000))
    X = {"cause_measured": signal + nuisance, "cause_main": main}
    X |= _name_columns("noise", rng.normal(size=(600, 4000)))
    X |= {"cause_nuisance": nuisance, "cause_modifier": modifier}
    return PlantedCase(X, signal + main * (1 + modifier / 2) + error, {})


def _generate_grouped_xor(rng: np.random.Generator) -> PlantedCase:
    bits = rng.integers(2, size=(400, 2000))
    names = [f"cause{index}" if index in (205, 235) else f"noise{index}" for index in range(400)]
    y = bits[205] ^ bits[235] ^ (rng.random(2000) < 0.2)
    X = dict(zip(names, bits, strict=True))
    return PlantedCase(X, y, {"feature_groups": np.arange(400) // 40})


def _generate_discrete_effects(rng: np.random.Generator) -> PlantedCase:
    month, region = rng.integers(12, size=1000), rng.integers(30, size=1000)
    X = _name_columns("noise", rng.normal(size=(300, 1000)))
    X |= {"cause_month": month, "cause_region": region.astype(str)}
    y = month % 2 + 0.4 * rng.normal(size=30)[region] + rng.normal(size=1000)
    return PlantedCase(X, y, {})


def _generate_weak_effect(rng: np.random.Generator) -> PlantedCase:
    columns = rng.standard_normal((50, 200_000), np.float32)
    X = _name_columns("noise", columns[2:]) | _name_columns("cause", columns[:2])
    return PlantedCase(X, 3 * columns[0] + 0.02 * columns[1] + rng.normal(size=200_000), {})


def _generate_weak_signals(rng: np.random.Generator) -> PlantedCase:
    y, columns = rng.integers(2, size=150), rng.normal(size=(1000, 150))
    X = _name_columns("cause", columns[:30] + 0.7 * y) | _name_columns("noise", columns[30:])
    return PlantedCase(_shuffle_columns(rng, X), y, {})


def _generate_dependent_rows(rng: np.random.Generator) -> PlantedCase:
    X, y, _ = generate_panel(rng, 300, jitter=0, is_shuffled=True)
    columns = plant_column(X, y, 0).T
    return PlantedCase(_name_columns("noise", columns[1:]) | {"cause": columns[0]}, y, {})


_GENERATORS: list[Callable[[np.random.Generator], PlantedCase]] = [
    _generate_mixtures,
    _generate_proxies,
    _generate_pinned_sums,
    _generate_suppressor_and_modifier,
    _generate_grouped_xor,
    _generate_discrete_effects,
    _generate_weak_effect,
    _generate_weak_signals,
    _generate_dependent_rows,
]
