"""Pickles of release 0.2.0 load unchanged, and new ones hold no internal class."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import msgspec
import numpy as np
import pandas as pd
import pytest

import streamsel
from harness.datasets import flatten_groups, make_mixed_stream, make_row_metadata

GOLDEN_DIRECTORY = Path(__file__).parent / "protocol" / "golden"
EXPECTED = msgspec.json.decode((GOLDEN_DIRECTORY / "results-0.2.0.json").read_bytes())
# The fields that release 0.2.0 did not have, with their values in its results.
NEW_SELECTION_FIELDS = {
    "suspected_leaks": [],
    "training_rows": None,
    "row_dependence": [],
    "effective_rows": None,
    "test_score": None,
    "test_error": None,
}
NEW_FEATURE_FIELDS = {
    "conditional_bits": None,
    "stream_index": None,
    "from_reservoir": False,
    "suspected_leak": None,
}


@pytest.fixture(params=["released", "pickled_again"])
def objects(request):
    released = pickle.loads((GOLDEN_DIRECTORY / "results-0.2.0.pickle").read_bytes())
    return released if request.param == "released" else pickle.loads(pickle.dumps(released))


def convert_to_json(value):
    return msgspec.json.decode(msgspec.json.encode(value))


def remove_default_fields(fields, defaults):
    """Remove the keys of `defaults` from `fields`, and assert that they had those values."""
    assert {name: fields.pop(name, default) for name, default in defaults.items()} == defaults


def assert_selection_matches(selection, expected):
    names = [explanation["feature"] for explanation in expected["explanations"]]
    actual = {
        "fields": selection.to_dict(),
        "events": selection.events,
        "near_misses": selection.near_misses,
        "explanations": [selection.explain(name) for name in names],
    }
    actual = convert_to_json(actual)
    assert actual["fields"].pop("conditional_bits") == [None] * len(selection.features)
    assert {name: getattr(selection, name) for name in NEW_SELECTION_FIELDS} == NEW_SELECTION_FIELDS
    remove_default_fields(actual["fields"], NEW_SELECTION_FIELDS)
    for name in ("events", "near_misses", "explanations"):
        for item in actual[name]:
            remove_default_fields(item, NEW_FEATURE_FIELDS)
    for item in actual["fields"]["near_misses"]:
        remove_default_fields(item, NEW_FEATURE_FIELDS)
    assert actual == expected
    assert "conditional bits" not in str(selection)
    assert selection.to_frame()["feature"].tolist() == expected["fields"]["features"]


def assert_estimators_match(estimators):
    gfsfs, expected = estimators["gfsfs_selector"], EXPECTED["gfsfs_selector"]
    assert convert_to_json(gfsfs.get_params()) == expected["params"] | {"model": "auto"}
    assert gfsfs.scores_.tolist() == expected["scores"]
    assert gfsfs.transform(np.arange(81)[None]).tolist() == [expected["support"]]
    assert_selection_matches(gfsfs.selection_, expected["selection"])
    metafs, expected = estimators["metafs_selector"], EXPECTED["metafs_selector"]
    assert convert_to_json(metafs.get_params()) == expected["params"]
    assert metafs.scores_.tolist() == expected["scores"]
    assert metafs.get_feature_names_out().tolist() == expected["names"]
    assert convert_to_json(metafs.ranking_) == expected["ranking"]


def list_pickled_names(value):
    """Return the streamsel classes and functions that a pickle of `value` refers to."""
    names = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("streamsel"):
                names.add(name)
            return super().find_class(module, name)

    RecordingUnpickler(io.BytesIO(pickle.dumps(value))).load()
    return names


@pytest.mark.parametrize("case", EXPECTED["selections"])
def test_released_selection_loads_with_its_explanations(objects, case):
    assert_selection_matches(objects["selections"][case], EXPECTED["selections"][case])


def test_released_estimators_load(objects):
    assert_estimators_match(objects)


def test_released_estimators_load_with_joblib():
    assert_estimators_match(joblib.load(GOLDEN_DIRECTORY / "estimators-0.2.0.joblib"))


@pytest.mark.parametrize(
    ("name", "expected_type"),
    [("ranking", streamsel.Ranking), ("job_ranking", streamsel.JobRanking)],
)
def test_released_ranking_loads(objects, name, expected_type):
    assert type(objects[name]) is expected_type
    assert convert_to_json(objects[name]) == EXPECTED[name]


def test_released_status_options_and_explanation_load(objects):
    status_json = (GOLDEN_DIRECTORY / "status-v1.json").read_bytes()
    assert objects["job_status"] == msgspec.json.decode(status_json, type=streamsel.JobStatus)
    assert objects["options"] == streamsel.Options(max_features=7)
    assert objects["explanation"] == objects["selections"]["grouped"].explain("copy")


@pytest.mark.parametrize(
    ("file_name", "type_name"),
    [("results-0.2.0.pickle", "dict"), ("job-status-0.2.0.pickle", "JobStatus")],
)
def test_released_pickle_loads_before_streamsel_is_imported(file_name, type_name):
    program = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__name__)"
    data = (GOLDEN_DIRECTORY / file_name).read_bytes()
    output = subprocess.check_output([sys.executable, "-c", program], input=data)
    assert output.decode().strip() == type_name


def test_released_online_selector_pickle_raises_with_the_upgrade_step():
    data = b"\x80\x02cstreamsel.api.selecting\nOnlineSelector\n)\x81."
    with pytest.raises(streamsel.FormatError, match=r"snapshot\(\)"):
        pickle.loads(data)


def test_new_pickles_refer_only_to_public_names(objects, rng):
    X = rng.normal(size=(300, 5))
    selector = streamsel.OnlineSelector(X[:, 1] > 0, explain=True)
    selector.add_table(X)
    names = list_pickled_names([objects, selector, selector.selection])
    assert names - set(streamsel.__all__) == {"restore_struct"}


@pytest.mark.parametrize(
    ("module", "create_value"),
    [
        ("streamsel.gfsfs.selection", lambda: streamsel.OnlineSelector([0, 1]).selection),
        ("streamsel.api.selection", lambda: streamsel.OnlineSelector([0, 1])),
        ("streamsel.estimators", lambda: streamsel.GFSFSSelector()),
        (
            "streamsel.pickling",
            lambda: streamsel.Ranking(combinations=[], metric=None, inclusion={}, device="cpu"),
        ),
    ],
)
def test_pickle_of_a_later_version_is_rejected(monkeypatch, module, create_value):
    value = create_value()
    monkeypatch.setattr(f"{module}.PICKLE_VERSION", 99)
    data = pickle.dumps(value)
    with pytest.raises(streamsel.FormatError, match="format version 99"):
        pickle.loads(data)


@pytest.mark.parametrize("has_row_metadata", [False, True])
def test_pickled_online_selector_resumes_with_explanations_and_index(rng, has_row_metadata):
    y, groups = make_mixed_stream(0)
    row_metadata = make_row_metadata(rng, len(y)) if has_row_metadata else {}
    columns, labels = flatten_groups(groups)
    selector = streamsel.OnlineSelector(pd.Series(y), explain=True, max_features=6, **row_metadata)
    for count, (group, group_columns) in enumerate(groups.items()):
        for name, values in group_columns.items():
            selector.add_feature(name, values, group)
        if count % 10 == 0:
            selector = pickle.loads(pickle.dumps(selector))
        selector.end_group(group)
    selector.finish()
    expected = streamsel.select(columns, y, labels, max_features=6, **row_metadata)
    assert selector.selection == expected
    assert pickle.loads(pickle.dumps(expected)).to_dict() == expected.to_dict()
    assert list(map(selector.selection.explain, columns)) == list(map(expected.explain, columns))
    with pytest.raises(streamsel.DataError, match="index"):
        selector.add_feature("reversed", pd.Series(y)[::-1])
