"""`helm test`, on a sound release and on one with no operator."""

import pytest

from tests.system.cluster import SYSTEM


def test_helm_test_passes_and_leaves_no_pod(cluster):
    output = cluster.helm("test", "pdcluster", "--logs")
    assert "ok    agents: 2 are ready" in output
    assert "pdcluster-test" not in cluster.kubectl("get", "pods", f"--namespace={SYSTEM}")


@pytest.mark.slow
def test_helm_test_says_what_is_wrong(cluster):
    cluster.scale_operator(0)
    try:
        assert cluster.try_helm("test", "pdcluster").returncode == 1
        log = cluster.kubectl("logs", "pdcluster-test", f"--namespace={SYSTEM}")
    finally:
        cluster.scale_operator(1)
        cluster.try_kubectl("delete", "pod", "pdcluster-test", f"--namespace={SYSTEM}")
    assert "FAIL  operator: no pod is ready" in log
    assert "ok    agents" in log
