"""The table of docs/evidence.md on branches: `python -m benchmarks.width.tables`."""

import json
from pathlib import Path

from benchmarks.crossing.tables import markdown, rate

HERE = Path(__file__).parent
WIDTHS = (2, 4)
DESIGNS = {"single": "One agent", "chain": "The best chain", "branches": "An agent for each branch"}


def read(name):
    return json.loads((HERE / f"{name}.json").read_text())


def branches_table():
    """Set the committed forecasts beside the trials. The last column is from the study of the other width."""
    rows = []
    for width, other in (WIDTHS, WIDTHS[::-1]):
        own, carried = read(f"forecasts/width-{width}"), read(f"forecasts/width-{other}-at-{width}")
        for (name, label), arm in zip(DESIGNS.items(), read(f"results/width-{width}")["arms"], strict=True):
            assert arm["policy"] == own[name]["policy"]
            cells = [
                rate(side[key])
                for key in ("step_accuracy", "success")
                for side in (own[name], arm["observations"])
            ]
            is_comparable = carried[name]["policy"] == arm["policy"]
            rows.append([width, label, *cells, rate(carried[name]["step_accuracy"]) if is_comparable else ""])
    header = ["Width", "Design", "Steps right: forecast", "Observed", "All steps right: forecast", "Observed"]
    return markdown([*header, "Steps right, forecast from the other width"], rows)


if __name__ == "__main__":
    print(branches_table())
