"""Migration of job states from version 1 of the checkpoint format."""

from collections.abc import Mapping

import msgspec

from streamsel.data.blocks import Block
from streamsel.gfsfs.engine import Engine
from streamsel.gfsfs.events import CoverageReached, EventLog
from streamsel.gfsfs.selection import create_finished_event
from streamsel.gfsfs.state import TARGET_KEY
from streamsel.protocol.job_state import JobState, RecordMetadata
from streamsel.protocol.producer_sequence import hash_target


def is_version_1(state: JobState) -> bool:
    """Return whether `state` has an engine but no target hash, which only version 1 wrote."""
    return state.engine is not None and state.target_hash is None


def migrate_job_state(
    job: str, state: JobState, columns: Mapping[int, Block], last_record: RecordMetadata
) -> JobState:
    """Return a copy of `state` with the fields that version 1 did not store.

    The timeouts of its open groups start at `last_record.timestamp`.
    """
    assert state.engine is not None
    migrated = msgspec.structs.replace(
        state,
        target_hash=hash_target(columns[TARGET_KEY]),
        last_heartbeats={group.name: last_record for group in state.engine.open_groups},
    )
    if state.finished or state.engine.coverage_reached:
        selection = Engine.from_state(state.engine, columns, EventLog()).get_selection([])
        if selection.coverage_reached:
            columns_seen = 1 + max(selection.indices, default=0)
            migrated.coverage_event = CoverageReached(
                job=job, seq=-1, coverage=selection.coverage, columns_seen=columns_seen
            )
        if state.finished:
            migrated.finished_event = msgspec.structs.replace(
                create_finished_event(selection, None), job=job, seq=state.next_seq - 1
            )
    return migrated
