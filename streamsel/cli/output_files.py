"""The files of `--output` and `--report`, written so that a signal leaves no partial file."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from streamsel.cli.interrupts import raise_on_signals
from streamsel.cli.options import OutputOptions
from streamsel.data.target import Target
from streamsel.gfsfs.selection import Selection
from streamsel.io.dataset import FileDataset
from streamsel.io.output import (
    get_format_suffix,
    is_special_file,
    validate_output_path,
    write_table,
    write_text,
)
from streamsel.options import Options
from streamsel.ranking import Ranking
from streamsel.typing import ProgressCallback
lazy from streamsel.report.file import render_file_report


def validate_output_paths(output_options: OutputOptions, *input_paths: Path | None) -> None:
    """Raise `DataError` for an unusable output path. Call it before any slow step."""
    if output_options.output:
        validate_output_path(output_options.output, *input_paths, output_options.report)
        get_format_suffix(output_options.output)  # Raises for an unsupported suffix.
    if output_options.report:
        validate_output_path(output_options.report, *input_paths)


def write_outputs(
    output_options: OutputOptions,
    dataset: FileDataset,
    target: Target,
    options: Options,
    selection: Selection,
    ranking: Ranking | None = None,
    *,
    progress: ProgressCallback,
) -> None:
    """Write the requested files. `selection` was computed with `target` and `options`."""
    if output_options.output:
        progress("writing the columns", 1)
        feature_names = ranking[0].features if ranking else selection.features
        table = dataset.read_table_for_export(feature_names)
        with _clean_up_on_signals(output_options.output):
            write_table(table, output_options.output)
    if output_options.report:
        progress("writing the report", 1)
        html = render_file_report(dataset, target, options, selection, ranking)
        write_report(html, output_options.report)


def write_report(html: str, path: Path) -> None:
    """Write a rendered report atomically."""
    with _clean_up_on_signals(path):
        write_text(html, path)


def _clean_up_on_signals(path: Path) -> AbstractContextManager[None]:
    """Convert signals to exceptions, on which an atomic write removes its temporary file."""
    # A pipe has no temporary file, and a write that blocks on one must remain killable by SIGTERM.
    return nullcontext() if is_special_file(path) else raise_on_signals()
