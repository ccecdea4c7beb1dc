"""The commands that run or inspect a job: `demo`, `watch`, `status` and `report`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from streamsel.cli.options import BootstrapOption, JsonOption
from streamsel.options import DEFAULT_BOOTSTRAP, DEFAULT_SEED
lazy from streamsel.cli.demo import run_demo
lazy from streamsel.cli.display import print_json, print_table, show_progress_bar
lazy from streamsel.cli.output_files import write_report
lazy from streamsel.cli.status import fetch_cluster_status
lazy from streamsel.cli.watch import show_live_view
lazy from streamsel.client.subscriber import subscribe
lazy from streamsel.io.output import validate_output_path
lazy from streamsel.report.job import render_job_report
lazy from streamsel.transport.cluster import Cluster

_JobOption = Annotated[str, typer.Option(help="Job name.")]
_ReportPathOption = Annotated[Path, typer.Option(dir_okay=False, help="Output path.")]


def show_demo(
    bootstrap: Annotated[
        str | None,
        typer.Option(help="Run on this Kafka cluster, which needs a running worker and ranker."),
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, help="Seed of the synthetic data and the ranking.")
    ] = DEFAULT_SEED,
    duration: Annotated[
        float,
        typer.Option(
            min=0, max=86_400, help="Minimum duration of the stream in seconds, for a dashboard."
        ),
    ] = 0,
) -> None:
    """Run selection and ranking on synthetic data with known causal columns."""
    run_demo(bootstrap, seed, duration)


def watch_job(job: _JobOption, bootstrap: BootstrapOption = DEFAULT_BOOTSTRAP) -> None:
    """Show a job live until it finishes. When piped, print its events as JSON lines."""
    if sys.stdout.isatty():
        show_live_view(Cluster.from_bootstrap(bootstrap), job)
        return
    for event in subscribe(bootstrap, job=job):
        print_json(event)


def show_status(bootstrap: BootstrapOption = DEFAULT_BOOTSTRAP, json: JsonOption = False) -> None:
    """List the jobs, with their progress and consumer lag."""
    status = fetch_cluster_status(Cluster.from_bootstrap(bootstrap))
    if json:
        print_json(status)
    else:
        print_table(status.to_text_table())


def write_job_report(
    job: _JobOption,
    output: _ReportPathOption = Path("report.html"),
    bootstrap: BootstrapOption = DEFAULT_BOOTSTRAP,
) -> None:
    """Write the HTML report of a job. For a file, use `select --report`."""
    validate_output_path(output)
    with show_progress_bar() as progress:
        progress("writing the report", 0)
        write_report(render_job_report(Cluster.from_bootstrap(bootstrap), job), output)
    print(output)
