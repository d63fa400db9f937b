"""The chart's values: what reaches the pods, and what Helm refuses."""

import subprocess
from pathlib import Path

import pytest
import yaml

from pd_cli.local.release import CHART

EXAMPLE = Path(__file__).parents[2] / "examples/values.yaml"


def render(cluster, values):
    command = [cluster.state / "bin/helm", "template", "pd", CHART, "--values=-"]
    return subprocess.run(command, input=values, capture_output=True, text=True, check=False)


def containers(result):
    assert result.returncode == 0, result.stderr
    workloads = (body for body in yaml.safe_load_all(result.stdout) if "spec" in body)
    return {c["name"]: c for w in workloads for c in w["spec"]["template"]["spec"]["containers"]}


def test_the_example_values_reach_the_agent(cluster):
    agent = containers(render(cluster, EXAMPLE.read_text()))["agent"]
    assert {"--data-port=27400", "--metrics-port=27401", "--lease-seconds=10"} < {*agent["args"]}
    assert [port["containerPort"] for port in agent["ports"]] == [27400, 27401]


def test_images_and_the_socket_reach_the_operator(cluster):
    values = {
        "image": {"repository": "ours", "tag": "1.10"},
        "engineImage": {"repository": "engines", "tag": "2"},
        "agent": {"socketDir": "/run/a b"},
    }
    operator = containers(render(cluster, yaml.safe_dump(values)))["operator"]
    wanted = {"--router-image=ours:1.10", "--engine-image=engines:2", "--socket-dir=/run/a b"}
    assert wanted < {*operator["args"]}


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("agent: {leaseSeconds: }", "leaseSeconds"),
        ("agent: {leaseSeconds: 20s}", "leaseSeconds"),
        ("agent: {leaseSeconds: 0}", "leaseSeconds"),
        ("agent: {dataport: 1}", "dataport"),
        ("agent: {dataPort: 70000}", "dataPort"),
        ("agent: {dataPort: 26401}", "must differ"),
        ("agent: {socketDir: run}", "socketDir"),
        ("image: {tag: 1.10}", "tag"),
        ("image: {pullPolicy: always}", "pullPolicy"),
        ("agents: {}", "agents"),
    ],
)
def test_a_wrong_value_is_refused_by_name(cluster, values, cause):
    result = render(cluster, values)
    assert result.returncode == 1
    assert cause in result.stderr
