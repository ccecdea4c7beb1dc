"""`--row-groups`, `--weight`, `--time`, `--test-share` and `--seed`."""

import re
import uuid
from decimal import Decimal
from unittest.mock import Mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import signal

from harness.datasets import sample_logistic_target
from streamsel import DataError
from streamsel.api import files
from streamsel.io import file_target
from tests.support.cli_runner import run_cli, run_cli_json
from tests.support.html_parser import ParsedPage

N_ROWS = 600


@pytest.fixture
def visits(rng):
    """Shuffled rows of 150 customers and 100 days. The target `y` depends on `x`."""
    x = rng.normal(size=N_ROWS).round(3)
    days = pd.date_range("2024-01-01", periods=100)
    return pd.DataFrame(
        {
            "Customer": [f"c{index}" for index in rng.permutation(N_ROWS) // 4],
            "x": x,
            "Day": days[rng.permutation(N_ROWS) // 6],
            "noise": rng.normal(size=N_ROWS).round(3),
            "Weight": rng.integers(1, 9, N_ROWS) / 2,
            "y": sample_logistic_target(rng, 3 * x).astype(int),
        }
    )


@pytest.fixture(params=["csv", "parquet"])
def write_file(request, tmp_path):
    def write_frame(frame, stem="a"):
        path = tmp_path / f"{stem}.{request.param}"
        getattr(frame, f"to_{request.param}")(path, index=False)
        return path

    return write_frame


@pytest.fixture
def get_select_arguments(monkeypatch):
    """Return a function that runs `select`, and returns what the command passed to the library."""
    monkeypatch.setattr(files, "select", select_spy := Mock(wraps=files.select))

    def run_select(path, *arguments):
        run_cli("select", path, "--target", "y", *arguments)
        (source, y, _), keywords = select_spy.call_args
        return keywords | {"names": list(source.names), "y": y.to_pylist()}

    return run_select


def write_column_with_row_numbers(path, column):
    """Write `column` as `c`, with a target `y` that identifies each row."""
    y = np.arange(len(column)) + 0.5
    if path.suffix == ".csv":
        pd.DataFrame({"c": column, "x": 1, "y": y}).to_csv(path, index=False)
    else:
        parquet.write_table(pa.table({"c": column, "x": np.ones(len(y)), "y": y}), path)
    return path


def test_row_columns_are_not_features_and_match_in_any_case(
    visits, write_file, get_select_arguments
):
    arguments = ("--row-groups", "customer", "--weight", " WEIGHT", "--time", "day")
    passed = get_select_arguments(write_file(visits), *arguments)
    expected = visits.sort_values("Day", kind="stable")
    assert passed["names"] == ["x", "noise"]
    assert passed["y"] == expected["y"].tolist()
    assert passed["sample_weight"].tolist() == expected["Weight"].tolist()
    assert passed["row_groups"].tolist() == pd.factorize(expected["Customer"])[0].tolist()


def test_time_gives_result_of_sorted_file(visits, write_file):
    sorted_visits = visits.sort_values("Day", kind="stable").drop(columns="Day")
    expected = run_cli_json("select", write_file(sorted_visits, "sorted"), "--target", "y")
    arguments = ("--target", "y", "--time", "Day", "--test-share", 0)
    assert run_cli_json("select", write_file(visits), *arguments) == expected
    assert (expected["features"], expected["test_score"]) == (["x"], None)


@pytest.mark.parametrize(("arguments", "n_test_rows"), [((), 120), (("--test-share", 0.5), 300)])
def test_time_holds_out_latest_rows(
    visits, write_file, get_select_arguments, arguments, n_test_rows
):
    passed = get_select_arguments(write_file(visits), "--time", "Day", *arguments)
    assert np.flatnonzero(passed["test_rows"]).tolist() == [*range(N_ROWS - n_test_rows, N_ROWS)]


@pytest.mark.parametrize(
    "arguments",
    [
        ("--row-groups", "Customer"),
        ("--row-groups", "Customer", "--time", "Day"),
        ("--row-groups", "Day", "--time", "Day"),
    ],
)
def test_split_keeps_each_group_on_one_side(visits, write_file, get_select_arguments, arguments):
    passed = get_select_arguments(write_file(visits), "--test-share", 0.3, *arguments)
    groups, is_test_row = passed["row_groups"], passed["test_rows"]
    assert is_test_row.mean() == pytest.approx(0.3, abs=0.01)
    assert not set(groups[is_test_row]) & set(groups[~is_test_row])


def test_repeated_rows_with_noise_target_score_near_chance(rng, write_file, get_select_arguments):
    frame = pd.DataFrame(rng.normal(size=(400, 4)), columns=list("abcd"))
    rows = rng.permutation(frame.index.repeat(8))
    path = write_file(frame.assign(y=rng.integers(2, size=400)).loc[rows])
    arguments = ("--test-share", 0.3, *(word for name in "abcd" for word in ("--pin", name)))

    is_test_row = get_select_arguments(path, *arguments)["test_rows"]
    result = run_cli_json("select", path, "--target", "y", *arguments)

    assert is_test_row.mean() == pytest.approx(0.3, abs=0.01)
    assert not set(rows[is_test_row]) & set(rows[~is_test_row])
    assert result["features"] == list("abcd")
    assert result["test_score"] == pytest.approx(0.5, abs=0.1)


def test_random_split_of_series_has_contiguous_blocks(rng, write_file, get_select_arguments):
    series = signal.lfilter([1], [1, -0.95], rng.normal(size=(4, 4000)))
    path = write_file(pd.DataFrame(series.T, columns=list("abcy")))
    is_test_row = get_select_arguments(path, "--test-share", 0.3)["test_rows"]
    assert is_test_row.mean() == pytest.approx(0.3, abs=0.04)
    assert np.count_nonzero(np.diff(is_test_row)) < 20


@pytest.mark.parametrize(("max_values", "step"), [(1 << 24, 2), (800, 16), (1, 32)])
def test_random_split_examines_evenly_spaced_columns(
    write_file, get_select_arguments, monkeypatch, max_values, step
):
    monkeypatch.setattr(file_target, "_MAX_SAMPLE_VALUES", max_values)
    monkeypatch.setattr(file_target, "infer_fold_groups", spy := Mock(return_value=None))
    frame = pd.DataFrame(np.tile(np.arange(128), (100, 1))).add_prefix("x")
    get_select_arguments(write_file(frame.assign(y=np.arange(100) % 2)), "--test-share", 0.3)
    indices = [column.unpack_values()[0, 0] for column in spy.call_args.args[0]]
    assert indices == list(range(0, 128, step))


@pytest.mark.parametrize("seed", [0, 5])
def test_random_split_is_stable_across_releases(visits, write_file, get_select_arguments, seed):
    passed = get_select_arguments(write_file(visits), "--test-share", 0.3, "--seed", seed)
    expected = np.random.default_rng(seed).permutation(N_ROWS) < 180
    assert passed["test_rows"].tolist() == expected.tolist()


@pytest.mark.parametrize("arguments", [(), ("--row-groups", "Customer"), ("--time", "Day")])
def test_split_ignores_rows_without_target_or_weight(
    visits, write_file, get_select_arguments, arguments
):
    visits = visits.sort_values("Day", kind="stable", ignore_index=True).astype({"y": float})
    visits.loc[500:, "y"] = np.nan
    visits.loc[::3, "Weight"] = 0
    is_usable = (visits["y"].notna() & (visits["Weight"] > 0)).to_numpy()
    arguments = ("--weight", "Weight", "--test-share", 0.3, *arguments)

    is_test_row = get_select_arguments(write_file(visits), *arguments)["test_rows"]

    expected = get_select_arguments(write_file(visits[is_usable]), *arguments)["test_rows"]
    assert is_test_row[is_usable].tolist() == expected.tolist()
    assert not is_test_row[~is_usable].any()


@pytest.mark.parametrize(
    ("suffix", "labels"),
    [
        (".csv", ["7", "07", "007"]),
        (".csv", ["1.1", "1.10", "1.100"]),
        (".csv", ["1000", "1e3", "1,000"]),
        (".csv", [str(10**22 + index) for index in range(3)]),
        (".csv", [str(2**62 + index) for index in range(3)]),
        (".csv", [*map(str, range(30)), "A17"]),
        (".csv", ["NA", "DE", "FR"]),
        (".csv", ["01/02/2024", "02/01/2024", "03/01/2024"]),
        (".parquet", pa.array([2**63 + index for index in range(3)], pa.uint64())),
        (".parquet", pa.array([Decimal(10**22 + index) for index in range(3)])),
        (".parquet", pa.array([uuid.UUID(int=2**127 + n).bytes for n in range(3)], pa.uuid())),
        (".parquet", pa.array(["b", "a", "c"]).dictionary_encode()),
    ],
)
def test_distinct_ids_stay_distinct_groups(tmp_path, get_select_arguments, suffix, labels):
    column = labels * 2 if suffix == ".csv" else pa.chunked_array([labels, labels])
    path = write_column_with_row_numbers(tmp_path / f"a{suffix}", column)
    output_path = tmp_path / "output.parquet"

    passed = get_select_arguments(path, "--row-groups", "c", "--output", output_path)

    assert passed["row_groups"].tolist() == [*range(len(labels))] * 2
    assert len(set(parquet.read_table(output_path)["c"].to_pylist())) == len(labels)


@pytest.mark.parametrize(
    ("suffix", "times"),
    [
        (".csv", ["10", "-1", "9"]),
        (".csv", ["0010", "0001", "0009"]),
        (".csv", ["10.50", "0.25", "9.0"]),
        (".csv", ["9999-12-31", "2023-12-31", "2024-01-02"]),
        (".csv", ["2024-02", "2023-12", "2024-01"]),
        (".csv", ["01/02/2024", "31/12/2023", "02/01/2024"]),
        (".csv", [f"2024-01-01 10:00:00.{digits}" for digits in ("3", "000000001", "2")]),
        (".csv", ["2024-01-01T09:00-05:00", "2024-01-01T12:00+02:00", "2024-01-01T11:00Z"]),
        (".parquet", pa.array([3, 1, 2], pa.date32())),
        (".parquet", pa.array([2**60 + 2, 2**60, 2**60 + 1], pa.timestamp("ns", "Asia/Tokyo"))),
        (".parquet", pa.array([3, 1, 2], pa.duration("s"))),
        (".parquet", pa.array(["2024-02-01", "2023-12-31", "2024-01-02"]).dictionary_encode()),
        (
            ".parquet",
            pa.DictionaryArray.from_arrays([2, 0, 1], ["Jan", "Feb", "Mar"], ordered=True),
        ),
    ],
)
def test_time_formats_sort_in_time_order(tmp_path, get_select_arguments, suffix, times):
    path = write_column_with_row_numbers(tmp_path / f"a{suffix}", times)
    assert get_select_arguments(path, "--time", "c", "--test-share", 0)["y"] == [1.5, 2.5, 0.5]


@pytest.mark.parametrize("text_type", [pl.String, pl.Categorical])
def test_arrow_file_from_polars_is_sorted(tmp_path, visits, get_select_arguments, text_type):
    frame = pl.from_pandas(visits).with_columns(pl.col("Customer").cast(text_type))
    frame.with_columns(kind=pl.col("Customer")).write_ipc(tmp_path / "a.arrow")
    passed = get_select_arguments(tmp_path / "a.arrow", "--time", "Day", "--row-groups", "Customer")
    expected = visits.sort_values("Day", kind="stable")
    assert passed["row_groups"].tolist() == pd.factorize(expected["Customer"])[0].tolist()


def test_output_has_row_columns_in_file_order(tmp_path, visits, write_file):
    arguments = ("--row-groups", "Customer", "--weight", "Weight", "--time", "Day")
    output_path = tmp_path / "output.csv"
    run_cli("select", write_file(visits), "--target", "y", *arguments, "--output", output_path)
    expected = visits[["x", "Customer", "Weight", "Day", "y"]]
    actual = pd.read_csv(output_path, parse_dates=["Day"])
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False)


def test_output_has_column_once_if_it_is_group_and_time(tmp_path, visits, write_file):
    arguments = ("--row-groups", "Day", "--time", "Day", "--output", tmp_path / "output.csv")
    run_cli("select", write_file(visits), "--target", "y", *arguments)
    assert list(pd.read_csv(tmp_path / "output.csv")) == ["x", "Day", "y"]


def test_rank_receives_same_rows_as_select(visits, write_file, monkeypatch):
    monkeypatch.setattr(files, "select", select_spy := Mock(wraps=files.select))
    monkeypatch.setattr(files, "rank", rank_spy := Mock(wraps=files.rank))
    arguments = ("--row-groups", "Customer", "--weight", "Weight", "--time", "Day", "--seed", 3)

    result = run_cli_json(
        "rank", write_file(visits), "--target", "y", "--subset-size", 1, *arguments
    )

    for name in ("row_groups", "sample_weight", "test_rows"):
        expected = select_spy.call_args.kwargs[name]
        assert rank_spy.call_args.kwargs[name].tolist() == expected.tolist()
    assert rank_spy.call_args.kwargs["seed"] == 3
    assert result["combinations"][0]["features"] == ["x"]
    assert result["combinations"][0]["test_score"] > 0.7


def test_report_counts_only_missing_targets_and_matches_coverage(tmp_path, visits, write_file):
    visits = visits.astype({"y": float})
    visits.loc[:6, "y"] = np.nan
    visits.loc[100:199, "Weight"] = 0
    arguments = ("--row-groups", "Customer", "--weight", "Weight", "--time", "Day")
    report_path = tmp_path / "report.html"

    result = run_cli_json(
        "select", write_file(visits), "--target", "y", *arguments, "--report", report_path
    )

    page = ParsedPage(report_path.read_text())
    assert "Rows left out for a missing target: 7." in page.sections[None]
    assert f"{result['coverage']:.1%} after 1 columns" in page.sections["coverage"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--weight Weigt", "--weight 'Weigt': "),
        ("--row-groups Y", "--row-groups 'Y': The column is the target."),
        ("--time y", "--time 'y': The column is the target."),
        ("--time Day --pin day", "'Day' is not a feature: it is the --time column."),
        ("--weight Weight --explain Weight", "it is the --weight column."),
        ("--weight Weight --time weight", "--weight and --time both name column 'Weight'."),
        ("--weight sparse", "--weight 'sparse' is missing in 1 of 600 rows, first at index 5."),
        ("--weight sparse --time Day", "is missing in 1 of 600 rows, first at index 5."),
        ("--weight x", "--weight 'x' is negative in"),
        ("--weight customer", "--weight 'Customer' must hold numbers"),
        ("--weight Day", "--weight 'Day': The column holds dates or times."),
        ("--weight zero", "--weight 'zero' is zero in every row"),
        ("--row-groups sparse", "--row-groups 'sparse' is missing in 1 of 600 rows"),
        ("--row-groups zero", "--row-groups 'zero' has a single group"),
        ("--row-groups zero --test-share 0.2", "--row-groups 'zero' has a single group"),
        ("--time sparse", "--time 'sparse': The time is missing in 1 of 600 rows"),
        ("--time Customer", "--time 'Customer': Values such as 'c"),
        ("--time zero", "--time 'zero' has a single value"),
    ],
)
def test_error_names_option_and_column(tmp_path, visits, write_file, arguments, message):
    path = write_file(visits.assign(zero=0, sparse=visits["Weight"].mask(visits.index == 5)))
    output_path = tmp_path / "output.csv"
    with pytest.raises(DataError, match=re.escape(message)):
        run_cli("select", path, "--target", "y", *arguments.split(), "--output", output_path)
    assert not output_path.exists()


def test_missing_marker_among_numeric_ids_is_missing_group(tmp_path):
    path = write_column_with_row_numbers(tmp_path / "a.csv", ["01", "01", "NA", "02"])
    with pytest.raises(DataError, match="--row-groups 'c' is missing in 1 of 4 rows"):
        run_cli("select", path, "--target", "y", "--row-groups", "c")


def test_rank_error_for_too_few_groups_names_option(visits, write_file, monkeypatch):
    # Two groups give no selection, so the command would stop before it ranks.
    selection = files.select(visits[["x"]], visits["y"])
    monkeypatch.setattr(files, "select", Mock(return_value=selection))
    arguments = ("--target", "y", "--subset-size", 1, "--row-groups", "site")
    path = write_file(visits.assign(site=visits["y"]))
    with pytest.raises(DataError, match=r"--row-groups 'site': Ranking needs at least 2 classes"):
        run_cli("rank", path, *arguments)
