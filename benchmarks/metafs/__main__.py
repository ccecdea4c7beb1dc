"""Run as `python -m benchmarks.metafs COMMAND DATA_DIRECTORY`."""

import typer

from benchmarks.metafs.ablation import report_ablation
from benchmarks.metafs.accuracy import report_accuracy
from benchmarks.metafs.agreement import report_agreement
from benchmarks.metafs.speed import report_speed

app = typer.Typer(no_args_is_help=True, add_completion=False)
app.command("accuracy")(report_accuracy)
app.command("agreement")(report_agreement)
app.command("speed")(report_speed)
app.command("ablation")(report_ablation)
app()
