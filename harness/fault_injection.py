"""Runs a worker or the producer with fault points at which it kills or suspends itself.

Run as `python -m harness.fault_injection worker|broken-worker|producer ...`. To enable a fault
once, write its name to the file `fault-PID` in the working directory. The process deletes the file
when it reaches the fault point.
"""

import os
import signal
import sys
from pathlib import Path

import msgspec

from harness.job_streams import publish_job_streams
from streamsel.cli.main import main as run_cli
from streamsel.jobs.partition import Commit
from streamsel.protocol import chunks
from streamsel.service.partition_processor import PartitionProcessor
from streamsel.transport import topics
from streamsel.transport.producer import Delivery, Producer, ProducerRecord, TransactionalProducer


def _inject_fault_if_enabled(fault: str, signal_number: int = signal.SIGKILL) -> None:
    control_file = Path(f"fault-{os.getpid()}")
    if control_file.exists() and control_file.read_text() == fault:
        control_file.unlink()
        os.kill(os.getpid(), signal_number)


def _install_commit_faults() -> None:
    """Add fault points around each commit that has events. Others cannot lose or repeat one."""
    send_record = TransactionalProducer.send_record
    commit_transaction = TransactionalProducer.commit_transaction
    producers_with_events = set()

    def send_and_track_events(producer: TransactionalProducer, record: ProducerRecord) -> Delivery:
        if record.topic == topics.EVENTS:
            producers_with_events.add(producer)
        return send_record(producer, record)

    def commit_with_faults(producer: TransactionalProducer) -> None:
        if producer not in producers_with_events:
            commit_transaction(producer)
            return
        producers_with_events.remove(producer)
        _inject_fault_if_enabled("kill before commit")
        _inject_fault_if_enabled("pause before commit", signal.SIGSTOP)
        commit_transaction(producer)
        _inject_fault_if_enabled("kill after commit")

    TransactionalProducer.send_record = send_and_track_events
    TransactionalProducer.commit_transaction = commit_with_faults


def _break_commit_atomicity() -> None:
    """Commit the events in a separate transaction, before the checkpoint."""
    send_records = PartitionProcessor._send_records

    def commit_events_first(processor: PartitionProcessor, commit: Commit) -> list[Delivery]:
        producer = processor._producer
        for event in commit.events:
            record = ProducerRecord(topics.EVENTS, msgspec.json.encode(event), event.job.encode())
            producer.send_record(record)
        if commit.events:
            producer.commit_transaction()
            producer.begin_transaction()
        commit.events.clear()
        return send_records(processor, commit)

    PartitionProcessor._send_records = commit_events_first


def _install_chunk_fault() -> None:
    """Add a fault point between two chunks of one message."""
    send_record = Producer.send_record

    def send_with_fault(producer: Producer, record: ProducerRecord) -> Delivery:
        delivery = send_record(producer, record)
        if len(record.value) > chunks.CHUNK_BYTES:  # A full chunk, so another one follows.
            delivery.wait_for_offset()
            _inject_fault_if_enabled("kill mid-column")
        return delivery

    Producer.send_record = send_with_fault


def main() -> None:
    """Run the role that the first command-line argument names."""
    role = sys.argv[1]
    if role == "producer":
        _install_chunk_fault()
        publish_job_streams(int(sys.argv[2]), Path("column_limit"))
        return
    _install_commit_faults()
    if role == "broken-worker":
        _break_commit_atomicity()
    sys.argv[1] = "worker"
    run_cli()


if __name__ == "__main__":
    main()
