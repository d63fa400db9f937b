"""`make demo`: from nothing to tokens on a local cluster, then a role flip under load."""

import json
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import openai
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).resolve().parent.parent
PDCLUSTER = (sys.executable, "-m", "pd_cli")
QUESTION = "Why is the sky blue? Answer in one sentence."
FLIP = '{"spec":{"prefill":{"replicas":1},"decode":{"replicas":2}}}'
LOAD_CLIENTS = 3
# The first run downloads the model.
READY_SECONDS = 900


class DemoError(Exception):
    pass


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


class Cluster:
    def __init__(self, state: Path) -> None:
        self._kubectl = (str(state / "bin/kubectl"), f"--kubeconfig={state / 'kubeconfig'}")

    def show(self, *arguments: str) -> None:
        print(f"$ kubectl {shlex.join(arguments)}", flush=True)
        subprocess.run([*self._kubectl, *arguments], check=True, cwd=ROOT)

    def get(self, *arguments: str) -> Any:
        return json.loads(subprocess.check_output([*self._kubectl, "get", *arguments, "-o=json"]))

    def pods(self, component: str) -> list[Any]:
        return list(self.get("pods", "-A", f"-l=pdcluster.io/component={component}")["items"])

    def wait_ready(self) -> Any:
        """Print the Ready condition as it changes, and return the PDCluster once it holds."""
        deadline, shown = time.monotonic() + READY_SECONDS, ""
        while time.monotonic() < deadline:
            cluster = self.get("pdc/demo")
            status = cluster.get("status", {})
            if status.get("observedGeneration") == cluster["metadata"]["generation"]:
                ready = next(c for c in status["conditions"] if c["type"] == "Ready")
                if ready["message"] != shown:
                    print(f"   Ready={ready['status']}: {(shown := ready['message'])}", flush=True)
                if ready["status"] == "True":
                    return cluster
                if ready["reason"] == "PodFailing" and "exited" in shown:
                    raise DemoError(shown)
            time.sleep(0.3)
        raise DemoError(f"not Ready after {READY_SECONDS} s: {shown}")

    def agent_counters(self, name: str, *labels: str) -> Counter[tuple[str, ...]]:
        """A counter of every agent, summed by `labels`."""
        totals: Counter[tuple[str, ...]] = Counter()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for pod in self.pods("agent"):
            ports = pod["spec"]["containers"][0]["ports"]
            port = next(entry["containerPort"] for entry in ports if entry["name"] == "metrics")
            with direct.open(f"http://{pod['status']['podIP']}:{port}/metrics", timeout=10) as page:
                families = list(text_string_to_metric_families(page.read().decode()))
            for sample in (s for family in families for s in family.samples if s.name == name):
                totals[tuple(sample.labels[label] for label in labels)] += int(sample.value)
        return totals

    def tcp_bytes(self) -> int:
        return self.agent_counters("datadist_transfer_bytes_total", "path")["tcp",]

    def engine_processes(self) -> set[tuple[str, str]]:
        return {
            (pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["containerID"])
            for pod in self.pods("engine")
        }


def chat_across_nodes(cluster: Cluster, client: openai.OpenAI, model: str) -> None:
    node = {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in cluster.pods("engine")}
    # The router takes the prefill instances in turn, and one of them may share decode's node.
    for _ in node:
        before = cluster.tcp_bytes()
        print(f"> {QUESTION}")
        stream = client.chat.completions.create(
            model=model,
            messages=[{"role": "user", "content": QUESTION}],
            max_tokens=48,
            temperature=0,
            stream=True,
        )
        for chunk in stream:
            print(chunk.choices[0].delta.content or "", end="", flush=True)
        prefill, decode = (stream.response.headers[f"x-pd-{r}"] for r in ("prefill", "decode"))
        print(f"\n   prefill: {prefill} on {node[prefill]}; decode: {decode} on {node[decode]}")
        if crossed := cluster.tcp_bytes() - before:
            print(f"   {crossed:,} bytes of KV crossed between the nodes over TCP")
            return
        print("   The KV was copied within the node. Once more, for the other prefill instance:")
    raise DemoError("no KV crossed between the nodes")


def flip_under_load(cluster: Cluster, client: openai.OpenAI, model: str) -> None:
    def complete() -> str:
        reply = client.chat.completions.create(
            model=model,
            messages=[{"role": "user", "content": "Name the three primary colours."}],
            max_tokens=6,
            temperature=0,
        )
        return reply.choices[0].message.content or ""

    def keep_asking() -> list[str]:
        answers = []
        while not stop.is_set():
            answers.append(complete())
        return answers

    expected, processes, stop = complete(), cluster.engine_processes(), threading.Event()
    with ThreadPoolExecutor(LOAD_CLIENTS) as pool:
        clients = [pool.submit(keep_asking) for _ in range(LOAD_CLIENTS)]
        try:
            time.sleep(3)
            cluster.show("patch", "pdc", "demo", "--type=merge", "-p", FLIP)
            started = time.monotonic()
            cluster.wait_ready()
            seconds = time.monotonic() - started
            time.sleep(3)
        finally:
            stop.set()
    # A failed request raises here.
    answers = [answer for finished in clients for answer in finished.result()]
    wrong = sum(answer != expected for answer in answers)
    restarted = len(processes - cluster.engine_processes())
    print(f"   Ready again after {seconds:.1f} s, with {restarted} engines restarted")
    print(f"   {len(answers)} requests answered meanwhile, {wrong} of them differently")
    if wrong or restarted:
        raise DemoError("the flip disturbed serving")


def tour(cluster: Cluster) -> None:
    heading("Apply a PDCluster: 2 prefill + 1 decode")
    cluster.show("apply", "-f", "examples/pdcluster.yaml")
    demo = cluster.wait_ready()
    cluster.show("get", "pdc,pdi")
    client = openai.OpenAI(
        base_url=f"{demo['status']['url']}/v1",
        api_key="unused",
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )
    heading("Stream a chat answer")
    chat_across_nodes(cluster, client, demo["spec"]["model"]["name"])
    heading("Change to 1 prefill + 2 decode, under load")
    flip_under_load(cluster, client, demo["spec"]["model"]["name"])
    cluster.show("get", "pdc,pdi")
    heading("The agents' status codes (datadist_status_total)")
    counters = cluster.agent_counters("datadist_status_total", "operation", "code")
    for (operation, code), count in sorted(counters.items()):
        print(f"   {operation:<16}{code:<26}{count:>5}")


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    started = time.monotonic()
    state = Path(tempfile.mkdtemp(prefix="pdcluster-demo-"))
    interrupted = False
    try:
        heading("Start a local Kubernetes cluster of two nodes, and install the chart")
        up = [*PDCLUSTER, "local", "up", f"--state={state}", "--nodes=2"]
        subprocess.run(up, check=True, stdout=subprocess.DEVNULL)
        tour(Cluster(state))
    except (DemoError, openai.OpenAIError, subprocess.CalledProcessError) as error:
        sys.exit(f"The demo failed: {error}\nThe logs are in {state}")
    except KeyboardInterrupt:
        interrupted = True
    finally:
        heading("Clean up")
        down = [*PDCLUSTER, "local", "down", f"--state={state}"]
        subprocess.run(down, check=True, stdout=subprocess.DEVNULL, start_new_session=True)
    shutil.rmtree(state)
    if interrupted:
        sys.exit(130)
    print(
        f"Done in {time.monotonic() - started:.0f} s. To keep a cluster up and play with it:\n"
        "  .venv/bin/pdcluster local up    # then run the two exports that it prints\n"
        "  kubectl apply -f examples/pdcluster.yaml\n"
        "  kubectl get pdc --watch\n"
        "  .venv/bin/pdcluster local down"
    )


if __name__ == "__main__":
    main()
