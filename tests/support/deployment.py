"""Loaders for the Compose and Grafana configuration."""

import json
import subprocess
from pathlib import Path

from tests.support.programs import require_program

REPOSITORY_ROOT = Path(__file__).parents[2]
DEPLOY_DIRECTORY = REPOSITORY_ROOT / "deploy"


def load_compose_services(*override_paths):
    """Return the services as `docker-compose config` resolves them, including the demo profile."""
    paths = (REPOSITORY_ROOT / "docker-compose.yml", *override_paths)
    command_line = [require_program("docker-compose"), *(f"--file={path}" for path in paths)]
    command_line += ["--profile=demo", "config", "--format=json"]
    return json.loads(subprocess.check_output(command_line))["services"]


def load_dashboard_queries():
    """Return the PromQL expressions of all Grafana panels."""
    dashboard = json.loads((DEPLOY_DIRECTORY / "grafana/dashboards/streamsel.json").read_text())
    return [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
