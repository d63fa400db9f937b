"""docs/reference.md says what the CRDs and the chart take."""

import json
import runpy
import tomllib
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts/pdcluster"
PAGE = (ROOT / "docs/reference.md").read_text()


def test_the_reference_is_current():
    assert runpy.run_path(ROOT / "docs/reference.py")["page"]() == PAGE, "run `make crds`"


def test_every_value_is_explained():
    rows = [row.split(" | ") for row in PAGE.partition("## Chart values")[2].splitlines()[4:]]
    explained = {row[0].strip("| `").split(".")[0] for row in rows}
    assert explained == json.loads((CHART / "values.schema.json").read_text())["properties"].keys()
    assert [row[0] for row in rows if not row[-1].strip(" |")] == []


def test_every_field_is_explained():
    rows = [row for row in PAGE.splitlines() if row.startswith("| `")]
    assert [row for row in rows if row.endswith("|  |")] == []


def test_the_chart_has_the_distributions_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == project["version"]
