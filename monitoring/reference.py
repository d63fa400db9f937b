"""docs/metrics.md."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from string import Template

from grafana_foundation_sdk.models.dashboard import Dashboard, Panel

from monitoring.alerts import ALERTS
from monitoring.catalog import Entry, catalog

TEMPLATE = Path(__file__).with_name("reference.md")


def page(boards: Iterable[Dashboard]) -> str:
    alerts = (
        (f"[{a.name}](runbook.md#{a.name.lower()})", a.severity, f"{a.minutes} min", a.summary)
        for a in ALERTS
    )
    text = Template(TEMPLATE.read_text()).substitute(
        dashboards=_table(("Dashboard", "Panels"), map(_board_row, boards)),
        alerts=_table(("Alert", "Severity", "After", "Meaning"), alerts),
        metrics="\n\n".join(_section(title, entries) for title, entries in catalog().items()),
    )
    return f"<!-- Written by `python -m monitoring` from monitoring/reference.md. -->\n\n{text}"


def _board_row(board: Dashboard) -> tuple[str, str]:
    titles = (panel.title or "" for panel in board.panels or () if isinstance(panel, Panel))
    return board.title or "", "; ".join(titles)


def _section(title: str, entries: list[Entry]) -> str:
    rows = (
        (f"`{e.name}`", e.kind, ", ".join(f"`{label}`" for label in e.labels), e.meaning)
        for e in entries
    )
    return f"### {title}\n\n{_table(('Metric', 'Type', 'Labels', 'Meaning'), rows)}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
