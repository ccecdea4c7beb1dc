"""Input limits. They are constants, not settings, so that every replay rejects the same input."""

from dataclasses import dataclass

from streamsel.errors import DataError


@dataclass(frozen=True)
class Limit:
    """An inclusive upper bound, with the parts of its error message."""

    name: str
    maximum: int
    quantity: str
    remedy: str

    def check_value(self, value: int) -> None:
        """Raise `DataError` if `value` exceeds the maximum."""
        if value > self.maximum:
            raise DataError(self.format_error(value))

    def format_error(self, value: int) -> str:
        """Return the error message for a `value` that exceeds the maximum."""
        return f"{self.quantity} {value:,} exceeds {self.name}={self.maximum:,}. {self.remedy}"


_END_GROUPS = "Call end_group()."
_SET_TARGET = "Call set_target() first."
_REMOVE_JOBS = "Finish and delete other jobs, or use a job name that maps to another partition."
_RETRY_LATER = "Send the message again later."

MAX_JOB_NAME_BYTES = 200

# Per message.
MAX_ROWS = Limit("MAX_ROWS", 50_000_000, "Row count", "Select on a sample of the rows.")
MAX_MESSAGE_BYTES = Limit(
    "MAX_MESSAGE_BYTES",
    1 << 30,
    "Message byte count",
    "Send fewer columns per message, for example with publish_feature().",
)
MAX_HEADER_BYTES = Limit(
    "MAX_HEADER_BYTES", 128 << 20, "Header byte count", "Send fewer names and labels per message."
)
MAX_REJECTION_EVENTS = 100  # Further rejected segments are summarized in one event.

# Per job.
MAX_OPEN_GROUPS = Limit("MAX_OPEN_GROUPS", 10_000, "Open group count", _END_GROUPS)
# Over all open groups. The name of each column is stored, even if its values are not.
MAX_OPEN_COLUMNS = Limit("MAX_OPEN_COLUMNS", 1_000_000, "Open column count", _END_GROUPS)
# Rows times the columns that the open groups buffer. The reservoir has its own fixed size.
MAX_RETAINED_CELLS = Limit("MAX_RETAINED_CELLS", 2_000_000_000, "Retained cell count", _END_GROUPS)
MAX_PRODUCERS = Limit("MAX_PRODUCERS", 1000, "Named producer count", "Use fewer producer names.")
# Messages that arrive before the target are buffered.
MAX_BUFFERED_MESSAGES = Limit(
    "MAX_BUFFERED_MESSAGES", 10_000, "Buffered message count", _SET_TARGET
)

# Per partition.
MAX_RUNNING_JOBS = Limit("MAX_RUNNING_JOBS", 1000, "Running job count", _REMOVE_JOBS)
MAX_WAITING_JOBS = Limit("MAX_WAITING_JOBS", 1000, "Waiting job count", _SET_TARGET)
# Running, finished and failed jobs.
MAX_STORED_JOBS = Limit("MAX_STORED_JOBS", 10_000, "Stored job count", _REMOVE_JOBS)
MAX_UNKNOWN_JOBS = 10_000  # Job names whose only input was rejected.
MAX_BUFFERED_BYTES = Limit("MAX_BUFFERED_BYTES", 1 << 30, "Buffered byte count", _SET_TARGET)
# A partial message is one whose last chunk has not arrived.
MAX_PARTIAL_MESSAGES = Limit("MAX_PARTIAL_MESSAGES", 1000, "Partial message count", _RETRY_LATER)
MAX_PENDING_CHUNKS = Limit("MAX_PENDING_CHUNKS", 65_536, "Pending chunk count", _RETRY_LATER)
MAX_PENDING_CHUNK_BYTES = Limit(
    "MAX_PENDING_CHUNK_BYTES", 2 << 30, "Pending chunk byte count", _RETRY_LATER
)


def encode_job_key(job: str) -> bytes:
    """Return the record key for a job name, or raise `DataError` if the name is invalid."""
    key = job.encode(errors="replace") if isinstance(job, str) and job.isprintable() else b""
    if not 0 < len(key) <= MAX_JOB_NAME_BYTES:
        raise DataError(
            f"job must be printable text of 1 to MAX_JOB_NAME_BYTES={MAX_JOB_NAME_BYTES} bytes, "
            f"not {str(job)[:40]!r}."
        )
    return key
