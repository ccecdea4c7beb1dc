import pytest

from harness.datasets import make_bernoulli, sample_logistic_target


@pytest.fixture
def additive_dataset(rng):
    """Three binary causes by name, and a target that depends only on their sum."""
    a, b, c = make_bernoulli(rng, 3, 6000)
    return {"a": a, "b": b, "c": c}, sample_logistic_target(rng, 2.5 * (a + b + c - 1.5))
