"""Static checks of the Compose, Kubernetes and Prometheus configuration."""

import re
import subprocess

import pytest
import yaml

import streamsel
from streamsel.service.settings import RankerSettings, WorkerSettings
from tests.support.deployment import DEPLOY_DIRECTORY, REPOSITORY_ROOT, load_compose_services
from tests.support.programs import require_program


def load_deploy_yaml(relative_path):
    return yaml.safe_load((DEPLOY_DIRECTORY / relative_path).read_text())


@pytest.fixture(scope="module")
def compose_services():
    return load_compose_services(DEPLOY_DIRECTORY / "docker-compose.gpu.yml")


@pytest.fixture
def long_running_services(compose_services):
    return [service for name, service in compose_services.items() if name != "demo-producer"]


@pytest.mark.parametrize(
    "arguments", [("check", "config", "prometheus.yml"), ("test", "rules", "alerts.test.yml")]
)
def test_promtool_accepts_prometheus_files(arguments):
    command_line = [require_program("promtool"), *arguments]
    assert subprocess.run(command_line, cwd=DEPLOY_DIRECTORY / "prometheus").returncode == 0


def test_every_alert_is_tested_and_documented():
    (rule_group,) = load_deploy_yaml("prometheus/alerts.yml")["groups"]
    defined_alerts = {rule["alert"] for rule in rule_group["rules"]}
    fired_alerts = {
        case["alertname"]
        for test in load_deploy_yaml("prometheus/alerts.test.yml")["tests"]
        for case in test["alert_rule_test"]
        if "exp_alerts" in case
    }
    operations_guide = (REPOSITORY_ROOT / "docs/operations.md").read_text()
    documented_alerts = set(re.findall(r"`(Streamsel\w+)`", operations_guide))
    assert defined_alerts == fired_alerts == documented_alerts


def test_gpu_override_reserves_device_for_ranker(compose_services):
    assert compose_services["ranker"]["deploy"]["resources"]["reservations"]["devices"]


def test_compose_worker_has_no_setting_that_prevents_replicas(compose_services):
    assert not {"ports", "container_name"} & compose_services["worker"].keys()


def test_demo_producer_runs_only_in_demo_profile(compose_services):
    assert compose_services["demo-producer"]["profiles"] == ["demo"]


def test_compose_image_versions_are_pinned(compose_services, long_running_services):
    assert compose_services["worker"]["image"].endswith(streamsel.__version__)
    for service in long_running_services:
        assert re.search(r":v?\d+\.\d+\.\d+$", service["image"])


def test_compose_services_have_restart_policy_and_health_check(long_running_services):
    for service in long_running_services:
        assert service["restart"] == "unless-stopped"
        assert service["healthcheck"]


def test_compose_ports_are_published_only_on_loopback(long_running_services):
    for service in long_running_services:
        assert {port["host_ip"] for port in service.get("ports", ())} <= {"127.0.0.1"}


def test_compose_bind_mount_sources_exist(long_running_services):
    for service in long_running_services:
        for volume in service["volumes"]:
            assert volume["type"] == "volume" or (REPOSITORY_ROOT / volume["source"]).exists()


@pytest.mark.parametrize(
    ("agent", "settings_type"), [("worker", WorkerSettings), ("ranker", RankerSettings)]
)
def test_kubernetes_manifest_matches_agent_settings(agent, settings_type):
    kustomization = load_deploy_yaml("kubernetes/kustomization.yaml")
    literals = kustomization["configMapGenerator"][0]["literals"]
    environment = dict(literal.split("=") for literal in literals)
    settings = settings_type(
        **{name.removeprefix("STREAMSEL_").lower(): value for name, value in environment.items()}
    )
    pod = load_deploy_yaml(f"kubernetes/{agent}.yaml")["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert container["args"] == [agent]
    assert container["ports"][0]["containerPort"] == settings.metrics_port
    assert pod["terminationGracePeriodSeconds"] > settings.stall_timeout
    assert {"name": container["image"], "newTag": streamsel.__version__} in kustomization["images"]
