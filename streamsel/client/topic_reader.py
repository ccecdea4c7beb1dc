"""Reading one job's JSON records from a topic."""

import time
from collections.abc import Iterator
from typing import Any, Self

import msgspec

from streamsel.errors import BrokerError, FormatError
from streamsel.protocol.chunks import Record
from streamsel.protocol.limits import encode_job_key
from streamsel.transport import topics
from streamsel.transport.cluster import Cluster
from streamsel.transport.reader import Reader

_POLL_TIMEOUT_MS = 200


class JobTopicReader[Value]:
    """Reads the committed records of `job` on `topic`, and decodes them as `value_type`.

    Use it in a `with` block, or call `close`.
    """

    def __init__(self, cluster: Cluster, topic: str, job: str, value_type: Any) -> None:
        self._job = job
        self._key = encode_job_key(job)
        self._value_type = value_type
        self._reader = Reader(cluster)
        try:
            self._partition = self._reader.find_partition(topic, self._key)
        except BrokerError:
            self.close()
            raise
        self._next_offset = 0
        self._latest_value: Value | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect."""
        self._reader.close()

    def is_trimmed(self) -> bool:
        """Return whether retention has deleted records, of any job, from this job's partition."""
        return self._reader.get_first_offset(self._partition) > 0

    def read_first_value(self) -> Value | None:
        """Return the job's oldest retained value, or None if it has none."""
        records = filter(self._is_job_record, self._reader.read_range(self._partition, 0))
        return next(map(self._decode_value, records), None)

    def read_latest_value(self) -> Value | None:
        """Read to the end of the partition, and return the job's newest value, if it has one."""
        end_offset = self._reader.get_end_offset(self._partition)
        latest_record = None
        for record in self._reader.read_range(self._partition, self._next_offset, end_offset):
            if self._is_job_record(record):
                latest_record = record
        self._next_offset = max(self._next_offset, end_offset)
        if latest_record is not None:
            self._latest_value = self._decode_value(latest_record)
        return self._latest_value

    def follow_records(self, timeout: float | None) -> Iterator[Value]:
        """Yield the job's values as they arrive, after `read_latest_value`'s or from offset 0.

        Raises `TimeoutError` after `timeout` seconds without one. None waits indefinitely.
        """
        self._reader.seek_offset(self._partition, self._next_offset)
        last_record_time = time.monotonic()
        while timeout is None or time.monotonic() - last_record_time < timeout:
            for record in self._reader.poll_records(self._partition, _POLL_TIMEOUT_MS):
                if self._is_job_record(record):
                    yield self._decode_value(record)
                    last_record_time = time.monotonic()
        topic = self._partition.topic
        agent_name = "ranker" if topic == topics.RANKINGS else "worker"
        raise TimeoutError(
            f"No record for job {self._job!r} arrived on {topic} within timeout={timeout} s. "
            f"Check that `streamsel {agent_name}` is running."
        )

    def _is_job_record(self, record: Record) -> bool:
        return record.key == self._key and record.value is not None

    def _decode_value(self, record: Record) -> Value:
        value: Value = decode_record(record, self._partition.topic, self._value_type)
        return value


def decode_record(record: Record, topic: str, value_type: Any) -> Any:
    """Decode the JSON value of a record from `topic` as `value_type`, or raise `FormatError`."""
    try:
        return msgspec.json.decode(record.value or b"", type=value_type)
    except msgspec.DecodeError as error:
        raise FormatError(
            f"The record at offset {record.offset} of {topic} cannot be decoded: {error}."
        ) from error
