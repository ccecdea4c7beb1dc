"""Run as `python -m benchmarks.quality COMMAND`."""

import typer

from benchmarks.quality.ablation import benchmark_ablation
from benchmarks.quality.accuracy import benchmark_accuracy
from benchmarks.quality.coverage import benchmark_coverage
from benchmarks.quality.leaks import benchmark_leaks
from benchmarks.quality.loss import benchmark_loss
from benchmarks.quality.noise import benchmark_dependent_noise, benchmark_noise
from benchmarks.quality.orders import benchmark_column_orders
from benchmarks.quality.paper import run_paper_experiment
from benchmarks.quality.pinned import benchmark_pinned

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
app.command("accuracy")(benchmark_accuracy)
app.command("loss")(benchmark_loss)
app.command("pinned")(benchmark_pinned)
app.command("ablation")(benchmark_ablation)
app.command("orders")(benchmark_column_orders)
app.command("noise")(benchmark_noise)
app.command("dependent-noise")(benchmark_dependent_noise)
app.command("coverage")(benchmark_coverage)
app.command("leaks")(benchmark_leaks)
app.command("paper")(run_paper_experiment)

if __name__ == "__main__":
    app()
