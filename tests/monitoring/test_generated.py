"""The generated files are fresh, well formed, and name only metrics that exist."""

import itertools
import re

import pytest
import yaml

from monitoring.alerts import ALERTS
from monitoring.catalog import catalog
from monitoring.files import DASHBOARDS, ROOT, generated
from tests.monitoring.boards import BOARDS, panels, queries
from tests.monitoring.prometheus import promtool

METRIC = re.compile(r"\b(?:pd_(?:router|engine|operator)|datadist|process)_\w+")


def declared():
    suffixes = {"histogram": ("", "_bucket", "_sum", "_count")}
    entries = itertools.chain.from_iterable(catalog().values())
    return {entry.name + end for entry in entries for end in suffixes.get(entry.kind, ("",))}


def test_no_generated_file_is_stale():
    files = generated()
    stale = [path.name for path, text in files.items() if path.read_text() != text]
    assert stale == [], "run `python -m monitoring`"
    assert set(DASHBOARDS.iterdir()) <= files.keys()


def test_every_query_is_promql(tmp_path):
    rules = [{"record": f"q{n}", "expr": query} for n, query in enumerate(queries().values())]
    (tmp_path / "rules.yaml").write_text(
        yaml.safe_dump({"groups": [{"name": "q", "rules": rules}]})
    )
    assert f"{len(rules)} rules found" in promtool("check", "rules", tmp_path / "rules.yaml")


def test_queries_alerts_and_the_runbook_name_only_declared_metrics():
    texts = [*queries().values(), *(alert.expr for alert in ALERTS)]
    texts.append((ROOT / "docs/runbook.md").read_text())
    assert set(METRIC.findall(" ".join(texts))) <= declared()


@pytest.mark.parametrize("name", ["serving", "links", "nodes"])
def test_a_dashboard_follows_its_variables_and_no_panels_overlap(name):
    board = BOARDS[name]
    assert [v["name"] for v in board["templating"]["list"]] == [
        "datasource",
        "namespace",
        "cluster",
    ]
    assert len({panel["id"] for panel in board["panels"]}) == len(board["panels"])
    cells = [
        (x, y)
        for place in (panel["gridPos"] for panel in board["panels"])
        for x in range(place["x"], place["x"] + place["w"])
        for y in range(place["y"], place["y"] + place["h"])
    ]
    assert sorted(cells) == list(itertools.product(range(24), range(len(cells) // 24)))
    for panel in panels(board):
        targets = panel["targets"]
        assert len({target["refId"] for target in targets}) == len(targets) > 0
        assert {part["datasource"]["uid"] for part in (panel, *targets)} == {"${datasource}"}
