"""Command registration, and the conversion of exceptions to error messages and exit codes."""

import sys
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer

import streamsel
from streamsel.cli import file_commands, job_commands, service_commands
from streamsel.cli.interrupts import install_interrupt_handler
from streamsel.cli.option_groups import flatten_options
from streamsel.errors import StreamselError
from streamsel.text_table import escape_control_characters

_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": job_commands.show_demo,
    "select": file_commands.select_from_file,
    "rank": file_commands.rank_from_file,
    "publish": file_commands.publish_file,
    "watch": job_commands.watch_job,
    "status": job_commands.show_status,
    "report": job_commands.write_job_report,
    "up": service_commands.start_local_stack,
    "broker": service_commands.start_broker,
    "worker": service_commands.start_worker,
    "ranker": service_commands.start_ranker,
}

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
for _name, _command in _COMMANDS.items():
    app.command(_name)(flatten_options(_command))


@app.callback(invoke_without_command=True)
def _handle_global_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    """Select the few feature columns worth keeping from a stream of very many."""
    if version:
        print(streamsel.__version__)
        raise typer.Exit


def main() -> None:
    """Run the command in `sys.argv` and exit."""
    install_interrupt_handler()
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="streamsel", standalone_mode=False))
    except typer.TyperException as error:
        _exit_with_error(error.format_message(), error.exit_code)
    except (StreamselError, OSError) as error:
        _exit_with_error(str(error))
    except MemoryError:
        _exit_with_error(
            "Out of memory. If the input is text, convert it to Parquet, which is read in blocks."
        )


def _exit_with_error(message: str, exit_code: int = 1) -> NoReturn:
    print(f"Error: {escape_control_characters(' '.join(message.splitlines()))}", file=sys.stderr)
    sys.exit(exit_code)
