"""Options and defaults that several interfaces share. `--help` imports this, so it stays light."""

from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec

from streamsel.errors import DataError

Task = Literal["classification", "regression"]
TaskOption = Literal["auto", "classification", "regression"]
ModelOption = Literal["auto", "additive"]

MAX_FEATURES = 2000
MAX_BINS = 16

DEFAULT_BOOTSTRAP = "localhost:9092"
DEFAULT_GROUP_TIMEOUT = 3600.0
DEFAULT_SEED = 0
DEFAULT_SUBSET_SIZE = 20
DEFAULT_TOP = 10

DEFAULT_WORKER_METRICS_PORT = 9464
DEFAULT_RANKER_METRICS_PORT = 9465
DEFAULT_RANKING_INTERVAL = 30


class Options(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The options of a selection, which every interface accepts.

    Parameters
    ----------
    max_features : int, default=50
        Upper bound on the number of selected columns, pinned ones included. At most 2,000.
    alpha : float, default=0.05
        Probability that a stream of pure noise ends with any column selected.
    coverage : float or None, default=0.99
        Stop once this fraction of the target's entropy is explained. None never stops.
    task : {"auto", "classification", "regression"}, default="auto"
        With "auto", the task is inferred from the target's values.
    bins : int or None, default=None
        Quantile bins per numeric column, from 2 to 16. None derives it from the row count.
    whole_groups : bool, default=False
        Select all of a group's columns or none. All count towards `max_features`.
    model : {"auto", "additive"}, default="auto"
        The model given which columns are judged. "auto" adds boosted trees to the additive model
        when they improve it. "additive" never does, which is faster but misses interactions.
    """

    max_features: Annotated[int, msgspec.Meta(ge=1, le=MAX_FEATURES)] = 50
    alpha: Annotated[float, msgspec.Meta(gt=0, lt=1)] = 0.05
    coverage: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = 0.99
    task: TaskOption = "auto"
    bins: Annotated[int, msgspec.Meta(ge=2, le=MAX_BINS)] | None = None
    whole_groups: bool = False
    model: ModelOption = "auto"


DEFAULT_OPTIONS = Options()


class JobOptions(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The options of a Kafka job.

    Parameters
    ----------
    selection : Options
    subset_size : int or None, default=None
        Features per ranked combination. None is half of the pool, and at most 20.
    seed : int, default=0
        Seed of the ranking.
    group_timeout : float, default=3600
        Seconds without a column or a heartbeat after which an open group is dropped.
    """

    selection: Options = DEFAULT_OPTIONS
    subset_size: Annotated[int, msgspec.Meta(ge=1)] | None = None
    seed: Annotated[int, msgspec.Meta(ge=0)] = DEFAULT_SEED
    group_timeout: Annotated[float, msgspec.Meta(ge=1, le=1e9)] = DEFAULT_GROUP_TIMEOUT


def parse_options[Struct: msgspec.Struct](
    values: Mapping[str, object], struct_type: type[Struct]
) -> Struct:
    """Validate keyword arguments as the fields of `struct_type`, or raise `DataError`.

    NumPy scalars are accepted in place of Python's.
    """
    builtin_values = {name: _unwrap_scalar(value) for name, value in values.items()}
    try:
        return msgspec.convert(builtin_values, struct_type)
    except msgspec.ValidationError as error:
        cause = str(error).replace("`$.", "`")
        for name, value in builtin_values.items():
            if cause.endswith(f" - at `{name}`"):
                cause = cause.removesuffix(f" - at `{name}`")
                raise DataError(f"Invalid option {name}={value!r:.100}: {cause}.") from error
        field_names = ", ".join(struct_type.__struct_fields__)
        raise DataError(f"Invalid option: {cause}. The options are {field_names}.") from error


def _unwrap_scalar(value: object) -> object:
    return value.item() if getattr(value, "shape", None) == () and hasattr(value, "item") else value
