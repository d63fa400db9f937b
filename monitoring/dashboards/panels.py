"""The kinds of panel. Queries are given as a mapping from legend to expression."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import TypeVar

from grafana_foundation_sdk.builders import (
    common,
    prometheus,
    stat,
    statetimeline,
    table,
    timeseries,
)
from grafana_foundation_sdk.builders.dashboard import FieldColor, ThresholdsConfig
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from monitoring.dashboards.promql import quantile

DATASOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")

P = TypeVar("P", stat.Panel, statetimeline.Panel, table.Panel, timeseries.Panel)
# For each value of a query, its text and colour.
States = Mapping[int, tuple[str, str]]


def graph(
    title: str, description: str, unit: str, queries: Mapping[str, str], stacked: bool = False
) -> timeseries.Panel:
    panel = _titled(timeseries.Panel(), title, description).span(8).height(8).unit(unit).min(0)
    for ref_id, (legend, expression) in zip(ascii_uppercase, queries.items(), strict=False):
        panel.with_target(_query(expression, ref_id).range().legend_format(legend))
    stacking = options.StackingMode.NORMAL if stacked else options.StackingMode.NONE
    tooltip = common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI)
    return (
        panel.stacking(common.StackingConfig().mode(stacking))
        .fill_opacity(60 if stacked else 10)
        .legend(_legend())
        .tooltip(tooltip.sort(options.SortOrder.DESCENDING))
    )


def percentiles(title: str, description: str, buckets: str) -> timeseries.Panel:
    queries = {f"p{n}": quantile(n / 100, buckets) for n in (50, 95, 99)}
    return graph(title, description, "s", queries)


def number(
    title: str, description: str, unit: str, expression: str, red_from: float | None = None
) -> stat.Panel:
    steps = [model.Threshold(color="text" if red_from is None else "green")]
    if red_from is not None:
        steps.append(model.Threshold(red_from, "red"))
    return (
        _titled(stat.Panel(), title, description)
        .span(6)
        .height(4)
        .unit(unit)
        .with_target(_query(expression).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
    )


def timeline(
    title: str, description: str, legend: str, expression: str, states: States
) -> statetimeline.Panel:
    return (
        _titled(statetimeline.Panel(), title, description)
        .span(12)
        .height(8)
        .with_target(_query(expression).range().legend_format(legend))
        .mappings(_mappings(states))
        # Under the default scheme, thresholds would merge the states into one band.
        .color_scheme(FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("text"))
        .merge_values(True)
        .legend(_legend())
    )


def matrix(
    title: str, description: str, expression: str, axes: Sequence[str], states: States | None = None
) -> table.Panel:
    """The present values, with one label down the side and another across the top."""
    row, column = axes
    pivot = {"rowField": row, "columnField": column, "valueField": "Value", "emptyValue": "null"}
    panel = (
        _titled(table.Panel(), title, description)
        .span(12)
        .height(8)
        .with_target(_query(expression).instant().format(PromQueryFormat.TABLE))
        .with_transformation(model.DataTransformerConfig("groupingToMatrix", options=pivot))
    )
    if states:
        panel.mappings(_mappings(states)).override_by_field_type(
            "number",
            [model.DynamicConfigValue("custom.cellOptions", {"type": "color-background"})],
        )
        clear = [model.Threshold(color="transparent")]
        panel.thresholds(ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(clear))
    return panel


def _titled(panel: P, title: str, description: str) -> P:
    return panel.title(title).description(description).datasource(DATASOURCE)


def _query(expression: str, ref_id: str = "A") -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(DATASOURCE).expr(expression).ref_id(ref_id)


def _legend() -> common.VizLegendOptions:
    legend = common.VizLegendOptions().show_legend(True)
    return legend.display_mode(options.LegendDisplayMode.LIST).placement(
        options.LegendPlacement.BOTTOM
    )


def _mappings(states: States) -> list[model.ValueMapping]:
    results = {
        str(value): model.ValueMappingResult(text, color, index=index)
        for index, (value, (text, color)) in enumerate(states.items())
    }
    return [model.ValueMap(results)]
