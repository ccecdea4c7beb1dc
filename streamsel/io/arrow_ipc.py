"""The reader of the Arrow IPC file format, also called Feather."""

from pathlib import Path

import pyarrow as pa

from streamsel.io.file_reader import FileReader

ARROW_SUFFIXES = (".arrow", ".feather", ".ipc")


class ArrowIpcReader(FileReader):
    """Reads only the requested columns of a memory-mapped Arrow IPC file."""

    def __init__(self, path: Path) -> None:
        self._file = pa.memory_map(str(path))
        self.schema = pa.ipc.open_file(self._file).schema
        self.n_rows = self.read_columns([0] if len(self.schema) else []).num_rows

    def read_columns(self, indices: list[int]) -> pa.Table:
        """Read the columns at `indices`."""
        options = pa.ipc.IpcReadOptions(included_fields=indices)
        return pa.ipc.open_file(self._file, options=options).read_all()
