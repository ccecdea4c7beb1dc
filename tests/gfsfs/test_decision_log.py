import pytest

import streamsel
from harness.datasets import flip_bits, make_bernoulli


def test_returned_selection_does_not_change_with_later_columns(rng):
    cause, noise = make_bernoulli(rng, 2, 3000)
    selector = streamsel.OnlineSelector(flip_bits(rng, cause, 0.1), explain=True)
    selector.add_feature("noise", noise)
    selector.add_feature("copy", cause, group="open")
    selection = selector.selection

    selector.end_group("open")
    selector.add_feature("later", flip_bits(rng, cause, 0.2))

    assert [miss.feature for miss in selection.near_misses] == ["noise"]
    assert selection.explain("copy").outcome == "unjudged"
    with pytest.raises(streamsel.DataError, match="no column named 'later'"):
        selection.explain("later")


def test_candidate_after_the_coverage_stop_names_no_other_column(rng):
    cause, noise = make_bernoulli(rng, 2, 1000)
    X = {"noise": noise, "cause": cause, "later": flip_bits(rng, cause, 0.1)}
    explanation = streamsel.select(X, cause, coverage=0.5).explain("later")
    assert explanation.outcome == "unjudged"
    assert (explanation.other, explanation.residual_bits) == (None, None)
