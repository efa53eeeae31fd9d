"""Advice on transcripts charges what real compactions cost, and knows which setting is today's."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

import handofftax
from benchmarks.transcripts import experiments, worlds
from handofftax import Estimate
from handofftax.advice.choose import pick
from handofftax.advice.recorded.bills import bills_of
from handofftax.advice.recorded.experiments import Effect, pooled
from handofftax.core.calls import Spent
from handofftax.routes.transcripts.forecast import forecast_of
from handofftax.routes.transcripts.replay.findings import HandoffEffect
from handofftax.study.store import Study

RATES = {"read": 0.3, "write": 3.75, "output": 15.0}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    return tmp_path / "runs"


def session(folder, name, fires, *, day=0, steps=200, early=False):
    """Write a run of Claude Code that compacts at `fires` with no extra work, and return its true bill."""
    rows, load, cached, usd, written_at = [], 30_000, 0, 0.0, None
    own, began = {"sessionId": name}, datetime(2026, 6, 1, tzinfo=UTC) + timedelta(days=day)
    for step in range(steps):
        if early and fires >= 167_000 and written_at is None and load >= 0.8 * (fires + 13_000):
            written_at = load
        if load >= fires:
            marks = {"trigger": "auto", "preTokens": load, "precomputed": bool(written_at)}
            rows.append(own | {"type": "system", "subtype": "compact_boundary", "compactMetadata": marks})
            rows.append(
                own | {"type": "user", "isCompactSummary": True, "message": {"content": "sum " * 3000}}
            )
            usd += (written_at or load) * RATES["read"] + 3000 * RATES["output"]
            load, cached, written_at = 40_000 + load - (written_at or load), 16_000, None
        usage = {"input_tokens": 0, "cache_read_input_tokens": cached, "output_tokens": 200}
        usage["cache_creation_input_tokens"] = load - cached
        said = {"id": f"{name}-{step}", "model": "claude-sonnet-4-5", "usage": usage, "content": []}
        time = (began + timedelta(seconds=10 * step)).isoformat()
        rows.append(own | {"type": "assistant", "timestamp": time, "message": said})
        usd += cached * RATES["read"] + (load - cached) * RATES["write"] + 200 * RATES["output"]
        cached, load = load, load + 1500
    if folder:
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return usd / 1e6


def advise(folder, **options):
    return handofftax.advise(folder, prices="input=3,output=15,cache_read=0.3,cache_write=3.75", **options)


def test_pooling_allows_for_the_spread_between_experiments_only_where_there_is_one():
    assert pooled([Effect(2, 1)] * 4) == pytest.approx((2, 0.5))
    assert pooled([Effect(0, 1e-3), Effect(4, 1e-3), Effect(8, 1e-3)]) == pytest.approx(
        (4, 4 * (4 / 3) ** 0.5), rel=1e-3
    )


@pytest.mark.parametrize("seed", [11, 12])
def test_on_runs_like_the_real_sweep_the_real_savings_are_held_and_no_low_threshold_is_advised(folder, seed):
    forecasts, advice = experiments.sweep(folder, seed)
    assert all(forecasts[size].low < real < forecasts[size].high for size, real in experiments.SWEEP.items())
    assert (advice.policy.compact_at_tokens or 10**6) >= 15_000


def test_a_stated_note_leaves_the_extra_work_as_it_was_and_a_stated_rereading_is_all_of_it(folder):
    table = experiments.write_sweep(folder / "calls.csv", 0)
    usual, noted, stated = (
        handofftax.fit(table, **own).restart for own in ({}, {"note_tokens": 200}, {"reread_tokens": 0})
    )
    assert (noted.regrowth_tokens, noted.reread_steps) == (usual.regrowth_tokens, usual.reread_steps)
    assert usual.regrowth_tokens.value > 0 and usual.reread_steps > 0 and usual.summary_hits_cache == 0
    assert (stated.regrowth_tokens.high, stated.reread_steps) == (0, 0)


def test_very_long_runs_still_get_a_large_saving_with_its_break_even_and_its_waiting(folder):
    advice = handofftax.advise(
        worlds.write(replace(worlds.World(), today=967_000, steps=300, runs=12), 0, folder)
    )
    choice, said = advice.choice, " ".join(str(advice).split())
    assert choice.saving.value > 0.35 and 0 < choice.break_even < 1 and choice.added_seconds > 0
    assert "holds only if the work does not suffer" in said and "of waiting" in said
    assert f"vanishes if {choice.break_even:.0%} of the added compactions" in said


def test_todays_setting_is_the_latest_and_its_saving_is_sized_by_a_replay(folder):
    for day in range(12):
        session(folder, f"old{day}", 167_000, day=day)
    bill = sum(session(folder, f"new{day}", 96_000, day=20 + day) for day in range(4))
    advice = advise(folder, reread_tokens=0)
    assert advice.today.compact_at_tokens == pytest.approx(96_000, rel=0.02)
    assert (advice.runs, advice.today.usd) == (4, pytest.approx(bill, rel=0.01))
    assert not advice.choice.changes
    assert (advice.change.date, advice.change.before) == ("2026-06-21", pytest.approx(167_000, rel=0.02))
    assert advice.change.saving.value == pytest.approx(1 - bill / 4 / session(None, "", 167_000), abs=0.02)


def test_runs_in_a_smaller_window_are_no_change_of_setting_and_no_higher_threshold_touches_them(folder):
    small = sum(session(folder, f"small{day}", 167_000, day=day) for day in range(16))
    for day in (2, 6, 10, 13):
        session(folder, f"large{day}", 967_000, day=day + 0.5, steps=400)
    advice = advise(folder, reread_tokens=0, thresholds="300k")
    assert (advice.change, advice.today.compact_at_tokens, advice.smaller_windows) == (None, None, 16)
    large = 4 * session(None, "", 300_000, steps=400)
    assert advice.thresholds[0].usd == pytest.approx(small + large, rel=0.02)


def test_a_tail_that_a_large_window_keeps_is_not_billed_to_low_thresholds(folder):
    today = sum(session(folder, f"s{run}", 367_000, steps=600, early=True) for run in range(4))
    advice = advise(folder, reread_tokens=0, thresholds="100k,250k")
    truth = [1 - 4 * session(None, "", size, steps=600, early=True) / today for size in (100_000, 250_000)]
    assert [row.saving for row in advice.thresholds[:2]] == pytest.approx(truth, abs=0.03)


def test_steps_that_the_recorded_compactions_added_are_not_charged_a_second_time(folder):
    for run in range(4):
        session(folder, f"s{run}", 120_000, steps=600)
    advice = advise(folder, thresholds="80k,120k")
    earlier, same = advice.thresholds[:2]
    assert advice.restart.reread_steps > 2 and same.saving == pytest.approx(0, abs=0.01)
    assert earlier.saving < advise(folder, thresholds="80k", reread_tokens=0).thresholds[0].saving - 0.03


def test_traces_with_no_cache_counts_are_billed_as_cached_where_the_provider_caches_unasked(folder):
    rows = "".join(f"a,{step},gpt-5,{2000 * step}\n" for step in range(1, 21))
    (folder / "calls.csv").write_text("session_id,step,model,prompt_tokens\n" + rows)
    fresh, cached = 40_000, 2000 * sum(range(20))
    assert handofftax.fit(folder).workload.usd == pytest.approx((fresh * 1.25 + cached * 0.125) / 1e6)


def test_dollars_for_a_part_of_the_runs_do_not_pass_for_the_bill(folder):
    for run in range(4):
        session(folder, f"s{run}", 167_000)
    for path in sorted(folder.iterdir())[1:]:
        path.write_text(path.read_text().replace("claude-sonnet-4-5", "acme-gateway-large"))
    advice = handofftax.advise(folder)
    assert (advice.today.usd, advice.total_usd, advice.warns("no_price")) == (None, None, True)


def test_a_replay_in_which_every_handoff_ruins_the_work_keeps_todays_setting(folder):
    for run in range(4):
        session(folder, f"s{run}", 967_000, steps=500)
    assert advise(folder, study="s").choice.changes
    all_five, none = Estimate(5.0, 4.8, 5.0), Estimate(0.0, 0.0, 0.0)
    ruin = HandoffEffect(
        policy=handofftax.Policy(note_tokens=300),
        cuts=20,
        changed=all_five,
        reread=none,
        leaked=0,
        by_action=(1.0,) * 5,
        tokens_shed=9000,
    )
    with Study.open("s") as study:
        recorded = bills_of(study.workload())
    found = SimpleNamespace(handoffs=(ruin,), loads=(), spent=Spent(), warnings=())
    forecast = forecast_of(recorded, found)
    assert pick(forecast, forecast.goal) == forecast.baseline
