"""Type aliases that every layer uses."""

from collections.abc import Callable
from typing import Any, Literal

from numpy.typing import NDArray

type Array = NDArray[Any]

type ProgressCallback = Callable[[str, float], None]
"""Called with the name of the current stage and its completed fraction."""

StopReason = Literal["enumerated", "converged", "step_limit", "time_budget"]
"""Why a search ended, from the most to the least conclusive."""
DependenceKind = Literal["row_groups", "repeated_rows", "repeated_values", "serial"]
