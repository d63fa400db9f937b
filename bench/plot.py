"""Draws the bandwidths of a results file. Runs in the peers' environment, which has matplotlib."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

from bench.workload import PULL_BYTES, size_name

PANELS = {"tcp": "Between processes, over TCP", "node": "On one node"}


def main() -> None:
    results, picture = json.loads(Path(sys.argv[1]).read_text()), sys.argv[2]
    shown = [part for part in PANELS if part in results]
    figure = Figure(figsize=(5.5 * len(shown), 4.5), layout="constrained")
    for part, axes in zip(shown, figure.subplots(1, len(shown), squeeze=False)[0], strict=True):
        for name, rates in results[part].items():
            line = "--" if name.startswith("Limit") else "o-"
            width = 2.5 if name.startswith("datadist") else 1.2
            axes.plot(list(map(size_name, PULL_BYTES)), rates, line, linewidth=width, label=name)
        axes.set(title=PANELS[part], xlabel="Block size", ylabel="GB/s", ylim=0)
        axes.legend(
            loc="upper center",
            bbox_to_anchor=(0.5, -0.15),
            ncols=3,
            fontsize="small",
            frameon=False,
        )
    figure.savefig(picture)


if __name__ == "__main__":
    main()
