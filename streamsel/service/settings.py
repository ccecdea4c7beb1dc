"""Settings of the agents. Each is also read from the environment variable `STREAMSEL_<NAME>`."""

from typing import Literal

from pydantic import Field

from streamsel.options import (
    DEFAULT_RANKER_METRICS_PORT,
    DEFAULT_RANKING_INTERVAL,
    DEFAULT_WORKER_METRICS_PORT,
)
from streamsel.transport.cluster import Cluster
from streamsel.transport.topics import DEFAULT_PARTITIONS


class _AgentSettings(Cluster):
    partitions: int = Field(DEFAULT_PARTITIONS, ge=1)
    """Partition count of the topics, if they do not exist yet."""
    metrics_host: str = "127.0.0.1"
    log_format: Literal["text", "json"] = "text"
    session_timeout: float = Field(10, ge=6, le=60)
    """Seconds without a heartbeat after which the consumer group removes an agent."""
    stall_timeout: float = Field(60, ge=1)
    """Seconds of failed retries, or of one blocked Kafka call, after which an agent exits."""


class WorkerSettings(_AgentSettings):
    """Settings of `streamsel worker`."""

    metrics_port: int = Field(DEFAULT_WORKER_METRICS_PORT, ge=0, le=65535)


class RankerSettings(_AgentSettings):
    """Settings of `streamsel ranker`."""

    metrics_port: int = Field(DEFAULT_RANKER_METRICS_PORT, ge=0, le=65535)
    interval: float = Field(DEFAULT_RANKING_INTERVAL, ge=0)
    """Minimum number of seconds between two rankings of a running job."""
    time_budget: float = Field(120, gt=0)
    """Maximum number of seconds for one search."""
    device: str | None = None
    """The torch device. None selects CUDA if it is available."""


AgentSettings = WorkerSettings | RankerSettings
