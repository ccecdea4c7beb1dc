"""Run as `python -m benchmarks.delivery COMMAND`."""

import typer

from benchmarks.delivery import faults, scale

COMMANDS = {
    "faults": faults.check_fault_tolerance,
    "failover": faults.measure_failover_time,
    "jobs": scale.check_many_jobs,
    "rows": scale.check_long_columns,
    "memory": scale.measure_worker_memory,
    "garbage": faults.check_malformed_input,
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for name, function in COMMANDS.items():
    app.command(name)(function)
app()
