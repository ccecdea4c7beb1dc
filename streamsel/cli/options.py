"""Command-line options that several commands share. This module imports no large library."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from streamsel.io.options import DEFAULT_TIME_TEST_SHARE, ReadOptions, RowOptions
from streamsel.options import DEFAULT_OPTIONS, ModelOption, Options, TaskOption

_create_read_option = partial(typer.Option, rich_help_panel="Input")
_create_row_option = partial(typer.Option, rich_help_panel="Rows")
_create_select_option = partial(typer.Option, rich_help_panel="Selection")
_create_output_option = partial(typer.Option, rich_help_panel="Output")

BOOTSTRAP_HELP = "Kafka bootstrap servers."
_JSON_HELP = "Print JSON instead of a table."

BootstrapOption = Annotated[str, typer.Option(envvar="STREAMSEL_BOOTSTRAP", help=BOOTSTRAP_HELP)]
JsonOption = Annotated[bool, typer.Option("--json", help=_JSON_HELP)]
PinOption = Annotated[
    list[str] | None,
    _create_select_option(help="A column to always select. Others must add information to it."),
]

ReadOptionGroup = Annotated[
    ReadOptions,
    {
        "header": _create_read_option(
            help="Whether there is a header row. Without one, columns are named 1, 2 and so on."
        ),
        "encoding": _create_read_option(help="Text encoding."),
        "delimiter": _create_read_option(help="Field delimiter.", show_default="detected"),
        "decimal": _create_read_option(help="Decimal separator.", show_default="detected"),
        "dates": _create_read_option(help="Order of day and month.", show_default="detected"),
        "missing": _create_read_option(help="An additional missing-value marker."),
        "number_repeats": _create_read_option(
            "--number-repeats", help="Rename a second column `a` to `a (2)`."
        ),
        "exclude": _create_read_option(help="A column to exclude from the features."),
    },
]
"""`ReadOptions` with the Typer metadata of each field, for `flatten_options`."""

RowOptionGroup = Annotated[
    RowOptions,
    {
        "row_groups": _create_row_option(
            metavar="COL", help="The column with each row's subject, such as a customer id."
        ),
        "weight": _create_row_option(
            metavar="COL", help="The column with each row's weight. A weight of 0 omits the row."
        ),
        "time": _create_row_option(
            metavar="COL", help="The column that orders the rows. The latest are the test rows."
        ),
        "test_share": _create_row_option(
            min=0,
            max=0.9,
            help="Fraction of rows that are held out for a test score.",
            show_default=f"{DEFAULT_TIME_TEST_SHARE} with --time, else 0",
        ),
        "seed": _create_row_option(min=0, help="Seed of the test split and the ranking."),
    },
]
"""`RowOptions` with the Typer metadata of each field, for `flatten_options`."""


@dataclass(frozen=True)
class SelectOptions:
    """The grouping options, and the selection options except `max_features`."""

    task: Annotated[
        TaskOption, _create_select_option(help="With auto, it is inferred from the target.")
    ] = DEFAULT_OPTIONS.task
    group_pattern: Annotated[
        str | None,
        _create_select_option(
            help="A regular expression whose first capture group extracts the group from a "
            "column name."
        ),
    ] = None
    groups: Annotated[
        Path | None,
        _create_select_option(
            exists=True, dir_okay=False, help="A file that maps column names to groups."
        ),
    ] = None
    whole_groups: Annotated[
        bool,
        _create_select_option("--whole-groups", help="Select all of a group's columns or none."),
    ] = DEFAULT_OPTIONS.whole_groups
    model: Annotated[
        ModelOption,
        _create_select_option(
            help="'additive' skips the trees: faster, but blind to interactions."
        ),
    ] = DEFAULT_OPTIONS.model
    alpha: Annotated[
        float, _create_select_option(help="Probability of selecting any column from pure noise.")
    ] = DEFAULT_OPTIONS.alpha
    stop: Annotated[bool, _create_select_option(help="Stop once --coverage is reached.")] = True
    coverage: Annotated[
        float | None, _create_select_option(help="Fraction of the target's entropy to explain.")
    ] = DEFAULT_OPTIONS.coverage

    def to_options(self, max_features: int) -> Options:
        """Convert to the library's options. They are validated where they are used."""
        return Options(
            max_features=max_features,
            task=self.task,
            whole_groups=self.whole_groups,
            model=self.model,
            alpha=self.alpha,
            coverage=self.coverage if self.stop else None,
        )


@dataclass(frozen=True)
class OutputOptions:
    """What `select` and `rank` print and write."""

    json: Annotated[bool, _create_output_option("--json", help=_JSON_HELP)] = False
    explain: Annotated[
        list[str] | None, _create_output_option(help="Explain why a column is selected or not.")
    ] = None
    output: Annotated[
        Path | None,
        _create_output_option(
            dir_okay=False,
            help="Write the selected columns, the target and any group, weight and time columns.",
        ),
    ] = None
    report: Annotated[
        Path | None, _create_output_option(dir_okay=False, help="Write an HTML report.")
    ] = None
