"""Programs that the chart's hooks run to completion."""
