"""The commands that read a file: `select`, `rank` and `publish`."""

from pathlib import Path
from typing import Annotated

import typer

from streamsel.cli.options import (
    BootstrapOption,
    OutputOptions,
    PinOption,
    ReadOptionGroup,
    RowOptionGroup,
    SelectOptions,
)
from streamsel.errors import require_extra
from streamsel.io.options import ReadOptions, RowOptions
from streamsel.options import DEFAULT_BOOTSTRAP, DEFAULT_OPTIONS
lazy from streamsel.api.files import (
    compute_pool_size,
    rank_selection,
    select_from_dataset,
    summarize_selection,
)
lazy from streamsel.cli.display import print_ranking, print_selection, show_progress_bar
lazy from streamsel.cli.output_files import validate_output_paths, write_outputs
lazy from streamsel.client.file_publisher import publish_dataset
lazy from streamsel.io.dataset import FileDataset
lazy from streamsel.io.file_target import create_file_target
lazy from streamsel.io.grouping import resolve_groups

_FileArgument = Annotated[
    Path, typer.Argument(exists=True, dir_okay=False, help="A CSV, TSV, Parquet or Arrow file.")
]
_TargetOption = Annotated[str, typer.Option(help="Name of the target column.")]
_MaxFeaturesOption = Annotated[int, typer.Option(help="Maximum number of columns to select.")]


def select_from_file(
    file: _FileArgument,
    target: _TargetOption,
    max_features: _MaxFeaturesOption = DEFAULT_OPTIONS.max_features,
    pin: PinOption = None,
    *,
    row_options: RowOptionGroup,
    select_options: SelectOptions,
    output_options: OutputOptions,
    read_options: ReadOptionGroup,
) -> None:
    """Select from a file's columns in one pass."""
    with show_progress_bar() as progress:
        validate_output_paths(output_options, file, select_options.groups)
        progress("reading", 0)
        dataset, groups = _open_dataset(file, target, read_options, row_options, select_options)
        file_target = create_file_target(dataset, select_options.task)
        names_to_explain = dataset.resolve_feature_names(output_options.explain)
        options = select_options.to_options(max_features)
        progress("selecting", 0)
        selection = select_from_dataset(
            dataset, file_target, groups, options, pinned=pin, progress=progress
        )
        summary = summarize_selection(dataset, selection)
        write_outputs(output_options, dataset, file_target, options, selection, progress=progress)
    explanations = [selection.explain(name) for name in names_to_explain]
    print_selection(selection, summary, explanations, as_json=output_options.json)


def rank_from_file(
    file: _FileArgument,
    target: _TargetOption,
    subset_size: Annotated[
        list[int], typer.Option(min=1, help="Columns per combination. Repeat it to compare sizes.")
    ],
    max_features: Annotated[
        int | None,
        typer.Option(
            help="Maximum number of columns to select for ranking.",
            show_default="4 x the subset size",
        ),
    ] = None,
    time_budget: Annotated[
        float | None, typer.Option(help="Time limit of the search in seconds.")
    ] = None,
    *,
    row_options: RowOptionGroup,
    select_options: SelectOptions,
    output_options: OutputOptions,
    read_options: ReadOptionGroup,
) -> None:
    """Select from a file's columns, then rank combinations of the selected columns."""
    require_extra("torch", extra="torch", required_by="Ranking")
    with show_progress_bar() as progress:
        validate_output_paths(output_options, file, select_options.groups)
        progress("reading", 0)
        dataset, groups = _open_dataset(file, target, read_options, row_options, select_options)
        file_target = create_file_target(dataset, select_options.task)
        names_to_explain = dataset.resolve_feature_names(output_options.explain)
        if max_features is None:
            max_features = compute_pool_size(
                max(subset_size), groups, whole_groups=select_options.whole_groups
            )
        options = select_options.to_options(max_features)
        progress("selecting", 0)
        selection = select_from_dataset(dataset, file_target, groups, options, progress=progress)
        progress("starting the search", 0)
        ranking = rank_selection(
            dataset,
            file_target,
            selection,
            subset_size,
            groups=groups if options.whole_groups else {},
            time_budget=time_budget,
            progress=progress,
        )
        summary = summarize_selection(dataset, selection)
        write_outputs(
            output_options, dataset, file_target, options, selection, ranking, progress=progress
        )
    explanations = [selection.explain(name) for name in names_to_explain]
    if ranking:
        print_ranking(ranking, selection, summary, explanations, as_json=output_options.json)
    else:
        print_selection(selection, summary, explanations, as_json=output_options.json)


def publish_file(
    file: _FileArgument,
    target: _TargetOption,
    job: Annotated[
        str | None, typer.Option(help="Job name.", show_default="the file name without its suffix")
    ] = None,
    bootstrap: BootstrapOption = DEFAULT_BOOTSTRAP,
    max_features: _MaxFeaturesOption = DEFAULT_OPTIONS.max_features,
    subset_size: Annotated[
        int | None,
        typer.Option(help="Columns per ranked combination.", show_default="half of the pool"),
    ] = None,
    pin: PinOption = None,
    *,
    row_options: RowOptionGroup,
    select_options: SelectOptions,
    read_options: ReadOptionGroup,
) -> None:
    """Publish a file's columns to Kafka as a complete job. If it is interrupted, run it again."""
    job = job or file.stem
    with show_progress_bar() as progress:
        progress("reading", 0)
        dataset, groups = _open_dataset(file, target, read_options, row_options, select_options)
        file_target = create_file_target(dataset, select_options.task)
        publish_dataset(
            dataset,
            file_target,
            groups,
            select_options.to_options(max_features),
            bootstrap=bootstrap,
            job=job,
            subset_size=subset_size,
            pinned=pin,
            progress=progress,
        )
    print(f"Published {len(dataset.feature_names):,} columns as job {job!r}.")


def _open_dataset(
    path: Path,
    target: str,
    read_options: ReadOptions,
    row_options: RowOptions,
    select_options: SelectOptions,
) -> tuple[FileDataset, dict[str, str]]:
    """Return the dataset, and the mapping from its column names to group names."""
    dataset = FileDataset(path, target, read_options, row_options)
    groups = resolve_groups(
        dataset, pattern=select_options.group_pattern, mapping_path=select_options.groups
    )
    return dataset, groups
