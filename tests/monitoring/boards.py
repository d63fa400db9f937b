"""The dashboards as the chart ships them."""

import json

from monitoring.files import DASHBOARDS

BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(DASHBOARDS.glob("*.json"))}


def panels(board):
    return [panel for panel in board["panels"] if panel["type"] != "row"]


def queries(namespace=".*", cluster=".*"):
    """Each query by its panel's title and its legend, with variables filled in as Grafana does."""
    values = {"namespace": namespace, "cluster": cluster, "__rate_interval": "15s", "__range": "1h"}
    found = {}
    for board in BOARDS.values():
        for panel in panels(board):
            for target in panel["targets"]:
                query = target["expr"]
                for name, value in values.items():
                    query = query.replace(f"${name}", value)
                key = panel["title"], target.get("legendFormat", "")
                assert key not in found
                found[key] = query
    return found
