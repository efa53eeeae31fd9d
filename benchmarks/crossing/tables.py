"""Print the tables that the docs show, from the trials' results: `python -m benchmarks.crossing.tables`."""

import json
from pathlib import Path
from statistics import fmean

RESULTS = Path(__file__).parent / "results"
SETTINGS = {"people-6": "135M, 6 names", "people-40": "135M, 40 names", "360m": "360M, 20 names"}
DEPTHS = (3, 8, 12)
RATES = {"step_accuracy": "Steps right", "success": "All steps right"}


def by_depth(name):
    trial = json.loads((RESULTS / f"{name}.json").read_text())
    return {each["depth"]: each for each in (*trial["early"], trial)}


def design(arm):
    return f"chunk {arm['policy']['chunk']}" if arm["policy"].get("chunk") else "one agent"


def hands_off(arm, depth):
    return (arm["policy"].get("chunk") or depth) < depth


def arms_of(trial):
    """Before its first handoff a chain is one agent, and would count that agent's miss twice."""
    baseline, *others = trial["arms"]
    return [baseline, *(arm for arm in others if hands_off(arm, trial["depth"]))]


def rate(estimate):
    return f"{100 * estimate['value']:.1f} ({100 * estimate['low']:.0f}-{100 * estimate['high']:.0f})"


def gain(estimate):
    return f"{100 * estimate['value']:+.1f} ({100 * estimate['low']:.1f} to {100 * estimate['high']:.1f})"


def forecast_gain(trial, comparison):
    return 100 * (
        trial["arms"][comparison["arm"]]["forecast"]["value"] - trial["arms"][0]["forecast"]["value"]
    )


def markdown(header, rows):
    lines = [" | ".join(map(str, cells)) for cells in (header, *rows)]
    return "\n".join([f"| {lines[0]} |", "|---" * len(header) + "|", *(f"| {line} |" for line in lines[1:])])


def arm_cells(arm):
    return [design(arm), *(rate(arm[side][key]) for key in RATES for side in ("forecasts", "observations"))]


ARM_HEADER = ["Design", "Steps right: forecast", "Observed", "All steps right: forecast", "Observed"]


def rates_table():
    rows = [
        [label, depth, *arm_cells(arm)]
        for name, label in SETTINGS.items()
        for depth in DEPTHS
        for arm in arms_of(by_depth(name)[depth])
    ]
    return markdown(["Setting", "Depth", *ARM_HEADER], rows)


def chunks_table():
    (trial,) = by_depth("chunks").values()
    gains = ["", *(gain(comparison["gain"]) for comparison in trial["comparisons"])]
    rows = [[*arm_cells(arm), lead] for arm, lead in zip(trial["arms"], gains, strict=True)]
    return markdown([*ARM_HEADER, "Observed gain over chunk 2"], rows)


def gains_table():
    """The last arm of each trial against one agent, at every depth that was forecast."""
    trials = [by_depth(name) for name in SETTINGS]
    header, rows = ["Depth"], []
    for label, trial in zip(SETTINGS.values(), trials, strict=True):
        header += [f"{label}, {design(trial[DEPTHS[-1]]['arms'][-1])}: forecast", "Observed"]
    for depth in trials[0]:
        cells = [depth]
        for trial in (each[depth] for each in trials):
            last = trial["comparisons"][-1]
            shown = [f"{forecast_gain(trial, last):+.1f}", gain(last["gain"])]
            cells += shown if hands_off(trial["arms"][-1], depth) else ["", ""]
        rows.append(cells)
    return markdown(header, rows)


def summary_table():
    groups = {label: [by_depth(name)[depth] for depth in DEPTHS] for name, label in SETTINGS.items()}
    groups["135M, 40 names, three chunks"] = list(by_depth("chunks").values())
    groups["**All**"] = [trial for trials in groups.values() for trial in trials]
    rows = []
    for label, trials in groups.items():
        arms = [arm for trial in trials for arm in arms_of(trial)]
        cells = [label, len(arms)]
        for key in RATES:
            misses = [
                100 * abs(arm["forecasts"][key]["value"] - arm["observations"][key]["value"]) for arm in arms
            ]
            cells += [f"{fmean(misses):.1f}", f"{max(misses):.1f}"]
        separated = [
            forecast_gain(trial, comparison) * comparison["gain"]["value"] > 0
            for trial in trials
            for comparison in trial["comparisons"]
            if comparison["p_value"] < 0.05
        ]
        rows.append([*cells, f"{sum(separated)} of {len(separated)}"])
    misses = [cell for name in RATES.values() for cell in (f"{name}: mean miss", "Largest")]
    return markdown(["Setting", "Forecasts", *misses, "Right winner, where p < .05"], rows)


TABLES = (summary_table, rates_table, gains_table, chunks_table)

if __name__ == "__main__":
    print("\n\n".join(table() for table in TABLES))
