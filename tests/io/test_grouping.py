import pandas as pd
import pytest

from streamsel import DataError
from tests.support.cli_runner import run_cli, run_cli_json


@pytest.fixture
def one_hot_csv(tmp_path, frame):
    frame["kind"] = frame["kind"].map({"NA": "a", "big, red": "b", "small": "c"})
    pd.get_dummies(frame, columns=["kind"]).to_csv(tmp_path / "a.csv", index=False)
    return tmp_path / "a.csv"


def assert_whole_group_is_selected(path, *group_arguments):
    result = run_cli_json("select", path, "--target", "Bought", "--whole-groups", *group_arguments)
    assert result["groups"] == ["size", "kind"]
    assert result["features"] == ["size", "kind_a", "kind_b", "kind_c"]


def test_groups_are_extracted_by_pattern(one_hot_csv):
    assert_whole_group_is_selected(one_hot_csv, "--group-pattern", "^(.*)_")


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("g.csv", "column,group\nkind_a,kind\nKIND_B,kind\nkind_c,kind\n"),
        ("g.tsv", "kind_a\tkind\nkind_b\tkind\nkind_c\tkind\n"),
        ("g.json", '{"kind": ["kind_a", "kind_b"], "kind_c": "kind"}'),
    ],
)
def test_groups_are_read_from_mapping_file(tmp_path, one_hot_csv, file_name, content):
    (tmp_path / file_name).write_text(content)
    assert_whole_group_is_selected(one_hot_csv, "--groups", tmp_path / file_name)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("size,a\nkinds,b\n", "Did you mean 'kind'"),
        ("size,a\nsize,b\n", "'size' to both groups 'a' and 'b'"),
    ],
)
def test_invalid_mapping_file_is_rejected(tmp_path, csv, content, message):
    (tmp_path / "g.csv").write_text(content)
    with pytest.raises(DataError, match=message):
        run_cli("select", csv, "--target", "Bought", "--groups", tmp_path / "g.csv")
