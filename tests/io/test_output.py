from functools import partial

import pandas as pd
import pytest

from streamsel import DataError
from streamsel.io.output import write_atomically
from tests.support.cli_runner import run_cli

read_delimited = partial(pd.read_csv, keep_default_na=False, na_values=[""])


@pytest.mark.parametrize(
    ("file_name", "read_frame"),
    [
        ("o.csv", read_delimited),
        ("o.tsv", partial(read_delimited, sep="\t")),
        ("o.csv.gz", read_delimited),
        ("o.parquet", pd.read_parquet),
        ("o.feather", pd.read_feather),
    ],
)
def test_output_contains_selected_columns_and_target(tmp_path, frame, csv, file_name, read_frame):
    run_cli("select", csv, "--target", "Bought", "--output", tmp_path / file_name)
    expected = frame[["size", "kind", "Bought"]]
    pd.testing.assert_frame_equal(read_frame(tmp_path / file_name), expected, check_dtype=False)


def test_csv_output_preserves_leading_zeros_and_escapes_formulas(tmp_path):
    input_path, output_path = tmp_path / "a.csv", tmp_path / "o.csv"
    input_path.write_text("zip,=name,n,y\n" + "01234,=1+1,-1,0\n90210,ok,2,1\n" * 20)
    pin_arguments = ("--pin", "zip", "--pin", "=name", "--pin", "n")
    run_cli("select", input_path, "--target", "y", *pin_arguments, "--output", output_path)
    lines = output_path.read_text().replace('"', "").splitlines()
    assert lines[:2] == ["zip,'=name,n,y", "01234,'=1+1,-1,0"]


@pytest.mark.parametrize("flag", ["--output", "--report"])
def test_output_path_linked_to_input_is_rejected(tmp_path, csv, flag):
    (tmp_path / "link.csv").symlink_to(csv)
    with pytest.raises(DataError, match="would overwrite"):
        run_cli("select", csv, "--target", "Bought", flag, tmp_path / "link.csv")


def test_interrupted_atomic_write_preserves_existing_file(csv):
    def write_and_interrupt():
        with write_atomically(csv) as temporary_path:
            temporary_path.write_text("partial")
            raise KeyboardInterrupt

    original_content = csv.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        write_and_interrupt()
    assert list(csv.parent.iterdir()) == [csv]
    assert csv.read_bytes() == original_content
