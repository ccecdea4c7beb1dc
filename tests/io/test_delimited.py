import subprocess
import sys

import pandas as pd
import pytest

from streamsel import DataError
from streamsel.io.dataset import FileDataset
from streamsel.io.options import ReadOptions

INTEGER_CSV = b"a,y\n" + b"".join(b"%d,1\n" % value for value in range(99))
DATES = pd.to_datetime(["2024-02-01", "2024-04-03"]).to_list()


def read_features(directory, content, **option_values):
    path = directory / "a.csv"
    path.write_bytes(content)
    options = ReadOptions(**option_values)
    dataset = FileDataset(path, "y" if options.header else "2", options)
    return dataset.read_table(dataset.feature_names).to_pydict()


@pytest.mark.parametrize(
    ("content", "flag", "option_values", "expected"),
    [
        (b"1,2\n3,4\n", "--no-header", {"header": False}, {"1": [1, 3]}),
        (b"a,y\n\xe9,1\nb,0\n", "--encoding", {"encoding": "latin-1"}, {"a": ["é", "b"]}),
        (b"a,a,y\n1,2,3\n", "--number-repeats", {"number_repeats": True}, {"a": [1], "a (2)": [2]}),
        (b"a,y\n01/02/2024,1\n03/04/2024,0\n", "--dates", {"dates": "day-first"}, {"a": DATES}),
        (b"a;y\n1,500;1\n2;0\n", "--decimal", {"decimal": "comma"}, {"a": [1.5, 2]}),
        (b"a~y\n1~1\n2~0\n", "--delimiter", {"delimiter": "~"}, {"a": [1, 2]}),
        (b"a,y\n1,1\n2,0,hm\n", "--exclude", {"exclude": ["(column 3)"]}, {"a": [1, 2]}),
        (INTEGER_CSV + b"oops,0\n", "--missing", {"missing": ["oops"]}, {"a": [*range(99), None]}),
    ],
)
def test_error_for_ambiguous_file_names_resolving_option(
    tmp_path, content, flag, option_values, expected
):
    with pytest.raises(DataError, match=flag):
        read_features(tmp_path, content)
    assert read_features(tmp_path, content, **option_values) == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        pytest.param(b"a;b;y\n1,500;0,5;1\n2;1;0\n", [1.5, 2], id="decimal comma"),
        pytest.param(b"a;b;y\n1.500;0,5;1\n2;1;0\n", [1500, 2], id="thousands point"),
        pytest.param(b"a;b;y\n1,500;0.5;1\n2;1;0\n", [1500, 2], id="thousands comma"),
        pytest.param(b"a,b,y\n9007199254740993,1,1\n,1,0\n", [9007199254740993, None], id="int64"),
        pytest.param(b"a,b,y\n007,1,1\n010,1,0\n", ["007", "010"], id="zero-padded identifier"),
        pytest.param(b"a,b,y\n007,1,1\n007,1,0\n", [7, 7], id="zero-padded duplicates"),
        pytest.param(b"a,b,y\n1,1,1\n2,1\n3,1,0\n", [1, 2, 3], id="short row"),
    ],
)
def test_number_format_is_inferred_from_file(tmp_path, content, expected):
    assert read_features(tmp_path, content)["a"] == expected


@pytest.mark.parametrize("content", [b"", b"a,y\n", b"\n\n"])
def test_file_without_data_rows_is_rejected(tmp_path, content):
    with pytest.raises(DataError, match="no rows"):
        read_features(tmp_path, content)


@pytest.mark.parametrize(
    "date_format", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y %H:%M", "%b %d, %Y", "%FT%T.000Z"]
)
def test_dates_are_parsed_as_timestamps(tmp_path, date_format):
    dates = pd.date_range("2023-12-20", periods=30)
    content = pd.DataFrame({"day": dates.strftime(date_format), "y": 1}).to_csv(index=False)
    assert read_features(tmp_path, content.encode())["day"] == dates.to_list()


def test_reading_a_file_does_not_import_cli(csv):
    code = (
        "import pathlib, sys; from streamsel.io.dataset import FileDataset\n"
        "FileDataset(pathlib.Path(sys.argv[1]), 'Bought'); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code, csv], text=True).split()
    assert "streamsel.io.delimited" in modules
    assert not {"typer", "streamsel.cli"} & set(modules)
