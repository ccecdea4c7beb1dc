"""Duplicates and noisy proxies of a selected column are rejected or removed."""

import numpy as np
import pytest

from harness.datasets import flip_bits, make_bernoulli, sample_logistic_target
from streamsel import OnlineSelector, select


@pytest.mark.parametrize("n_rows", [120, 2000])
@pytest.mark.parametrize("feature_groups", [["g"] * 5, None], ids=["one group", "no groups"])
@pytest.mark.parametrize("distribution", ["bernoulli", "poisson", "normal"])
def test_select_keeps_first_of_monotone_duplicates(rng, distribution, feature_groups, n_rows):
    x = {
        "bernoulli": make_bernoulli(rng, n_rows),
        "poisson": rng.poisson(4, n_rows),
        "normal": rng.normal(size=n_rows),
    }[distribution].astype(float)
    y = sample_logistic_target(rng, 2 * (x - x.mean()) / x.std())
    X = {"x": x, "copy": x, "complement": 1 - x, "rescaled": 1e6 * x + 3, "exp": np.exp(x)}
    assert select(X, y, feature_groups).features == ["x"]


@pytest.mark.parametrize("n_rows", [500, 50_000])
@pytest.mark.parametrize("is_binary", [True, False])
def test_cause_displaces_selected_proxy(rng, is_binary, n_rows):
    cause = make_bernoulli(rng, n_rows) if is_binary else rng.normal(size=n_rows)
    proxy = flip_bits(rng, cause, 0.1) if is_binary else cause + 0.6 * rng.normal(size=n_rows)
    selector = OnlineSelector(flip_bits(rng, cause > 0.3, 0.1))
    selector.add_feature("proxy", proxy)

    removal, group_removal, addition, _ = selector.add_feature("cause", cause)

    assert removal.feature == "proxy"
    assert (removal.reason, removal.displaced_by) == ("redundant", "cause")
    assert removal.residual_bits < 0.03 < addition.bits
    assert (group_removal.type, group_removal.displaced_by) == ("group_deselected", "cause")
    assert selector.add_feature("proxy copy", proxy) == []
    assert selector.selection.features == ["cause"]


@pytest.mark.parametrize("seed", range(5))
def test_select_recovers_causes_among_proxies_and_noise(seed):
    rng = np.random.default_rng(seed)
    causes = make_bernoulli(rng, 4, 4000)
    proxies = [flip_bits(rng, causes[index % 4], rng.uniform(0.05, 0.3)) for index in range(60)]
    column_order = rng.permutation(4 + 60 + 1000)
    X = np.concatenate([causes, proxies, make_bernoulli(rng, 1000, 4000)])[column_order].T
    y = sample_logistic_target(rng, 2.5 * (causes.sum(axis=0) - 2.0))
    assert sorted(column_order[select(X, y).indices]) == [0, 1, 2, 3]
