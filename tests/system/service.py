"""Stands in for the router's Service, which has no endpoints on the local cluster."""

import random
import select
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress

from pd_api.names import SERVING_PORT
from tests.cli.harness import is_ready

# As with kube-proxy, news of a pod comes late.
SYNC_SECONDS = 0.5


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        """One pod for the connection's whole life, and no second try."""
        address = (random.choice(self.server.endpoints()), SERVING_PORT)
        with suppress(OSError), socket.create_connection(address) as pod:
            other = {self.request: pod, pod: self.request}
            while True:
                for source in select.select(list(other), [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    other[source].sendall(data)


class _Service(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, served):
        super().__init__(("127.0.0.1", 0), _Connection)
        self._served, self._endpoints, self._expires = served, [], 0

    def endpoints(self):
        if time.monotonic() > self._expires:
            pods = self._served.pods("router").values()
            ready = (p for p in pods if is_ready(p) and "deletionTimestamp" not in p["metadata"])
            self._endpoints = [pod["status"]["podIP"] for pod in ready]
            self._expires = time.monotonic() + SYNC_SECONDS
        return self._endpoints


@contextmanager
def service_of(served):
    """Yields a URL that lasts while routers come and go."""
    with _Service(served) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{service.server_address[1]}"
        finally:
            service.shutdown()
