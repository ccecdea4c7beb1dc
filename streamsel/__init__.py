"""Select the few feature columns worth keeping from a stream of very many.

Names are imported on first use, so that `import streamsel` loads no Numba, Kafka or torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamsel.migration import install_legacy_modules

# `lazy from` would replace both this block and `_MODULES`, but `make gpu` runs on Python 3.12.
if TYPE_CHECKING:
    from streamsel.api.measures import conditional_mutual_info as conditional_mutual_info
    from streamsel.api.measures import entropy as entropy
    from streamsel.api.measures import mutual_info as mutual_info
    from streamsel.api.ranking import OnlineRanker as OnlineRanker
    from streamsel.api.ranking import rank as rank
    from streamsel.api.selection import OnlineSelector as OnlineSelector
    from streamsel.api.selection import select as select
    from streamsel.client.jobs import delete_job as delete_job
    from streamsel.client.jobs import fetch_columns as fetch_columns
    from streamsel.client.jobs import job_status as job_status
    from streamsel.client.jobs import list_jobs as list_jobs
    from streamsel.client.publisher import Publisher as Publisher
    from streamsel.client.subscriber import subscribe as subscribe
    from streamsel.client.subscriber import subscribe_rankings as subscribe_rankings
    from streamsel.errors import BrokerError as BrokerError
    from streamsel.errors import DataError as DataError
    from streamsel.errors import FormatError as FormatError
    from streamsel.errors import JobError as JobError
    from streamsel.errors import StreamselError as StreamselError
    from streamsel.estimators import GFSFSSelector as GFSFSSelector
    from streamsel.estimators import MetaFSSelector as MetaFSSelector
    from streamsel.gfsfs.events import Event as Event
    from streamsel.gfsfs.events import fold as fold
    from streamsel.gfsfs.explanation import Explanation as Explanation
    from streamsel.gfsfs.selection import Selection as Selection
    from streamsel.options import Options as Options
    from streamsel.protocol.status import JobStatus as JobStatus
    from streamsel.ranking import Combination as Combination
    from streamsel.ranking import JobRanking as JobRanking
    from streamsel.ranking import Ranking as Ranking
    from streamsel.transport.cluster import Cluster as Cluster

__version__ = "0.3.0"

_MODULES = {
    "api.measures": ("conditional_mutual_info", "entropy", "mutual_info"),
    "api.ranking": ("OnlineRanker", "rank"),
    "api.selection": ("OnlineSelector", "select"),
    "client.jobs": ("delete_job", "fetch_columns", "job_status", "list_jobs"),
    "client.publisher": ("Publisher",),
    "client.subscriber": ("subscribe", "subscribe_rankings"),
    "errors": ("BrokerError", "DataError", "FormatError", "JobError", "StreamselError"),
    "estimators": ("GFSFSSelector", "MetaFSSelector"),
    "gfsfs.events": ("Event", "fold"),
    "gfsfs.explanation": ("Explanation",),
    "gfsfs.selection": ("Selection",),
    "options": ("Options",),
    "protocol.status": ("JobStatus",),
    "ranking": ("Combination", "JobRanking", "Ranking"),
    "transport.cluster": ("Cluster",),
}

__all__ = sorted(name for names in _MODULES.values() for name in names)

install_legacy_modules()


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
