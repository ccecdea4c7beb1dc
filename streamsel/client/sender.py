"""Ordered delivery of one job's messages to the input topic, with backpressure."""

import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b

from crc32c import crc32c

from streamsel.errors import BrokerError
from streamsel.protocol import chunks
from streamsel.transport import topics
from streamsel.transport.cluster import Cluster
from streamsel.transport.producer import Delivery, Producer, ProducerRecord

_MAX_IN_FLIGHT_RECORDS = 32  # The producer itself does not limit its unsent bytes.
_DELIVERY_TIMEOUT_MS = 60_000
_WAIT_MARGIN_SECONDS = 5  # Lets the producer report its own timeout first.
_CLOSE_TIMEOUT_SECONDS = 1
_HASHED_PREFIX_BYTES = 4096


class MessageSender:
    """Splits messages into chunks and sends them. It blocks while too many are unacknowledged.

    After one failure, every further send or flush raises `BrokerError`.

    Attributes
    ----------
    failure : Exception or None
        The first delivery failure.
    last_offset : int
        The offset of the last acknowledged record, or -1.
    """

    def __init__(self, cluster: Cluster, key: bytes) -> None:
        self._key = key
        self._producer = Producer(cluster, delivery_timeout_ms=_DELIVERY_TIMEOUT_MS)
        self._in_flight: deque[Delivery] = deque()
        self.failure: Exception | None = None
        self.last_offset = -1

    def send_message(self, message: bytes, producer: str | None = None, attempt: int = 0) -> None:
        """Queue an encoded message.

        `producer` is the name of a restartable `Publisher`. The worker can ignore a message as a
        retry of an equal one from the same `producer`, unless their `attempt` differs.
        """
        self.raise_if_failed()
        with self._record_failure():
            message_id = _create_message_id(message, producer, attempt)
            for chunk in chunks.split_message(message, message_id):
                self._wait_for_deliveries(max_in_flight=_MAX_IN_FLIGHT_RECORDS - 1)
                record = ProducerRecord(topics.FEATURES, chunk, self._key)
                self._in_flight.append(self._producer.send_record(record))

    def flush(self) -> None:
        """Wait until every record is acknowledged."""
        self.raise_if_failed()
        with self._record_failure():
            self._wait_for_deliveries(max_in_flight=0)

    def raise_if_failed(self) -> None:
        """Raise `BrokerError` if an earlier delivery failed."""
        if self.failure is not None:
            raise BrokerError(f"Earlier columns were not delivered. {self.failure}")

    def close(self) -> None:
        """Disconnect. Call `flush` first, or unacknowledged records may be discarded."""
        self._producer.close(_CLOSE_TIMEOUT_SECONDS)

    @contextmanager
    def _record_failure(self) -> Iterator[None]:
        try:
            yield
        except BrokerError as error:
            self.failure = error
            raise

    def _wait_for_deliveries(self, max_in_flight: int) -> None:
        """Collect completed deliveries, and block until at most `max_in_flight` remain."""
        in_flight = self._in_flight
        timeout = _DELIVERY_TIMEOUT_MS / 1000 + _WAIT_MARGIN_SECONDS
        while in_flight and (len(in_flight) > max_in_flight or in_flight[0].is_done):
            self.last_offset = in_flight[0].wait_for_offset(timeout)
            in_flight.popleft()


def _create_message_id(message: bytes, producer: str | None, attempt: int) -> bytes:
    if producer is None or len(message) <= chunks.CHUNK_BYTES:
        return uuid.uuid4().bytes
    # A deterministic id lets a restarted producer complete a partially sent message.
    header = f"{producer} {len(message)} {crc32c(message)}".encode()
    salt = attempt.to_bytes(blake2b.SALT_SIZE, "little")  # Zero equals the default salt.
    return blake2b(header + message[:_HASHED_PREFIX_BYTES], digest_size=16, salt=salt).digest()
