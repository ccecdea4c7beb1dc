"""Invalid arguments and snapshots raise an error that names the cause."""

import pytest

from harness.datasets import flip_bits, make_bernoulli
from streamsel import (
    DataError,
    FormatError,
    GFSFSSelector,
    OnlineSelector,
    mutual_info,
    rank,
    select,
)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"max_features": 0}, "max_features"),
        ({"max_feature": 3}, "unknown field `max_feature`"),
        ({"coverage": 99}, "coverage"),
        ({"feature_groups": ["a"]}, "1 labels but X has 2 columns"),
        ({"pinned": ["absent"]}, "Cannot pin 'absent'"),
        ({"pinned": [0, 1], "max_features": 1}, "2 pinned columns"),
        ({"feature_groups": "gg", "whole_groups": True, "max_features": 1}, "selected whole"),
    ],
)
def test_select_rejects_invalid_arguments(arguments, expected_message):
    with pytest.raises(DataError, match=expected_message):
        select([[0, 1], [1, 0]], [0, 1], **arguments)


def test_select_rejects_iterable_of_scalars():
    with pytest.raises(DataError, match="pairs, not a int"):
        select(iter([1]), [0, 1])


@pytest.mark.parametrize(
    "call_api",
    [
        pytest.param(select, id="select dataframe"),
        pytest.param(lambda X, y: select(dict(X), y), id="select mapping"),
        pytest.param(lambda X, y: select(iter([("g", X)]), y), id="select iterable"),
        pytest.param(rank, id="rank"),
        pytest.param(lambda X, y: mutual_info(X["flag"], y), id="mutual_info"),
        pytest.param(lambda X, y: GFSFSSelector().fit(X, y), id="fit"),
        pytest.param(lambda X, y: OnlineSelector(y).add_feature("a", X["flag"]), id="add_feature"),
        pytest.param(lambda X, y: OnlineSelector(y).add_table(X), id="add_table"),
        pytest.param(lambda X, y: OnlineSelector(y).pin(X), id="pin"),
    ],
)
def test_misaligned_pandas_index_is_rejected(pandas_dataset, call_api):
    X, y = pandas_dataset
    with pytest.raises(DataError, match="index differs"):
        call_api(X, y[::-1])


@pytest.mark.parametrize(
    ("call_selector", "expected_message"),
    [
        (
            lambda selector, x: selector.add_group("new", {"valid": x, "short": x[1:]}),
            "'short' has 499 rows",
        ),
        (
            lambda selector, x: selector.add_group("new", {"member": x}),
            "'member' is already selected",
        ),
        (lambda selector, x: selector.add_feature("buffered", x, "other"), "'buffered' is already"),
        (
            lambda selector, x: selector.add_group("closed", {"valid": x}),
            "'closed' was already closed",
        ),
        (lambda selector, _x: selector.add_group("new", {}), "has no columns"),
        (lambda selector, _x: selector.end_group("unknown"), "'unknown' is not open"),
        (lambda selector, x: selector.add_feature("n" * 401, x), "The limit is 400"),
        (lambda selector, x: selector.add_feature("\ud800", x), "not valid text"),
    ],
)
def test_rejected_call_leaves_online_selector_unchanged(rng, call_selector, expected_message):
    x = make_bernoulli(rng, 500)
    selector = OnlineSelector(flip_bits(rng, x, 0.2))
    selector.add_group("closed", {"member": x})
    selector.add_feature("buffered", make_bernoulli(rng, 500), "open")
    expected_snapshot = selector.snapshot()

    with pytest.raises(DataError, match=expected_message):
        call_selector(selector, x)

    assert selector.snapshot() == expected_snapshot


def test_restore_rejects_truncated_snapshot():
    snapshot = OnlineSelector([0, 1]).snapshot()
    with pytest.raises(FormatError, match="corrupt"):
        OnlineSelector.restore(snapshot[:-8])


def test_restore_rejects_newer_format_version():
    snapshot = bytearray(OnlineSelector([0, 1]).snapshot())
    snapshot[4] = 9  # The version byte follows the four magic bytes.
    with pytest.raises(FormatError, match="format version 9"):
        OnlineSelector.restore(bytes(snapshot))
