"""Files that travel in the package. In a checkout they are links to the originals."""

from pathlib import Path

CHART = (Path(__file__).parents[1] / "chart").resolve()
EXAMPLE = Path(__file__).parents[1] / "example.yaml"
