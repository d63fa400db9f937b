"""HTTP to a pod of a process node, through the API server."""

import pytest

from pd_api.kube import ApiError, resources
from pd_cli.plugin import pod_http
from tests.cli.harness import PATIENCE_SECONDS, is_ready, python

ECHO = """
    import os
    from http.server import BaseHTTPRequestHandler, HTTPServer

    class Echo(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(201)
            self.end_headers()
            self.wfile.write(body)

    HTTPServer((os.environ["IP"], 8000), Echo).serve_forever()
"""


async def test_a_port_is_forwarded_where_the_proxy_refuses(space):
    address = {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
    await space.start(python(ECHO, env=[address], readinessProbe={"tcpSocket": {"port": 8000}}))
    pod = await space.until(is_ready)
    with pytest.raises(ApiError, match=pod_http.LOOPBACK_REFUSAL):
        await space.kube.call("GET", resources.PODS.path(space.name, "pod:8000", "proxy"))
    body = {"numbers": list(range(200_000))}
    async with pod_http.post(space.kube, pod, 8000, "/", body, PATIENCE_SECONDS) as response:
        assert response.status == 201
        assert await response.json(content_type=None) == body
    with pytest.raises(ApiError, match="502 Bad Gateway"):
        async with pod_http.post(space.kube, pod, 8001, "/", body, PATIENCE_SECONDS):
            pass
    assert "not for kubectl" in space.kubectl("port-forward", "pod", ":8000").stderr
