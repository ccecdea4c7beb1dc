"""A partition whose topics are in memory, and builders for its input records."""

import uuid
from itertools import batched

import msgspec

from streamsel.data.batch import Batch
from streamsel.data.row_metadata import RowMetadata
from streamsel.data.table import convert_column
from streamsel.jobs.partition import PartitionState
from streamsel.options import JobOptions, Options
from streamsel.protocol import chunks, messages
from streamsel.protocol.checkpoints import CheckpointReader
from streamsel.protocol.producer_sequence import ANONYMOUS_PRODUCER


def encode_records(message, producer_metadata=ANONYMOUS_PRODUCER):
    """Return the record values of a message, under a new message id."""
    data = messages.encode_message(message, producer_metadata)
    return list(chunks.split_message(data, uuid.uuid4().bytes))


def make_target_message(y, row_groups=None, sample_weight=None, test_rows=None, **options):
    target = convert_column(y, "y")
    row_metadata = RowMetadata.from_arguments(target.n_rows, row_groups, sample_weight, test_rows)
    return messages.TargetMessage(target, JobOptions(selection=Options(**options)), row_metadata)


def encode_job_records(y, groups, groups_per_message=3, **options):
    """Return the record values of a whole job, from its target to its finish message."""
    batches = [Batch.from_group(group, columns) for group, columns in groups.items()]
    job_messages = [
        make_target_message(y, **options),
        *map(Batch.concatenate_batches, batched(batches, groups_per_message, strict=False)),
        messages.FinishMessage(),
    ]
    return [value for message in job_messages for value in encode_records(message)]


class InMemoryLog:
    """The records that a worker would have read and committed. No topic is compacted.

    `state_records` and `input_records` are the `(key, value)` pairs that already exist.
    """

    def __init__(self, state_records=(), input_records=()):
        self.state_records = list(state_records)
        self.base_offset = 0
        self.input_records = {
            offset: chunks.Record(offset, 0, key, value)
            for offset, (key, value) in enumerate(input_records)
        }
        self.events = []
        self.statuses = {}
        self.timestamp = 0
        self.restart_partition()

    def read_checkpoints(self):
        reader = CheckpointReader()
        for key, value in self.state_records[self.base_offset :]:
            reader.load_record(key, value)
        return reader

    def restart_partition(self):
        self.partition = PartitionState(0, self.read_checkpoints())
        for offsets in self.partition.replay_ranges:
            for offset in offsets:
                self.partition.replay_record(self.input_records[offset])

    def append_record(self, key, value):
        record = chunks.Record(self.partition.next_offset, self.timestamp, key, value)
        self.input_records[record.offset] = record
        self.partition.process_record(record)

    def commit_transaction(self):
        commit = self.partition.create_commit()
        if commit.is_base:
            self.base_offset = len(self.state_records)
        self.state_records += commit.state_records
        self.events += commit.events
        self.statuses |= {status.job: status for status in commit.statuses}

    def commit_and_restart(self):
        self.commit_transaction()
        self.restart_partition()

    def send_messages(self, job, *job_messages, producer_metadata=ANONYMOUS_PRODUCER):
        """Append messages, with a commit and a restart after each."""
        for message in job_messages:
            for value in encode_records(message, producer_metadata):
                self.append_record(job.encode(), value)
            if isinstance(message, Batch):
                producer_metadata = producer_metadata.advance_sequence(message)
            self.commit_and_restart()

    def advance_clock(self, seconds):
        self.timestamp += 1000 * seconds
        self.append_record(None, messages.TICK)
        self.commit_and_restart()

    def get_job_events(self, job):
        """Return a job's events with an empty `job` field, as `select` returns them."""
        return [msgspec.structs.replace(event, job="") for event in self.events if event.job == job]

    def get_rejections(self):
        return [event for event in self.events if event.type == "input_rejected"]

    def get_errors(self):
        return [event.error for event in self.get_rejections()]

    def get_compacted_state(self):
        return {key: value for key, value in dict(self.state_records).items() if value}

    def get_stored_entry_keys(self, job):
        """Return the column keys of a job's entries after compaction. None is its state."""
        keys = map(msgspec.json.decode, self.get_compacted_state())
        return {column_key for name, column_key, _ in keys if name == job}

    def get_stored_column_keys(self, job):
        return self.get_stored_entry_keys(job) - {None}


def run_partition(records, restart_interval=None, timestamps=None):
    """Process `(key, value)` pairs, restarting every `restart_interval` records; return the log."""
    log = InMemoryLog()
    for index, (key, value) in enumerate(records):
        log.timestamp = timestamps[index] if timestamps else 0
        log.append_record(key, value)
        if restart_interval and (index + 1) % restart_interval == 0:
            log.commit_and_restart()
    log.commit_transaction()
    return log
