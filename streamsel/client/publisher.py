"""Publishing of a job's target and columns."""

import threading
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import msgspec

from streamsel.api.inputs import InputConverter
from streamsel.client.batching import LingerBatcher, estimate_columns_per_message
from streamsel.client.heartbeat import HeartbeatSender
from streamsel.client.sender import MessageSender
from streamsel.client.status_poller import StatusPoller
from streamsel.data.batch import Batch, iter_batches
from streamsel.data.blocks import Columns
from streamsel.data.table import validate_row_counts
from streamsel.errors import BrokerError, DataError
from streamsel.options import (
    DEFAULT_GROUP_TIMEOUT,
    DEFAULT_SEED,
    JobOptions,
    Options,
    parse_options,
)
from streamsel.protocol.limits import encode_job_key
from streamsel.protocol.messages import FinishMessage, TargetMessage, encode_message, pack_columns
from streamsel.protocol.producer_sequence import ProducerMetadata, hash_target
from streamsel.protocol.status import JobStatus
from streamsel.transport import topics
from streamsel.transport.cluster import Bootstrap, Cluster
from streamsel.typing import ProgressCallback


class Publisher:
    """Publishes the target and columns of one job. Use it in a `with` block, or call `close`.

    It is thread-safe, and copies the values, so the caller may reuse its arrays. Calls block while
    too many records are in flight.

    Methods raise `DataError` for invalid input, and `BrokerError` after any delivery has failed.
    Errors that only the worker can detect, such as a duplicate name, are reported as
    `input_rejected` events.

    Parameters
    ----------
    bootstrap : str, Cluster or None, default=None
        Kafka's addresses, or a `Cluster` with security settings. None reads the environment.
    job : str
        The job's name: printable text of at most 200 bytes.
    producer : str or None, default=None
        A name that makes publishing idempotent. After a crash, run the producer again with the
        same name and the same calls in the same order: the worker skips the duplicates.

    Raises
    ------
    DataError
        If `job` or `producer` is invalid.
    BrokerError
        If Kafka is unreachable.
    """

    def __init__(
        self, bootstrap: Bootstrap = None, *, job: str, producer: str | None = None
    ) -> None:
        self.job = job
        producer_metadata = parse_options({"producer": producer}, ProducerMetadata)
        cluster, job_key = Cluster.from_bootstrap(bootstrap), encode_job_key(job)
        topics.create_missing_topics(cluster)
        self._n_rows: int | None = None
        self._converter = InputConverter()
        # One lock serializes the callers, the linger timer and the heartbeat thread.
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._sender = MessageSender(cluster, job_key)
        self._status_poller = StatusPoller(cluster, job)
        self._heartbeat_sender = HeartbeatSender(
            self._sender, self._status_poller, self._lock, self._closed
        )
        self._batcher = LingerBatcher(
            self._sender, self._heartbeat_sender, self._lock, producer_metadata
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def coverage_reached(self) -> bool:
        """Whether the selection is final, so that further columns are ignored.

        The value is cached: Kafka is polled at most four times per second.
        """
        with self._lock:
            if not self._closed.is_set():
                self._status_poller.refresh_status_if_due()
            status = self._status_poller.status
            return status is not None and status.coverage_reached

    def set_target(
        self,
        y: Any,
        *,
        row_groups: Any = None,
        sample_weight: Any = None,
        test_rows: Any = None,
        subset_size: int | None = None,
        seed: int = DEFAULT_SEED,
        group_timeout: float = DEFAULT_GROUP_TIMEOUT,
        **options: Any,
    ) -> None:
        """Start the job. Repeating the call with equal arguments has no effect.

        Parameters
        ----------
        y : array-like of shape (n_rows,)
            Class labels or a numeric target. Rows where it is missing are ignored.
        row_groups : array-like of shape (n_rows,), default=None
            A label per row. Rows with the same label, such as one customer's, may be dependent.
        sample_weight : array-like of shape (n_rows,), default=None
            Finite weights of at least 0. A row with weight 0 is ignored.
        test_rows : array-like of indices, or boolean mask of shape (n_rows,), default=None
            Rows that no decision uses. `job_finished` and each ranking have a score on them.
        subset_size : int or None, default=None
            Features per ranked combination. None is half of the selection, and at most 20.
        seed : int, default=0
            Seed of the ranking.
        group_timeout : float, default=3600
            Seconds without a column or a heartbeat after which an open group is dropped. A
            publisher sends heartbeats for its open groups until it is closed.
        **options
            Fields of `Options`, such as `max_features`.

        Raises
        ------
        DataError
            If an argument is invalid, or the job's status shows that it has ended or has another
            target. The row metadata (`row_groups`, `sample_weight` and `test_rows`) is part of the
            target.
        """
        values = {"subset_size": subset_size, "seed": seed, "group_timeout": group_timeout}
        job_options = msgspec.structs.replace(
            parse_options(values, JobOptions), selection=parse_options(options, Options)
        )
        target, converter = InputConverter.convert_target(
            y, job_options.selection.task, row_groups, sample_weight, test_rows
        )
        data = encode_message(TargetMessage(target.source, job_options, target.row_metadata))
        target_hash = hash_target(target.source, target.row_metadata)
        with self._lock:
            self._send_pending_batches()
            status = self._status_poller.fetch_status()
            self._check_job_accepts_target(status, target_hash)
            # A target that was rejected, as by an earlier release, must not be ignored as a retry.
            attempt = status.rejections if status and status.target is None else 0
            self._sender.send_message(data, self._batcher.producer_metadata.producer, attempt)
            self.flush()  # Other producers may rely on the job having started once this returns.
            self._n_rows, self._converter = target.source.n_rows, converter
            self._batcher.producer_metadata = msgspec.structs.replace(
                self._batcher.producer_metadata, target=target_hash
            )
            self._status_poller.record_group_timeout(job_options.group_timeout)

    def publish_group(self, group: str, columns: Any) -> None:
        """Publish a whole group and close it.

        Parameters
        ----------
        group : str
            The group's name.
        columns : mapping from names to columns, dataframe, or array of shape (n_rows, n_columns)
        """
        self.publish_batch(self._converter.convert_group(group, columns))

    def publish_feature(self, name: str, values: Any, group: str | None = None) -> None:
        """Publish one column.

        Parameters
        ----------
        name : str
            It must differ from the names in the selection and in open groups.
        values : array-like of shape (n_rows,)
        group : str or None, default=None
            A group that stays open until `end_group`. With None, the column is its own group, which
            closes immediately.
        """
        self.publish_batch(self._converter.convert_feature(name, values, group))

    def end_group(self, group: str) -> None:
        """Close a group, so that the worker decides on its columns.

        Parameters
        ----------
        group : str
            A group that `publish_feature` opened.
        """
        self.publish_batch(Batch.create_close_batch(group))

    def pin(self, columns: Any) -> None:
        """Select columns permanently. Others are selected only if they add information to them.

        Parameters
        ----------
        columns : mapping from names to columns, dataframe, or array of shape (n_rows, n_columns)
        """
        self.publish_batch(self._converter.convert_pinned(columns))

    def publish_table(
        self,
        X: Any,
        feature_groups: Iterable[object] | None = None,
        progress: ProgressCallback | None = None,
    ) -> None:
        """Publish many whole groups in one call, which is much faster than a call per group.

        Parameters
        ----------
        X : array, sparse matrix or dataframe of shape (n_rows, n_columns), or mapping
        feature_groups : iterable of length n_columns, default=None
            The group label of each column. With None, each column is its own group.
        progress : callable, default=None
            Called with the name of the stage and its completed fraction.
        """
        table, group_labels = self._converter.convert_table(X, feature_groups)
        published_count = 0
        for batch in iter_batches(table, group_labels):
            column_count = len(batch.columns)
            columns_per_message = estimate_columns_per_message(batch.columns)
            for start in range(0, column_count, columns_per_message):
                stop = min(start + columns_per_message, column_count)
                self.publish_batch(batch.slice_columns(start, stop))
                if progress:
                    progress("publishing", (published_count + stop) / len(table.names))
            published_count += column_count

    def publish_batch(self, batch: Batch) -> None:
        """Publish consecutive segments of the stream. The other methods build such a batch.

        Parameters
        ----------
        batch : Batch
        """
        # Materialize lazily generated names, which each later step would otherwise generate again.
        columns = Columns(list(batch.columns.names), batch.columns.blocks)
        batch = replace(batch, columns=columns, groups=list(batch.groups))
        batch.validate_names()
        if self._n_rows is not None:
            validate_row_counts(columns, self._n_rows)
        elif any(not block.n_rows for block in columns.blocks):
            raise DataError(f"A column of group {batch.groups[0]!r} has no rows.")
        blocks = pack_columns(columns)  # Outside the lock, so that threads pack concurrently.
        with self._lock:
            self._check_usable()
            self._batcher.add_batch(batch, blocks)

    def finish(self) -> None:
        """Finish the job: its open groups are closed, and the final selection is ranked.

        The job's name cannot be used again.
        """
        with self._lock:
            self._send_pending_batches()
            data = encode_message(FinishMessage(), self._batcher.producer_metadata)
            self._sender.send_message(data)
            self._heartbeat_sender.clear_open_groups()
            self.flush()

    def flush(self) -> None:
        """Block until Kafka has acknowledged everything that was published."""
        with self._lock:
            self._send_pending_batches()
            self._sender.flush()

    def close(self) -> None:
        """Flush and disconnect. The job keeps running unless `finish` was called."""
        with self._lock:
            if not self._closed.is_set():
                try:
                    self.flush()
                finally:
                    self._closed.set()
                    self._sender.close()
                    self._status_poller.close()

    def _check_job_accepts_target(self, status: JobStatus | None, target_hash: str) -> None:
        """Fail early on what the status shows. It may be stale, so the worker checks again."""
        metadata = self._batcher.producer_metadata
        if status and (
            status.error or (status.finished_event and metadata.producer not in status.producers)
        ):
            raise DataError(f"Job {self.job!r} has ended. Publish under a new job name.")
        existing_hashes = {metadata.target, status.target if status else None}
        if existing_hashes - {None, target_hash}:
            raise DataError(
                f"Job {self.job!r} already has another target, or other row_groups, "
                "sample_weight or test_rows. Use a new job name."
            )

    def _send_pending_batches(self) -> None:
        self._check_usable()
        self._batcher.send_pending_batches()

    def _check_usable(self) -> None:
        if self._closed.is_set():
            raise BrokerError("This Publisher is closed. Create a new one.")
        self._sender.raise_if_failed()
