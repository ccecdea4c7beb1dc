"""The boundary between screening and the sequential stages."""

import pickle
from collections import Counter

import numpy as np

import streamsel
from harness.datasets import flatten_groups, make_mixed_stream
from streamsel.data.table import Table, convert_column
from streamsel.data.target import Target
from streamsel.gfsfs import updater
from streamsel.gfsfs.screening.discretizer import Discretizer
from streamsel.gfsfs.screening.marginal import screen_columns


def create_discretizer(y):
    return Discretizer(Target.from_block(convert_column(y, "y")), None)


def test_each_column_is_tested_marginally_once_and_the_result_can_be_serialized(monkeypatch):
    y, groups = make_mixed_stream(0)
    columns, labels = flatten_groups(groups)
    expected = streamsel.select(columns, y, labels, pinned=[0], coverage=None)
    screened_names = Counter()

    def screen_remotely(batch_columns, _discretizer, *arguments):
        screened_names.update(batch_columns.names)
        result = screen_columns(batch_columns, create_discretizer(y), *arguments)
        return pickle.loads(pickle.dumps(result))

    monkeypatch.setattr(updater, "screen_columns", screen_remotely)
    assert streamsel.select(columns, y, labels, pinned=[0], coverage=None) == expected
    assert screened_names == Counter(list(columns))


def test_result_of_a_column_does_not_depend_on_its_batch():
    y, groups = make_mixed_stream(1)
    columns, discretizer = (
        Table(flatten_groups(groups)[0]).read_all_columns(),
        create_discretizer(y),
    )
    together = screen_columns(columns, discretizer)
    for index in range(len(columns)):
        alone = screen_columns(columns.take_columns([index]), discretizer)
        assert (alone.bits[0], alone.p_values[0]) == (
            together.bits[index],
            together.p_values[index],
        )


def test_result_size_does_not_grow_with_rows(rng):
    X = np.asfortranarray(rng.normal(size=(2000, 1000)))
    screening = screen_columns(Table(X).read_all_columns(), create_discretizer(X[:, 700] > 0))
    assert screening.bits.argmax() == 700
    assert len(pickle.dumps(screening)) < 40 * X.shape[1]
