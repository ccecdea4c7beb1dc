import gzip
import json
import subprocess
import sys

import pyarrow as pa
import pytest
from pyarrow import parquet

import streamsel
from tests.support.cli_runner import run_cli_json


def encode_csv(frame, text_encoding="utf-8", **options):
    return frame.to_csv(index=False, **options).encode(text_encoding)


def encode_feather(frame):
    frame.to_feather(sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    ("file_name", "encode_frame"),
    [
        ("a.tsv", lambda frame: encode_csv(frame, sep="\t", na_rep="?")),
        ("a.csv", lambda frame: encode_csv(frame, sep=";", decimal=",", na_rep=" ")),
        ("a.csv", lambda frame: encode_csv(frame, "utf-8-sig", lineterminator="\r\n")),
        ("a.csv", lambda frame: b"Sales,,,,\n\n" + encode_csv(frame) + b",,,,\n\n"),
        ("a.csv", lambda frame: b"Sales\n" + encode_csv(frame, sep=";")),
        ("a.csv", lambda frame: encode_csv(frame.rename(columns=" {} ".format))),
        ("[a]*.csv.gz", lambda frame: gzip.compress(encode_csv(frame, na_rep="NA"))),
        ("a.parquet", lambda frame: frame.set_axis(list(frame["noise"])).to_parquet()),
        ("a.arrow", encode_feather),
    ],
)
def test_selection_is_independent_of_file_format(tmp_path, frame, csv, file_name, encode_frame):
    (tmp_path / file_name).write_bytes(encode_frame(frame))
    expected = run_cli_json("select", csv, "--target", "Bought")
    assert expected["features"] == ["size", "kind"]
    assert run_cli_json("select", tmp_path / file_name, "--target", "bought") == expected


def test_parquet_peak_memory_is_bounded_by_block_size(tmp_path, rng):
    X = rng.integers(4, size=(400, 20_000)).astype(float)
    y = X[300] + rng.normal(size=20_000) > 1.5
    parquet.write_table(pa.table([*X, y], [*map(str, range(400)), "y"]), tmp_path / "a.parquet")
    code = (
        "import pyarrow, streamsel.io.dataset as dataset; dataset._MAX_BLOCK_BYTES = 1 << 20\n"
        "from streamsel.cli.main import app; app(standalone_mode=False)\n"
        "print(pyarrow.default_memory_pool().max_memory())"
    )
    arguments = ["select", tmp_path / "a.parquet", "--target", "y", "--json"]

    output = subprocess.check_output([sys.executable, "-c", code, *arguments])

    result, peak_bytes = output.splitlines()
    assert json.loads(result)["indices"] == streamsel.select(X.T, y).indices == [300]
    assert 0 < int(peak_bytes) < X.nbytes / 8
