"""Each generated file, with the text that it should have."""

import json
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from monitoring import alerts, reference
from monitoring.dashboards import links, nodes, serving

ROOT = Path(__file__).parent.parent
DASHBOARDS = ROOT / "charts/pdcluster/dashboards"
RULES = ROOT / "charts/pdcluster/alerts/rules.yaml"
REFERENCE = ROOT / "docs/metrics.md"


def generated() -> dict[Path, str]:
    boards = {"serving": serving.build(), "links": links.build(), "nodes": nodes.build()}
    files = {
        DASHBOARDS / f"{name}.json": json.dumps(board, cls=JSONEncoder, indent=2) + "\n"
        for name, board in boards.items()
    }
    return files | {RULES: alerts.rule_file(), REFERENCE: reference.page(boards.values())}
