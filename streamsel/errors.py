"""The exception types of streamsel."""

from importlib.util import find_spec


class StreamselError(Exception):
    """The base of all streamsel errors."""


class DataError(StreamselError, ValueError):
    """The columns, target or options are invalid. The call had no effect."""


class FormatError(StreamselError, ValueError):
    """A message, snapshot, checkpoint or pickle cannot be decoded."""


class BrokerError(StreamselError):
    """Kafka cannot be started or reached, or did not accept a message."""


class JobError(StreamselError):
    """A job on Kafka does not exist, has failed, or no longer has the requested data."""


class MissingExtraError(StreamselError, ImportError):
    """An optional dependency is not installed."""


def require_extra(module: str, *, extra: str, required_by: str) -> None:
    """Raise an error with the install command unless `module` can be imported."""
    if find_spec(module) is None:
        raise MissingExtraError(
            f"{required_by} requires {module}, which is not installed. "
            f'In the streamsel checkout, run: pip install ".[{extra}]"'
        )
