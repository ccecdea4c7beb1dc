"""Linger batching for `Publisher`: small batches are combined into one message."""

import threading
import time
from dataclasses import replace

from streamsel.client.heartbeat import HeartbeatSender
from streamsel.client.sender import MessageSender
from streamsel.data.batch import Batch
from streamsel.data.blocks import Block, Columns
from streamsel.protocol.messages import encode_message
from streamsel.protocol.producer_sequence import ProducerMetadata

_TARGET_MESSAGE_BYTES = 720 << 10
_ESTIMATED_NAME_BYTES = 32  # Per column name or group name in a message's header.
_LINGER_SECONDS = 0.01
_IDLE_SECONDS = 2 * _LINGER_SECONDS


def estimate_columns_per_message(columns: Columns) -> int:
    """Return how many of `columns` fit in a message of `_TARGET_MESSAGE_BYTES`, at least 1."""
    # Only the first column is measured, since a message of another size is only slightly slower.
    first_column = columns.get_column(0)
    is_binary = all(block.kind == "bits" for block in first_column.pack_binary_columns())
    column_bytes = first_column.n_rows / 8 if is_binary else first_column.values.nbytes
    return max(1, int(_TARGET_MESSAGE_BYTES // (column_bytes + 2 * _ESTIMATED_NAME_BYTES)))


class LingerBatcher:
    """Accumulates batches up to `_TARGET_MESSAGE_BYTES` or for `_LINGER_SECONDS`, and sends them.

    Call every public method with `lock` held. The timer thread acquires it too.
    """

    def __init__(
        self,
        sender: MessageSender,
        heartbeat_sender: HeartbeatSender,
        lock: threading.RLock,
        producer_metadata: ProducerMetadata,
    ) -> None:
        self.producer_metadata = producer_metadata
        """The metadata of the next message."""
        self._sender = sender
        self._heartbeat_sender = heartbeat_sender
        self._lock = lock
        self._pending_batches: list[Batch] = []
        self._pending_bytes = 0
        self._linger_timer: threading.Timer | None = None
        self._idle_start_time = 0.0

    def add_batch(self, batch: Batch, blocks: list[Block]) -> None:
        """Send or enqueue `batch`. `blocks` is `pack_columns(batch.columns)`, and is copied."""
        byte_count = sum(
            block.values.nbytes + _ESTIMATED_NAME_BYTES * len(block) for block in blocks
        )
        if self._pending_bytes + byte_count > _TARGET_MESSAGE_BYTES:
            self.send_pending_batches()
        if byte_count > _TARGET_MESSAGE_BYTES:
            self._send_batch(replace(batch, columns=Columns(batch.columns.names, blocks)))
            return
        copied_columns = Columns(batch.columns.names, [block.copy() for block in blocks])
        self._pending_batches.append(replace(batch, columns=copied_columns))
        self._pending_bytes += byte_count + _ESTIMATED_NAME_BYTES
        if batch.actions[-1:] == ["close"] and time.monotonic() > self._idle_start_time:
            # An idle producer is unlikely to add more, so lingering would only add latency.
            self.send_pending_batches()
        elif self._linger_timer is None:
            self._linger_timer = threading.Timer(_LINGER_SECONDS, self._handle_linger_timeout)
            self._linger_timer.start()

    def send_pending_batches(self) -> None:
        """Send the pending batches as one message, without waiting for its delivery."""
        batches, self._pending_batches = self._pending_batches, []
        self._pending_bytes = 0
        if batches:
            self._send_batch(Batch.concatenate_batches(batches))

    def _handle_linger_timeout(self) -> None:
        with self._lock:
            self._linger_timer = None
            try:
                self.send_pending_batches()
            except Exception as error:  # This thread has no caller. The next call raises it.
                self._sender.failure = error

    def _send_batch(self, batch: Batch) -> None:
        metadata = self.producer_metadata
        self._sender.send_message(encode_message(batch, metadata), metadata.producer)
        self.producer_metadata = metadata.advance_sequence(batch)
        self._idle_start_time = time.monotonic() + _IDLE_SECONDS
        self._heartbeat_sender.update_open_groups(batch)
