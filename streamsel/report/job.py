"""The report for a Kafka job."""

from dataclasses import replace
from itertools import islice

from streamsel.client.jobs import fetch_checkpoint
from streamsel.client.topic_reader import JobTopicReader
from streamsel.gfsfs.diff import build_summary_events
from streamsel.gfsfs.events import Event
from streamsel.gfsfs.summary import Summary
from streamsel.ranking import JobRanking
from streamsel.report.history import SelectionHistory
from streamsel.report.page import render_page
from streamsel.transport import topics
from streamsel.transport.cluster import Cluster

_TIMEOUT_SECONDS = 60


def render_job_report(cluster: Cluster, job: str) -> str:
    """Return the HTML report of `job` as of its last checkpoint."""
    job_state, engine_state, columns = fetch_checkpoint(cluster, job)
    events = _fetch_events(cluster, job, job_state.next_seq) or build_summary_events(engine_state)
    selected_columns = {
        feature.name: columns[feature.index] for feature in engine_state.get_selected_features()
    }
    target = engine_state.restore_target(columns)
    history = SelectionHistory(
        target,
        engine_state.options,
        events,
        lambda names: {name: selected_columns[name] for name in names if name in selected_columns},
        engine_state.restore_structure(columns, target),
    )
    summary = replace(
        Summary.from_job_events([*events, *filter(None, [job_state.finished_event])]),
        columns_seen=engine_state.columns_seen,
        task=target.task,
        rows_without_target=target.n_missing,
        coverage_reached=engine_state.coverage_reached,
    )
    feature_table = summary.to_text_table()
    notes = [*feature_table.notes, f"Phase: {job_state.phase}."]
    if job_state.error:
        notes.append(job_state.error)
    with JobTopicReader[JobRanking](cluster, topics.RANKINGS, job, JobRanking) as reader:
        ranking = reader.read_latest_value()
    return render_page(
        title=f"Job {job}",
        feature_table=replace(feature_table, notes=notes),
        columns_seen=engine_state.columns_seen,
        history=history,
        ranking=ranking,
    )


def _fetch_events(cluster: Cluster, job: str, next_seq: int) -> list[Event] | None:
    """Return the events before `next_seq`, or None if retention has deleted the first one."""
    with JobTopicReader[Event](cluster, topics.EVENTS, job, Event) as reader:
        first_event = reader.read_first_value()
        if first_event is None or first_event.seq != 0:
            return None
        return list(islice(reader.follow_records(_TIMEOUT_SECONDS), next_seq))
