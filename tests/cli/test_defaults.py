from unittest.mock import Mock

import pytest
from typer.main import get_command

from streamsel import Options
from streamsel.api import files
from streamsel.cli.main import app
from streamsel.service.settings import RankerSettings, WorkerSettings
from tests.support.cli_runner import run_cli


def get_parameter(command_name, parameter_name):
    command = get_command(app).commands[command_name]
    return next(parameter for parameter in command.params if parameter.name == parameter_name)


def test_select_uses_library_defaults(csv, monkeypatch):
    monkeypatch.setattr(files, "select", select_spy := Mock(wraps=files.select))
    run_cli("select", csv, "--target", "Bought")
    option_values = {name: select_spy.call_args.kwargs[name] for name in Options.__struct_fields__}
    assert Options(**option_values) == Options()


def test_select_passes_model_option(csv, monkeypatch):
    monkeypatch.setattr(files, "select", select_spy := Mock(wraps=files.select))
    assert "size" in run_cli("select", csv, "--target", "Bought", "--model", "additive")
    assert select_spy.call_args.kwargs["model"] == "additive"


@pytest.mark.parametrize(
    ("parameter_name", "settings_type"),
    [("worker_port", WorkerSettings), ("ranker_port", RankerSettings)],
)
def test_up_uses_default_metrics_ports_of_agents(parameter_name, settings_type):
    expected = settings_type.model_fields["metrics_port"].default
    assert get_parameter("up", parameter_name).default == expected


@pytest.mark.parametrize(
    ("command_name", "parameter_name", "settings_type"),
    [
        ("worker", "metrics_port", WorkerSettings),
        ("ranker", "metrics_port", RankerSettings),
        ("ranker", "interval", RankerSettings),
    ],
)
def test_agent_help_shows_defaults_of_settings(command_name, parameter_name, settings_type):
    expected = settings_type.model_fields[parameter_name].default
    assert float(get_parameter(command_name, parameter_name).show_default) == expected
