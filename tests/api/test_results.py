"""Rendering, conversion and pickling of `Selection` and `Ranking`."""

import json
import pickle

import pytest

from harness.datasets import sample_logistic_target
from streamsel import rank, select


@pytest.fixture
def selection(pandas_dataset):
    return select(*pandas_dataset)


@pytest.fixture
def ranking(pandas_dataset):
    return rank(*pandas_dataset, subset_size=3)


@pytest.fixture(params=["selection", "ranking"])
def result(request):
    return request.getfixturevalue(request.param)


def test_text_and_html_escape_column_names(result):
    assert r"<b>[red]\x1b[2J" in str(result)
    assert r"&lt;b&gt;[red]\x1b[2J" in result._repr_html_()


def test_to_frame_has_same_shape_in_polars_and_pyarrow(result):
    assert result.to_frame("polars").shape == result.to_frame("pyarrow").shape


def test_selection_text_reports_missing_target_count(selection):
    assert "Rows left out for a missing target: 30." in str(selection)


def test_selection_table_shows_final_conditional_bits(selection):
    table = selection.to_text_table()
    position = table.headings.index("conditional bits")
    expected = [f"{bits:.4f}" for bits in selection.conditional_bits]
    actual = {row[0]: row[position] for row in table.rows}
    assert actual == dict(zip(selection.features, expected, strict=True))


def test_selection_converts_to_frame_and_json(selection):
    frame = selection.to_frame()
    assert (list(frame["feature"]), list(frame["bits"])) == (selection.features, selection.bits)
    assert json.loads(selection.to_json())["coverage"] == selection.coverage


def test_ranking_converts_to_frame_and_json(selection, ranking):
    assert list(ranking.to_frame()["features"][0]) == selection.features
    assert json.loads(ranking.to_json())["combinations"][0]["indices"] == [0, 2, 4]


def test_pickled_selection_excludes_row_data(rng):
    X = rng.normal(size=(200_000, 3))
    selection = select(X, sample_logistic_target(rng, X[:, 1]))
    pickled_selection = pickle.dumps(selection)
    assert len(pickled_selection) < 10_000
    assert str(pickle.loads(pickled_selection)) == str(selection)
