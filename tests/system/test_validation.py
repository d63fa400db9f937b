"""What the API server makes of a manifest, with no help from the operator."""

import json
from pathlib import Path

import pytest

from pd_api.cluster import ClusterSpec
from pd_api.names import MAX_CLUSTER_NAME_CHARS
from pd_operator.manifests.revision import revision_of
from tests.system.served import manifest

MODEL = {"model": {"name": "m"}}
DRY_RUN = ("apply", "--dry-run=server", "--output=json")


def refusal(cluster, body):
    result = cluster.try_kubectl(*DRY_RUN, "--filename=-", manifest=body)
    assert result.returncode == 1
    return result.stderr


def stored_spec(cluster, body):
    return json.loads(cluster.kubectl(*DRY_RUN, "--filename=-", manifest=body))["spec"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"model": None}, "spec.model: Required value"),
        ({"model": {"name": ""}}, "must be a hub id or a path"),
        ({"model": {"name": "m "}}, "no space before or after it"),
        ({"model": {"name": "m", "dtype": "fp16"}}, 'supported values: "auto", "float32"'),
        ({"model": {"name": "m", "revision": 1234567}}, "revision in body must be of type string"),
        ({"prefill": {"replicas": -1}}, "replicas in body should be greater than or equal to 0"),
        ({"decode": {"replicas": "2"}}, "replicas in body must be of type integer"),
        ({"decode": {"replica": 2}}, 'unknown field "spec.decode.replica"'),
        ({"podTemplate": {"containers": []}}, 'unknown field "spec.podTemplate.containers"'),
        ({"engine": {"type": "other"}}, 'supported values: "builtin"'),
        ({"engine": {"image": "a b"}}, "must name an image"),
        ({"engine": {"args": ["--dtype=float16"]}}, "use spec.model and spec.kvCache"),
        ({"decode": {"engine": {"args": ["--port", "1"]}}}, "the operator sets"),
        ({"kvCache": {"size": "4GB"}}, "such as 512Mi or 4Gi"),
        ({"kvCache": {"size": "512m"}}, "such as 512Mi or 4Gi"),
        ({"kvCache": {"size": 512}}, "such as 512Mi or 4Gi"),
        ({"kvCache": {"size": 2**50}}, "to under 1Pi"),
        ({"routing": {"replicas": 0}}, "replicas in body should be greater than or equal to 1"),
        ({"transfer": {"maxPeers": 0}}, "maxPeers in body should be greater than or equal to 1"),
    ],
)
def test_a_wrong_spec_is_refused_with_its_cause(cluster, spec, message):
    assert message in refusal(cluster, manifest(MODEL | spec))


@pytest.mark.parametrize("name", ["a" * 63, "a" * (MAX_CLUSTER_NAME_CHARS + 1), "7b.chat", "a.b"])
def test_a_name_that_no_service_can_have_is_refused_with_the_rule(cluster, name):
    assert "at most 48 characters from a-z, 0-9 and '-'" in refusal(cluster, manifest(MODEL, name))


def test_the_servers_defaults_are_those_of_the_models(cluster):
    spec = stored_spec(cluster, manifest(MODEL))
    assert spec == ClusterSpec.model_validate(MODEL).to_json()
    assert spec["transfer"] == {"leaseSeconds": 30, "timeoutSeconds": 5, "maxPeers": 16}


@pytest.mark.parametrize("size", [2**29, "536870912", "0.5Gi", ".5Gi", "+512Mi", "5.36870912e8"])
def test_the_operator_reads_a_size_as_the_server_does(cluster, size):
    def revision(size):
        spec = stored_spec(cluster, manifest(MODEL | {"kvCache": {"size": size}}))
        return revision_of(ClusterSpec.model_validate(spec))

    assert revision(size) == revision("512Mi")


def test_the_example_is_accepted(cluster):
    example = Path(__file__).parents[2] / "examples/pdcluster.yaml"
    spec = json.loads(cluster.kubectl(*DRY_RUN, f"--filename={example}"))["spec"]
    assert (spec["prefill"], spec["decode"]) == ({"replicas": 2}, {"replicas": 1})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epoch": 1}, "cannot go down"),
        ({"revision": "other"}, "cannot be changed"),
        ({"cluster": "other"}, "cannot be changed"),
    ],
)
def test_an_instance_keeps_its_identity_and_its_epoch(cluster, change, message):
    spec = {"cluster": "none", "revision": "r", "role": "decode", "epoch": 2}
    instance = manifest(spec, "loose") | {"kind": "PDInstance"}
    cluster.kubectl("apply", "--filename=-", manifest=instance)
    try:
        assert message in refusal(cluster, instance | {"spec": spec | change})
    finally:
        cluster.kubectl("delete", "pdi", "loose")
