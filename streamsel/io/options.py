"""The options for reading a file. This module imports no large library, so `--help` is fast."""

from dataclasses import dataclass
from typing import Literal

from streamsel.options import DEFAULT_SEED

Encoding = Literal["utf-8", "utf-16", "latin-1"]
DecimalStyle = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first"]

DEFAULT_TIME_TEST_SHARE = 0.2


@dataclass(frozen=True)
class ReadOptions:
    """Options that resolve an ambiguous file.

    `number_repeats` and `exclude` apply to every format, and the others only to delimited text.

    Parameters
    ----------
    header : bool, default=True
        Whether the file has a header row. Without one, the columns are named 1, 2 and so on.
    encoding : {"utf-8", "utf-16", "latin-1"}, default="utf-8"
    delimiter : str or None, default=None
        The field delimiter. None detects it.
    decimal : {"point", "comma"} or None, default=None
        The decimal separator. None detects it.
    dates : {"day-first", "month-first"} or None, default=None
        The order of day and month. None detects it.
    missing : list of str or None, default=None
        Additional missing-value markers for numeric and date columns.
    number_repeats : bool, default=False
        Rename a second column `a` to `a (2)` instead of rejecting the file.
    exclude : list of str or None, default=None
        Names of columns that are not features.
    """

    header: bool = True
    encoding: Encoding = "utf-8"
    delimiter: str | None = None
    decimal: DecimalStyle | None = None
    dates: DateOrder | None = None
    missing: list[str] | None = None
    number_repeats: bool = False
    exclude: list[str] | None = None


@dataclass(frozen=True)
class RowOptions:
    """The columns that describe the rows and are not features, and the choice of test rows.

    Parameters
    ----------
    row_groups : str or None, default=None
        The column with the subject of each row.
    weight : str or None, default=None
        The column with the weight of each row.
    time : str or None, default=None
        The column by which the rows are sorted. The latest rows are the test rows.
    test_share : float or None, default=None
        The fraction of test rows. None is 0.2 with `time`, and 0 without.
    seed : int, default=0
        Seed of a random choice of test rows, and of the ranking.
    """

    row_groups: str | None = None
    weight: str | None = None
    time: str | None = None
    test_share: float | None = None
    seed: int = DEFAULT_SEED

    @property
    def test_fraction(self) -> float:
        """`test_share`, or its default."""
        if self.test_share is not None:
            return self.test_share
        return 0.0 if self.time is None else DEFAULT_TIME_TEST_SHARE

    @property
    def column_names(self) -> dict[str, str]:
        """The name of each given column, by its command-line option."""
        names = {"--row-groups": self.row_groups, "--weight": self.weight, "--time": self.time}
        return {option: name for option, name in names.items() if name is not None}


DEFAULT_READ_OPTIONS = ReadOptions()
DEFAULT_ROW_OPTIONS = RowOptions()
