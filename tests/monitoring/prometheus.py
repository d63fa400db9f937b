"""A real Prometheus on loopback, with the chart's rules and the labels that its PodMonitors add."""

import json
import re
import shutil
import subprocess
import time
import urllib.request
from urllib.parse import urlencode

import pytest
import yaml

from monitoring.files import RULES
from pd_api.names import COMPONENT_LABEL
from tests.system.cluster import PATIENCE_SECONDS, eventually, name_of, pod_url

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def tool(name):
    return shutil.which(name) or pytest.fail(f"{name} is not installed: apt-get install prometheus")


def promtool(*arguments):
    command = [tool("promtool"), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Prometheus:
    def __init__(self, directory):
        self._directory = directory
        self._targets = directory / "targets.json"

    def __enter__(self):
        self._targets.write_text("[]")
        job = {
            "job_name": "pdcluster",
            "honor_labels": True,
            "file_sd_configs": [{"files": [str(self._targets)], "refresh_interval": "1s"}],
        }
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(RULES)],
            "scrape_configs": [job],
        }
        config, log = self._directory / "prometheus.yaml", self._directory / "prometheus.log"
        config.write_text(yaml.safe_dump(settings))
        flags = [f"--config.file={config}", f"--storage.tsdb.path={self._directory / 'data'}"]
        command = [tool("prometheus"), *flags, "--web.listen-address=127.0.0.1:0"]
        with log.open("w") as output:
            self._process = subprocess.Popen(command, stdout=output, stderr=output)

        def address():
            if self._process.poll() is not None:
                raise RuntimeError(log.read_text())
            text = log.read_text()
            return "Server is ready" in text and re.search(r'"Listening on" address=(\S+)', text)

        try:
            self._url = f"http://{eventually(address)[1]}/api/v1"
        except BaseException:
            self.__exit__()
            raise
        self.started = time.time()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def scrape(self, pods):
        """These pods, and no others."""
        groups = [
            {
                "targets": [pod_url(pod, "metrics").removeprefix("http://")],
                "labels": {
                    "namespace": pod["metadata"]["namespace"],
                    "pod": name_of(pod),
                    "node": pod["spec"]["nodeName"],
                    "component": pod["metadata"]["labels"][COMPONENT_LABEL],
                },
            }
            for pod in pods
        ]
        draft = self._targets.with_suffix(".draft")
        draft.write_text(json.dumps(groups))
        draft.replace(self._targets)
        wanted = {name_of(pod) for pod in pods}
        eventually(lambda: {labels["pod"] for labels, _ in self.now("up == 1")} == wanted)

    def now(self, query):
        """(labels, value) of each series."""
        return [(s["metric"], float(s["value"][1])) for s in self._get("query", query=query)]

    def history(self, query):
        """(labels, values) of each series, since the start."""
        found = self._get("query_range", query=query, start=self.started, end=time.time(), step=1)
        return [(s["metric"], [float(value) for _, value in s["values"]]) for s in found]

    def alerts(self):
        """The labels of those whose condition holds, however short of their `for`."""
        return [labels for labels, _ in self.now("ALERTS")]

    def _get(self, route, **parameters):
        url = f"{self._url}/{route}?{urlencode(parameters)}"
        with DIRECT.open(url, timeout=PATIENCE_SECONDS) as answer:
            return json.load(answer)["data"]["result"]
