"""Validation of output paths, and atomic writes of tables and text."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
lazy from pyarrow import csv, feather, parquet

from streamsel.errors import DataError
from streamsel.io.arrow_ipc import ARROW_SUFFIXES
from streamsel.io.parquet import PARQUET_SUFFIXES

_DELIMITER_BY_SUFFIX = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_COMPRESSION_SUFFIXES = (".gz", ".zst")
_FORMULA_PATTERN = r"^[=+\-@\t\r]"
_SIGNED_NUMBER_PATTERN = r"^[+-]?[$€£¥]?[\d.,]*%?$"


def validate_output_path(path: Path, *protected_paths: Path | None) -> None:
    """Raise `DataError` if `path` has no parent directory or is one of `protected_paths`."""
    if not path.parent.is_dir():
        raise DataError(f"Cannot write {path}: directory {path.parent} does not exist.")
    for protected_path in filter(None, protected_paths):
        both_exist = path.exists() and protected_path.exists()
        if (
            path.samefile(protected_path)
            if both_exist
            else path.resolve() == protected_path.resolve()
        ):
            raise DataError(
                f"Writing {path} would overwrite {protected_path}. Choose another path."
            )


def get_format_suffix(path: Path) -> str:
    """Return the suffix that selects the table format, or raise `DataError` if it is unknown."""
    if path.suffix in _COMPRESSION_SUFFIXES:
        suffix = Path(path.stem).suffix.lower()
        supported_suffixes = [*_DELIMITER_BY_SUFFIX]
    else:
        suffix = path.suffix.lower()
        supported_suffixes = [*_DELIMITER_BY_SUFFIX, *PARQUET_SUFFIXES, *ARROW_SUFFIXES]
    if suffix not in supported_suffixes:
        raise DataError(f"{path} must end in .csv, .tsv, .csv.gz, .parquet or .arrow.")
    return suffix


def is_special_file(path: Path) -> bool:
    """Return whether `path` exists and is not a regular file, such as a pipe or a device."""
    return path.exists() and not path.is_file()


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds.

    Any exception removes the temporary file. A signal does so only if its handler raises, which
    the caller must arrange. A special file must not be replaced, so it is written directly.
    """
    if is_special_file(path):
        yield path
        return
    destination = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".streamsel-", dir=destination.parent) as directory:
        temporary_path = Path(directory, path.name)
        yield temporary_path
        if destination.exists():
            temporary_path.chmod(destination.stat().st_mode)
        temporary_path.replace(destination)


def write_text(text: str, path: Path) -> None:
    """Write `text` atomically as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, "utf-8")


def write_table(table: pa.Table, path: Path) -> None:
    """Write `table` atomically, in the format and compression that the suffix of `path` selects."""
    suffix = get_format_suffix(path)
    # The pandas metadata describes columns of the input that `table` no longer has.
    table = table.replace_schema_metadata()
    with write_atomically(path) as temporary_path, pa.output_stream(str(temporary_path)) as stream:
        if suffix in PARQUET_SUFFIXES:
            parquet.write_table(table, stream)
        elif suffix in ARROW_SUFFIXES:
            feather.write_feather(table, stream)
        else:
            names = _escape_formulas(pa.array(table.column_names)).to_pylist()
            escaped_table = pa.table([_escape_formulas(column) for column in table.columns], names)
            options = csv.WriteOptions(delimiter=_DELIMITER_BY_SUFFIX[suffix])
            csv.write_csv(escaped_table, stream, options)


def _escape_formulas(column: pa.Array) -> pa.Array:
    """Prefix an apostrophe to text that a spreadsheet would evaluate (CSV injection)."""
    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
        return column
    text = column.cast(pa.large_string())
    is_formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA_PATTERN),
        pc.match_substring_regex(text, _SIGNED_NUMBER_PATTERN),
    )
    return pc.if_else(is_formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)
