"""Tables for terminals and notebooks, with all text escaped, and dataframe construction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from importlib.util import find_spec
from io import StringIO
from typing import Any, Literal

lazy import narwhals
lazy from rich import box
lazy from rich.console import Console, Group, RenderableType
lazy from rich.table import Column, Table
lazy from rich.text import Text

from streamsel.errors import MissingExtraError

DataFrameBackend = Literal["pandas", "polars", "pyarrow"]

_TEXT_WIDTH = 100


@dataclass(frozen=True)
class TextTable:
    """A table of strings, with lines of notes below it."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def __rich__(self) -> RenderableType:
        columns = (Column(heading, overflow="fold") for heading in self.headings)
        table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for row in self.rows:
            table.add_row(*(Text(escape_control_characters(cell)) for cell in row))
        notes = [Text(escape_control_characters(note)) for note in self.notes]
        if not self.rows:
            return Group(*notes)
        return Group(table, "", *notes) if notes else table

    def __str__(self) -> str:
        text = StringIO()
        Console(file=text, width=_TEXT_WIDTH, force_jupyter=False, color_system=None).print(self)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines()).rstrip()

    def __html__(self) -> str:
        def wrap_in_tags(tag: str, texts: Sequence[str]) -> str:
            return "".join(
                f"<{tag}>{escape(escape_control_characters(text))}</{tag}>" for text in texts
            )

        head = f"<thead><tr>{wrap_in_tags('th', self.headings)}</tr></thead>"
        body = "".join(f"<tr>{wrap_in_tags('td', row)}</tr>" for row in self.rows)
        table = f"<table>{head}<tbody>{body}</tbody></table>" if self.rows else ""
        # The classes keep a notebook from reading the text between two dollar signs as a formula.
        notes = wrap_in_tags("p", self.notes)
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{notes}</div>'


def escape_control_characters(text: str) -> str:
    r"""Replace non-printable characters, which a terminal could interpret, by escape sequences.

    >>> print(escape_control_characters("a\x1b[2J"))
    a\x1b[2J
    """
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def build_dataframe(columns: Mapping[str, list[Any]], backend: DataFrameBackend) -> Any:
    """Return `columns` as a dataframe of the library `backend`."""
    if find_spec(backend) is None:
        raise MissingExtraError(
            f"backend={backend!r} is not installed. Install it, or use 'pyarrow'."
        )
    return narwhals.from_dict(columns, backend=backend).to_native()
