"""The Parquet reader."""

from pathlib import Path

import pyarrow as pa
lazy import pyarrow.parquet

from streamsel.data.column_names import validate_unique_names
from streamsel.io.file_reader import FileReader

PARQUET_SUFFIXES = (".parquet", ".pq")


class ParquetReader(FileReader):
    """Reads only the requested columns of a Parquet file."""

    def __init__(self, path: Path) -> None:
        self._file = pyarrow.parquet.ParquetFile(pa.OSFile(str(path)))
        self.schema = self._file.schema_arrow
        self.n_rows = self._file.metadata.num_rows
        self._names = self.schema.names
        validate_unique_names(self._names)

    def read_columns(self, indices: list[int]) -> pa.Table:
        """Read the columns at `indices`."""
        names = [self._names[index] for index in indices]
        return self._file.read(names).select(names)
