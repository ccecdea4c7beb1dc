import os
from unittest.mock import MagicMock

import pytest

from streamsel import DataError, Options
from streamsel.client import file_publisher
from tests.support.cli_runner import run_cli

MODIFICATION_TIME_NS = 1_700_000_000_000_000_000


@pytest.fixture
def input_path(tmp_path):
    path = tmp_path / "a.csv"
    path.write_bytes(b"b_2,a_1,b_1,note,y\n1,2,3,4,0\n5,6,7,8,1\n")
    os.utime(path, ns=(MODIFICATION_TIME_NS, MODIFICATION_TIME_NS))
    return path


@pytest.fixture
def publisher_class(monkeypatch):
    monkeypatch.setattr(file_publisher, "Publisher", mock := MagicMock())
    return mock


# The expected names are those of release 0.2.0. If one changes, a publish that is repeated after an
# upgrade is no longer deduplicated.
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--target y", "publish-a6bc97e273a15a03"),
        ("--target y --test-share 0 --seed 0", "publish-a6bc97e273a15a03"),
        ("--target 5 --no-header", "publish-4b2cc70cb9ecf660"),
        ("--target y --group-pattern (.)_ --pin b_1 --pin B_2", "publish-a231f2b5b4b6e8d1"),
        (
            "--target y --encoding latin-1 --delimiter , --decimal point --dates day-first "
            "--missing it's --missing é --number-repeats --exclude note",
            "publish-3c3660dfbdd73e5e",
        ),
    ],
)
def test_producer_name_is_stable_across_releases(input_path, publisher_class, arguments, expected):
    run_cli("publish", input_path, *arguments.split())
    assert publisher_class.call_args.kwargs["producer"] == expected


def test_publish_uses_library_defaults(input_path, publisher_class):
    run_cli("publish", input_path, "--target", "y")
    publisher = publisher_class.return_value.__enter__.return_value
    option_values = dict(publisher.set_target.call_args.kwargs)
    for name in ("subset_size", "row_groups", "sample_weight", "test_rows"):
        assert option_values.pop(name) is None
    assert option_values.pop("seed") == 0
    assert Options(**option_values) == Options()


def test_producer_name_depends_on_each_row_option(csv, publisher_class):
    argument_lists = [
        "",
        "--exclude noise",
        "--row-groups noise",
        "--row-groups id",
        "--weight noise",
        "--time noise",
        "--time noise --test-share 0",
        "--test-share 0.2",
        "--test-share 0.2 --seed 1",
    ]
    for arguments in argument_lists:
        run_cli("publish", csv, "--target", "Bought", *arguments.split())
    producers = {call.kwargs["producer"] for call in publisher_class.call_args_list}
    assert len(producers) == len(argument_lists)


def test_publish_sends_row_metadata_and_columns_in_time_order(tmp_path, publisher_class):
    path = tmp_path / "a.csv"
    path.write_text("x,g,w,t,y\n10,c,1,5,0\n11,a,2,1,1\n12,b,3,3,1\n13,a,4,2,0\n14,b,5,4,1\n")
    arguments = ("--row-groups", "g", "--weight", "w", "--time", "t", "--seed", 7)

    run_cli("publish", path, "--target", "y", *arguments)

    publisher = publisher_class.return_value.__enter__.return_value
    (y,), keywords = publisher.set_target.call_args
    assert y.to_pylist() == [1, 0, 1, 1, 0]
    assert keywords["row_groups"].tolist() == [0, 0, 1, 1, 2]
    assert keywords["sample_weight"].tolist() == [2, 4, 3, 5, 1]
    assert keywords["test_rows"].tolist() == [False, False, False, False, True]
    assert keywords["seed"] == 7
    columns = publisher.publish_table.call_args.args[0].read_columns(0, 1)
    assert columns.get_column(0).unpack_values().tolist() == [[11, 13, 12, 14, 10]]


def test_invalid_row_column_is_rejected_before_connecting(csv, publisher_class):
    with pytest.raises(DataError, match="--weight 'size' is missing"):
        run_cli("publish", csv, "--target", "Bought", "--weight", "size")
    publisher_class.assert_not_called()
