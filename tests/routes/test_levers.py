"""The total, each lever, the sub-agents and a change of setting, on made-up runs whose true bill is known."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from pytest import approx

import handofftax
from benchmarks.transcripts import levers, worlds
from benchmarks.transcripts.teams import SUBAGENT, Team
from benchmarks.transcripts.worlds import World
from handofftax.advice.recorded import savings
from tests.data.readers.samples import write
from tests.report.pages import charts, sections, words
from tests.routes.tables.test_savings import codex_run
from tests.routes.test_real_tax import RATES, advise, session

PAUSING = Team(World(runs=30, pauses=0.12), delegations=2)
STEADY = Team(World(runs=30, pauses=0.003, hour_cache=True), replace(SUBAGENT, pauses=0.25), delegations=2)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    return tmp_path / "runs"


@pytest.fixture(scope="module")
def advised(tmp_path_factory):
    def on(team):
        place = tmp_path_factory.mktemp("team")
        return handofftax.advise(team.write(0, place / "runs"), study=place / "study")

    return {team: on(team) for team in (PAUSING, STEADY)}


def lever(advice, name):
    return next(each for each in advice.levers if each.name == name)


def said(advice):
    return " ".join(str(advice).split())


@pytest.mark.parametrize(
    ("team", "main", "side"), [(PAUSING, "1h", None), (STEADY, "5m", "1h")], ids=["1h", "5m"]
)
def test_each_lever_and_their_combination_are_within_two_points(advised, team, main, side):
    advice = advised[team]
    forecasts = list(levers.forecasts(team, advice))
    assert {"cache_lifetime", "first_prompt", "subagent_model", "combined"} <= {each[0] for each in forecasts}
    for name, saving, other in forecasts:
        truth = team.saving(other, 0)
        assert saving.value == approx(truth, abs=0.02) and saving.low < truth < saving.high, name

    first, pasted = advice.levers[0], json.loads(advice.setting.text)
    assert (first.name, first.value, first.advised, first.changes_work) == (
        "cache_lifetime",
        main,
        True,
        False,
    )
    assert (pasted["promptCacheTtl"], pasted.get("subagentPromptCacheTtl")) == (main, side)
    assert pasted.items() <= json.loads(handofftax.export(advice.study, to="claude-code").text).items()
    assert not any(lever(advice, name).advised for name in ("first_prompt", "subagent_model"))


def test_the_total_is_divided_without_a_rest_by_part_project_and_week(advised):
    advice = advised[PAUSING]
    assert advice.total_usd == approx(PAUSING.bill(0), rel=0.01)
    assert sum(advice.spending.values()) == approx(1, abs=1e-4)
    assert advice.spending["subagents"] == approx(advice.subagents.usd / advice.total_usd, abs=1e-5)
    for parts in (advice.by_agent, advice.by_project, advice.by_week):
        assert sum(each.usd for each in parts) == approx(advice.total_usd)
        assert sum(each.sessions for each in parts) == 30
    assert {each.name: each.sessions for each in advice.by_project} == {f"project-{n}": 10 for n in range(3)}
    assert [(each.name, each.sessions) for each in advice.by_week[:2]] == [
        ("2026-09-21", 7),
        ("2026-09-28", 7),
    ]
    page = Path(advice.report).read_text()
    assert "projects" in charts(page) and "subagents" in sections(page) and "Week beginning" in words(page)


def test_each_part_of_the_bill_is_charged_for_every_prompt_that_holds_it(folder):
    # The opening is 20,000 tokens. Each step adds a reply of 100 and a file of 1,000, and one comes late.
    calls = [
        worlds.Call(10.0 * n + 1000 * (n > 5), 20_000 + 1100 * n, 18_900 + 1100 * n, 100, ((n, 1000),))
        for n in range(11)
    ]
    calls[0], calls[6] = replace(calls[0], cached=0, fetched=()), replace(calls[6], cached=0)
    worlds.write_run(folder / "s.jsonl", World(), "s", calls)
    advice = advise(folder)
    carried = 10 * RATES["write"] + 45 * RATES["read"]
    parts = {
        "first_prompt": 20_000 * (RATES["write"] + 10 * RATES["read"]),
        "tool:Read": 1000 * carried,
        "own_words": 100 * carried + 1100 * RATES["output"],
        "expired_caches": 25_500 * (RATES["write"] - RATES["read"]),
    }
    dollars = {name: 1e6 * advice.total_usd * share for name, share in advice.spending.items()}
    assert dollars == approx(parts, rel=0.005)


def test_a_smaller_first_prompt_is_a_what_if_in_dollars(folder):
    session(folder, "one", 10**6, steps=50)
    advice = advise(folder)
    found = lever(advice, "first_prompt")
    assert (found.advised, found.usd) == (False, approx(10_000 * (3.75 + 49 * 0.3) / 1e6))
    assert "claudeMdExcludes" in said(advice)


def test_a_threshold_is_not_advised_for_a_saving_that_the_cache_lifetime_gives_anyway(folder):
    calls = [worlds.Call(600.0 * n, 30_000 + 1500 * n, 0, 200) for n in range(50)]
    for run in range(4):
        worlds.write_run(folder / f"{run}.jsonl", World(), f"s{run}", calls, began=1e5 * run)
    advice = advise(folder, thresholds="80k", reread_tokens=0)
    assert advice.thresholds[0].saving_low > 0.1 and lever(advice, "cache_lifetime").saving.value > 0.7
    assert not advice.choice.changes and json.loads(advice.setting.text) == {"promptCacheTtl": "1h"}
    assert said(advice).startswith("Have Claude Code keep its cache for an hour.")


def test_a_delegation_is_set_against_the_same_steps_in_its_parent(folder):
    session(folder, "parent", 10**6, steps=40)
    own = session(folder, "child", 10**6, day=105 / 86_400, steps=10)
    rows = [json.loads(line) for line in (folder / "child.jsonl").read_text().splitlines()]
    side = {"sessionId": "parent", "agentId": "a1", "isSidechain": True}
    (folder / "child.jsonl").write_text("".join(json.dumps(row | side) + "\n" for row in rows))
    found = advise(folder).subagents
    # The ten steps follow the parent's eleventh, at 45,000 tokens, and its other 29 carry what nine of them
    # added.
    read = 45_000 + sum(45_000 + 1500 * step for step in range(9)) + 29 * 13_500
    inline = (read * 0.3 + 13_500 * 3.75 + 10 * 200 * 15) / 1e6
    assert (found.runs, found.usd) == (1, approx(own))
    assert found.against_inline.value == approx(own / inline, rel=0.01)

    (folder / "parent.jsonl").unlink()
    orphaned = advise(folder, study="orphaned")
    assert orphaned.subagents.against_inline is None and "were not found" in said(orphaned)


def test_sub_agents_are_reported_by_type_with_the_compactions_that_they_spare(advised):
    advice = advised[PAUSING]
    found, truth = advice.subagents, PAUSING.against_inline(0)
    assert found.against_inline.value == approx(truth, rel=0.1) and found.compactions_spared > 0
    assert found.against_inline.low < truth < found.against_inline.high
    assert {(each.type, each.model) for each in found.kinds} == {
        ("Explore", worlds.MODEL),
        ("general-purpose", worlds.MODEL),
    }
    assert (sum(each.runs for each in found.kinds), sum(each.usd for each in found.kinds)) == approx(
        (found.runs, found.usd)
    )
    assert f"30 sessions and {found.runs} sub-agents" in said(advice) and "assumes" in said(advice)


def test_the_first_screen_has_the_total_three_changes_and_each_agents_setting(folder):
    replace(PAUSING, main=replace(PAUSING.main, runs=12, today=967_000, steps=200)).write(0, folder)
    write(folder, "c.jsonl", codex_run(10**6, 120)[0])
    advice = handofftax.advise(folder)
    claude, codex = advice.by_agent
    assert advice.total_usd == approx(claude.usd + codex.usd)
    page = words(Path(advice.report).read_text().partition("<nav")[0])
    for screen in (" ".join(" ".join(str(advice).splitlines()[:30]).split()), " ".join(page.split())):
        assert all(f"${usd:,.2f}" in screen for usd in (advice.total_usd, claude.usd, codex.usd))
        assert all(f"${each.usd:,.2f}" in screen for each in advice.levers[:3])
        assert "~/.claude/settings.json" in screen and "~/.codex/config.toml" in screen
        assert "promptCacheTtl" in screen and "model_auto_compact_token_limit" in screen
        assert f"at about {advice.policy.compact_at_tokens:,}" in screen
    assert "handofftax advise PATH/TO/runs --model" in words(Path(advice.report).read_text())


@pytest.mark.parametrize(("before", "after", "keep"), [(167_000, 128_000, True), (112_000, 155_000, False)])
def test_a_change_is_found_sized_and_set_beside_its_forecast(before, after, keep):
    earlier, later = (Team(World(runs=30, steps=160)).at(size) for size in (before, after))
    advice = levers.advise((earlier, "old"), (later, 0))
    change = advice.change
    assert (change.before, change.runs, change.keep) == (approx(before, rel=0.01), 30, keep)
    assert change.saving.value == approx(earlier.saving(later, 0), abs=0.02)
    assert change.forecast.value == approx(earlier.saving(later, "old"), abs=0.03)
    assert change.compactions.forecast == approx(change.compactions.seen, rel=0.15)
    assert change.restart_tokens.forecast == approx(change.restart_tokens.seen, rel=0.15)
    assert ("Keep the change" in said(advice)) == keep


def test_a_cache_lifetime_that_was_changed_is_sized_and_not_advised_again():
    earlier = Team(World(runs=10, pauses=0.15))
    later = earlier.with_settings({"promptCacheTtl": "1h"})
    advice = levers.advise((earlier, "old"), (later, 0))
    (change,) = advice.changes
    assert (advice.change, change.before, change.after, change.keep) == (None, "5m", "1h", True)
    assert change.saving.value == approx(earlier.saving(later, 0), abs=0.02)
    assert not lever(advice, "cache_lifetime").advised


def test_a_change_is_found_in_an_agent_that_did_not_spend_most(folder):
    for day in range(3):
        session(folder, f"s{day}", 167_000, day=day, steps=400)
    for day, size in ((1, 10**6), (2, 40_000)):
        lines = [line | {"timestamp": f"2026-06-0{day}T10:00:00Z"} for line in codex_run(size, 60)[0]]
        lines[0]["payload"]["id"] = f"c{day}"
        write(folder, f"c{day}.jsonl", lines)
    advice = handofftax.advise(folder)
    assert (advice.agent, advice.change.agent, advice.change.before) == ("claude-code", "codex", None)


@pytest.mark.parametrize("states_loads", [True, False])
def test_no_change_is_found_where_there_was_none(states_loads):
    for team in (levers.UNCHANGED["One setting"], levers.UNCHANGED["Half in a large window"]):
        assert not any(levers.finds_a_change(team, seed, states_loads=states_loads) for seed in range(12))


def test_runs_that_began_together_show_no_change(folder):
    for run, fires in enumerate([167_000] * 4 + [967_000] * 3):
        session(folder, f"s{run}", fires, steps=250)
    assert advise(folder).change is None


def test_a_sample_of_the_runs_gives_nearly_the_same_savings(advised, monkeypatch):
    whole = advised[PAUSING]
    monkeypatch.setattr(savings, "_ENOUGH_FOR_BILLS", (2000, 20))
    sampled = handofftax.plan(whole.study)
    assert sampled.total_usd == whole.total_usd and sampled.thresholds != whole.thresholds
    for own, row in zip(sampled.thresholds, whole.thresholds, strict=True):
        assert own.saving == approx(row.saving, abs=0.03) or row.saving < -0.1
    assert lever(sampled, "first_prompt").usd == approx(lever(whole, "first_prompt").usd, rel=0.25)


def test_since_keeps_only_the_later_runs(folder):
    for day in (0, 1, 20):
        session(folder, f"day{day}", 10**6, day=day, steps=20)
    assert (advise(folder).runs, advise(folder, since="2026-06-10").runs) == (3, 1)
    with pytest.raises(handofftax.BadInput, match="No run"):
        advise(folder, since="1d")
