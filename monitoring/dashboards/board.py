"""What every dashboard has: variables, links to the others, and rows of panels."""

from collections.abc import Mapping, Sequence

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import dashboard as model

from monitoring.dashboards.panels import DATASOURCE

TAG = "pdcluster"

Row = Sequence[Builder[model.Panel]]
Rows = Mapping[str, Row]


def board(name: str, title: str, rows: Rows) -> model.Dashboard:
    others = dashboard.DashboardLink(TAG).type(model.DashboardLinkType.DASHBOARDS).tags([TAG])
    clusters = 'pd_operator_instances{namespace=~"$namespace"}'
    builder = (
        dashboard.Dashboard(f"pdcluster / {title}")
        .uid(f"pdcluster-{name}")
        .tags([TAG])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.include_vars(True).keep_time(True))
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        .with_variable(_choice("namespace", "label_values(pd_operator_instances, namespace)"))
        .with_variable(_choice("cluster", f"label_values({clusters}, pdcluster)"))
    )
    for row, panels in rows.items():
        builder.with_row(dashboard.Row(row))
        for panel in panels:
            builder.with_panel(panel)
    built = builder.build()
    for number, placed in enumerate(built.panels or (), 1):
        placed.id_val = number
    return built


def _choice(name: str, query: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(name.capitalize())
        .datasource(DATASOURCE)
        .query(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        # Not the list of values: that comes from the operator, which may be away.
        .all_value(".*")
        .current(model.VariableOption(selected=True, text="All", value="$__all"))
    )
