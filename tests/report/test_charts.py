"""What the charts plot, against the planner and against counts made here."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import handofftax
from handofftax.advice.results import Observed
from handofftax.reporting.charts import linear, logarithmic, share_axis
from handofftax.reporting.page.chunks import chunk_section
from handofftax.reporting.page.depth import depth_section
from handofftax.reporting.page.parts import last_part, short_command, without_paths
from handofftax.reporting.page.regime import attention_tax, break_even_ratio, regime_section
from handofftax.reporting.words.tables import worth_showing
from handofftax.routes.steps.page import graded_steps
from handofftax.study.configuration import load_configuration
from handofftax.study.store import Study


def straight(tax=0.02, slope=5e-6):
    return {
        "curve": {"kind": "linear", "g0": 0.002, "slope": slope},
        "base_tokens": 1000,
        "step_tokens": 400,
        "handoffs": [{"note_tokens": 300, "tax": tax}],
    }


def by_hand(depth, chunk):
    """The success of `straight()`, step by step."""
    loss = 0.02 * ((depth - 1) // chunk)
    for step in range(depth):
        loss += 0.002 + 5e-6 * (1000 + 300 * (step >= chunk) + 400 * (step % chunk + 1))
    return np.exp(-loss)


def test_the_depth_chart_plots_one_agent_and_the_best_chain():
    plan = handofftax.plan(straight(), depth=20)
    (chart,) = depth_section(plan).charts
    single, chain = (dict(line.points) for line in chart.lines)
    assert single == pytest.approx({depth: by_hand(depth, depth) for depth in single})
    best = {depth: max(by_hand(depth, chunk) for chunk in range(1, depth)) for depth in chain}
    assert chain == pytest.approx(best, abs=0.002)
    assert chain[20] == pytest.approx(plan.choice.success.value)
    assert chart.rules[0].x == min(depth for depth in best if best[depth] > single[depth])


def test_a_very_long_job_still_shows_its_crossover():
    (chart,) = depth_section(handofftax.plan(straight(), depth=20_000)).charts
    assert 0.1 < chart.x.place(chart.rules[0].x) < 0.5


def test_the_chunk_chart_plots_every_size():
    section = chunk_section(handofftax.plan(straight(), depth=20))
    expected = {chunk: by_hand(20, chunk) for chunk in range(1, 20)}
    assert dict(section.charts[0].lines[0].points) == pytest.approx(expected)
    near = [chunk for chunk, rate in expected.items() if rate >= max(expected.values()) - 0.01]
    assert f"from {near[0]} to {near[-1]} are within a point" in section.finding


def test_charts_of_step_accuracy_show_the_steps_that_whole_runs_got_right(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    handofftax.measure(
        "ledger", model="sim/cliff", depth=30, objective="step-accuracy", budget="500k", study="s"
    )
    before = handofftax.plan("s").single.observed or Observed(0, 0)
    one_agent = handofftax.trial("s", episodes=6).arms[0]
    plan = handofftax.plan("s")
    seen = plan.single.observed
    in_the_trial = (seen.steps_right - before.steps_right) / (seen.steps - before.steps)
    assert in_the_trial == pytest.approx(one_agent.observed.value) and in_the_trial < 1
    for section in (chunk_section(plan), depth_section(plan)):
        (rings,) = (dots for dots in section.charts[0].dots if dots.name == "Observed")
        assert (30, seen.steps_right / seen.steps) in [dot.at for dot in rings.dots]


def test_a_design_shows_its_runs_wherever_it_is_listed():
    plan = handofftax.plan(Path(__file__).parents[2] / "examples" / "rooms-135m")
    listed = {option.policy: option.observed for option in plan.options}
    assert plan.cheaper.option.observed is not None
    assert all(option.observed == listed[option.policy] for option in worth_showing(plan))


@pytest.mark.parametrize("depth", [5, 20, 101])
def test_the_map_has_its_border_where_the_planner_changes_its_mind(depth):
    profile = handofftax.plan(straight(), depth=depth).profile
    assert attention_tax(profile, depth) == pytest.approx([5e-6 * 400])
    border = 5e-6 * 400 * break_even_ratio(profile, profile.handoffs[0], depth)
    for tax, verdict, winner in ((0.99 * border, "chain", "a chain"), (1.01 * border, "single", "one agent")):
        plan = handofftax.plan(straight(tax), depth=depth)
        assert plan.verdict == verdict
        assert f"where {winner} wins" in regime_section(plan).finding


def test_a_flat_curve_lies_on_the_edge_of_the_map():
    (chart,) = regime_section(handofftax.plan(straight(slope=0), depth=20)).charts
    assert chart.held(chart.dots[-1].dots[0].at)[0] == 0


def test_the_bins_hold_every_graded_step_once(ledger):
    with Study.open(ledger.path.parent) as study:
        observations = study.observations(check="stationary")
        configuration = load_configuration(study, None)
        graded = graded_steps(study, configuration, observations)
        only_first = replace(observations, steps=observations.steps.where(observations.steps.generation == 0))
        assert graded_steps(study, configuration, only_first).after_handoff == []
    steps = observations.steps
    for points, rows in (
        (graded.by_check["stationary"], steps.generation == 0),
        (graded.after_handoff, steps.generation > 0),
    ):
        assert sum(point.observations for point in points) == (rows & (steps.failed >= 0)).sum() > 0
        for point in points:
            within = rows & (steps.load >= point.min_load) & (steps.load <= point.max_load)
            assert point.failures == (steps.failed[within] == 1).sum()


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e12, 1e12) | st.floats(0, 1), max_size=4))
def test_an_axis_holds_its_values_with_a_few_distinct_ticks(values):
    shares, positive = [v for v in values if 0 <= v <= 1], [v for v in values if v > 1e-12]
    axes = [(linear("", values), values), (logarithmic("", positive), positive)]
    for axis, held in (*axes, (share_axis("", shares, near_one=True), shares)):
        assert all(-1e-6 <= axis.place(value) <= 1 + 1e-6 for value in held)
        assert 2 <= len({words for _, words in axis.ticks}) == len(axis.ticks) <= 7


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("/home/ann/my tasks/stock.jsonl", "stock.jsonl"),
        ("local//home/ann/models/small.gguf", "local/small.gguf"),
        ("local/~/models/small/", "local/small"),
        (r"C:\Users\Ann B\task.py:stock", "task.py:stock"),
        ("data=/srv/rows.csv", "data=rows.csv"),
        ("../../home/ann/task.jsonl", "task.jsonl"),
        ("tasks/stock.jsonl", "tasks/stock.jsonl"),
        ("local/HuggingFaceTB/SmolLM2-135M-Instruct", "local/HuggingFaceTB/SmolLM2-135M-Instruct"),
        ("http://localhost:8000/v1", "http://localhost:8000/v1"),
    ],
)
def test_a_path_keeps_its_last_part(value, shown):
    assert last_part(value) == shown


def test_paths_are_found_in_sentences_and_commands():
    sentence = "Served by /opt/m/a.gguf (then local//opt/b.gguf), and/or http://host/v1/chat."
    assert without_paths(sentence) == "Served by a.gguf (then local/b.gguf), and/or http://host/v1/chat."
    assert short_command("/usr/bin/python '/home/a b/agent.py' --n 3") == "python agent.py --n 3"
