"""Forecast savings and the handoff tax in tokens, against runs whose true bill is known."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from benchmarks.transcripts import worlds
from benchmarks.transcripts.worlds import BROKEN, WORLDS, World
from handofftax import advise, fit
from handofftax.advice.recorded import savings
from handofftax.advice.recorded.rereading import excess_after_cuts
from handofftax.advice.recorded.steps import Steps
from handofftax.data.readers.dataset import ReadOptions, read_dataset
from handofftax.data.readers.distinct import DistinctCalls
from handofftax.data.readers.transcripts import claude_code
from tests.data.readers.samples import DATA, codes, needs_data, write
from tests.data.readers.sessions import claude_reply, claude_user, codex_count, codex_line, codex_says

SIZES = (96_000, 128_000, 160_000)


def forecast(tmp_path, world, **options):
    world = replace(world, runs=min(world.runs, 40))
    found = fit(worlds.write(world, 0, tmp_path), thresholds=SIZES, **options)
    return found, found.thresholds[:-1], worlds.true_savings(world, 0, SIZES)


@pytest.mark.parametrize("name", WORLDS)
def test_savings_are_within_three_points_and_covered(tmp_path, name):
    found, rows, truth = forecast(tmp_path, WORLDS[name])
    assert [row.saving for row in rows] == approx(truth, abs=0.03)
    assert all(row.saving_low <= own <= row.saving_high for row, own in zip(rows, truth, strict=True))
    # Until enough compactions are seen, the steps that real experiments found are expected too.
    assert (found.restart.reread_steps > 0) == (
        WORLDS[name].rereads_in_own_steps or found.restart.compactions < 20
    )
    assert ("few_compactions" in codes(found)) == (found.restart.compactions < 20)


def test_with_no_compaction_to_go_by_the_interval_holds_twice_the_usual_rereading(tmp_path):
    world = BROKEN["never compacted, and re-reads twice the usual"]
    found, rows, truth = forecast(tmp_path, world)
    assert found.restart.compactions == 0
    assert all(row.saving_low <= own < row.saving for row, own in zip(rows, truth, strict=True))
    told, rows, _ = forecast(tmp_path, world, restart_tokens=39_500, reread_tokens=22_000)
    assert [row.saving for row in rows] == approx(truth, abs=0.02)
    assert "few_compactions" not in codes(told)


@pytest.mark.parametrize("reread", [0, 9000])
def test_the_tax_is_measured_over_what_is_read_twice_anyway(tmp_path, reread):
    restart = forecast(tmp_path, World(reread=reread, steps=200))[0].restart
    assert restart.compactions >= 20
    assert (restart.tokens, restart.note_tokens) == (approx(39_500, rel=0.05), approx(3500, rel=0.1))
    assert restart.reread_tokens.low <= reread <= restart.reread_tokens.high
    assert restart.reread_tokens.high - restart.reread_tokens.low < 5000


def test_a_sample_of_many_runs_gives_the_same_intervals(tmp_path, monkeypatch):
    folder = worlds.write(World(runs=90, steps=90, today=967_000), 0, tmp_path)
    whole = fit(folder, thresholds=SIZES).thresholds
    monkeypatch.setattr(savings, "_ENOUGH_FOR_DOUBT", (3000, 30))
    sampled = fit(folder, thresholds=SIZES).thresholds
    assert sampled != whole
    for row, own in zip(whole, sampled, strict=True):
        assert own.saving == row.saving
        assert (own.saving_low, own.saving_high) == approx((row.saving_low, row.saving_high), abs=0.02)


def at_fake_cuts(path, seed=0):
    """One in the later half of each long run that never compacted."""
    steps, rng = Steps.of(read_dataset([path], ReadOptions()).runs), np.random.default_rng(seed)
    steps = Steps.of(steps.runs.take((np.bincount(steps.run, steps.runs.compacted) == 0)[steps.run]))
    for first, depth in zip(steps.firsts, steps.depths, strict=True):
        if depth >= 60:
            steps.runs.compacted[first + rng.integers(depth // 2, depth - 10)] = True
    return excess_after_cuts(Steps(steps.runs, steps.summaries))


def test_nothing_is_found_at_fake_cuts(tmp_path):
    for excess in at_fake_cuts(worlds.write(WORLDS["never compacted"], 0, tmp_path)):
        assert excess.cuts > 20
        assert abs(excess.mean) < 2 * excess.variance**0.5


@needs_data
def test_public_runs_read_again_after_real_cuts_and_not_after_fake_ones(monkeypatch):
    # ccusage takes the output as it is logged, and misses sub-agents that only report their progress.
    monkeypatch.setattr(DistinctCalls, "undercounted", lambda _, rows: rows < 0)
    monkeypatch.setattr(claude_code, "_relayed_by", lambda *_: None)
    path = DATA / "transcripts" / "claude-code-cli"
    found = fit(path, thresholds="32k,48k,112k")
    assert found.workload.usd == approx(1242.43, abs=0.01)  # As ccusage bills them.
    assert (found.restart.tokens, found.restart.reread_steps) == (51_665, 0)
    assert 2000 < found.restart.reread_tokens.low < 5800 < found.restart.reread_tokens.high
    assert [(row.too_low, row.saving_high > 0) for row in found.thresholds[:3]] == [
        *[(True, False)] * 2,
        (False, True),
    ]
    fake = at_fake_cuts(path).fetched
    assert abs(fake.mean) < min(2 * fake.variance**0.5, 500)


def claude_run(loads, session="s", model="claude-opus-4-6"):
    for n, (before, load) in enumerate(zip([0, *loads], loads, strict=False)):
        if load < before:
            yield {"type": "system", "subtype": "compact_boundary", "sessionId": session}
            yield claude_user("Note" * 3700, isCompactSummary=True, sessionId=session)
        reply = claude_reply(f"{session}{n}", load, cached=before * (load > before), sessionId=session)
        reply["message"]["model"] = model
        yield reply


RESTARTS_AT_45K = [*range(26_000, 167_001, 3000), *range(45_000, 75_001, 3000)]


def test_no_saving_is_claimed_under_the_restart(tmp_path):
    found = fit(write(tmp_path, "s.jsonl", list(claude_run(RESTARTS_AT_45K))), thresholds="32k,48k,96k")
    assert (found.restart.tokens, found.restart.note_tokens, found.restart.compactions) == (45_000, 3700, 1)
    assert [row.too_low for row in found.thresholds] == [True, True, False, False]
    assert [row.saving_high <= 0 for row in found.thresholds[:3]] == [True, True, False]
    assert "too low" in str(found)


def test_prices_get_the_models_cache_rate_and_a_model_with_no_price_is_named(tmp_path):
    path = write(tmp_path, "s.jsonl", list(claude_run([20_000, 40_000])))
    assert fit(path, prices="5,25").workload.usd == approx((40_000 * 5 + 20_000 * 0.5 + 20 * 25) / 1e6)
    write(tmp_path, "t.jsonl", list(claude_run([20_000], "t", "claude-unheard-of")))
    found = fit(tmp_path)
    assert found.workload.usd == approx((40_000 * 5 + 20_000 * 0.5 + 20 * 25) / 1e6)
    assert "claude-unheard-of, so dollars leave out 25%" in " ".join(w.message for w in found.warnings)


def test_one_hour_writes_cost_twice_the_input(tmp_path):
    usage = {"input_tokens": 0, "cache_creation_input_tokens": 100_000, "output_tokens": 0}
    reply = claude_reply("m", 0, usage=usage | {"cache_creation": {"ephemeral_1h_input_tokens": 60_000}})
    reply["message"]["model"] = "claude-opus-4-6"
    assert fit(write(tmp_path, "s.jsonl", [reply])).workload.usd == approx(0.06 * 10 + 0.04 * 6.25)


def test_one_call_side_files_are_not_the_typical_run(tmp_path):
    write(tmp_path, "s.jsonl", list(claude_run(list(range(20_000, 80_000, 2000)))))
    (tmp_path / "s").mkdir()
    for name in "ab":
        write(tmp_path / "s", f"{name}.jsonl", [claude_reply(name, 1000, isSidechain=True, agentId=name)])
    found = fit(tmp_path).workload
    assert (found.runs, found.base_tokens, found.depth, len(found.first_runs[0].loads)) == (3, 20_000, 30, 30)


def codex_run(threshold, steps=31):
    """Its lines and its bill. A summary's call drops the tools, and shares only instructions with others."""
    lines = [codex_line("session_meta", id="s"), codex_line("turn_context", model="gpt-5.3-codex")]
    calls, load, cached, summaries = [], 10_000, 0, 0

    def call(item, *counts):
        calls.append(counts)
        lines.extend([item, codex_count(counts[0], sum(each[0] for each in calls), *counts[1:])])

    for step in range(steps):
        if load > threshold:
            call(codex_says("assistant", "A note."), load - 4000, 4400 * (summaries > 0), 800)
            lines.append(codex_line("compacted", message="A note."))
            load, cached, summaries = 10_800, 8500, summaries + 1
        call(
            codex_line("response_item", type="function_call", call_id=f"{step}", name="run"), load, cached, 12
        )
        load, cached = load + 1600, load
    return lines, sum((load - cached) * 1.75 + cached * 0.175 + out * 14 for load, cached, out in calls) / 1e6


@pytest.mark.parametrize("recorded", [16_000, 10**6])
def test_codexs_summaries_miss_the_cache_and_are_not_replayed_as_work(tmp_path, recorded):
    lines, today = codex_run(recorded)
    found = fit(write(tmp_path, "r.jsonl", lines), thresholds="16k,24k", note_tokens=800, reread_tokens=0)
    assert (found.workload.usd, found.workload.depth) == (approx(today), 31)
    assert found.workload.step_tokens == 1600
    truth = [1 - codex_run(size)[1] / today for size in (16_000, 24_000, 10**6)]
    assert [row.saving for row in found.thresholds] == approx(truth, abs=0.03)


def bill_with_a_tail(threshold, kept):
    """Of 60 steps. The summary's call is sent only what is dropped, and misses the cache."""
    usd, load, cached = 0, 4000, 0
    for _ in range(60):
        if load > threshold:
            usd += (load - 4000 - kept) * 2 + 800 * 10
            load, cached = 4000 + 800 + kept, 4000
        usd += (load - cached) * 2 + cached * 0.2
        load, cached = load + 2000, load
    return usd


@pytest.mark.parametrize(("agent", "kept"), [("pi", 19_000), ("openhands", 13_000)])
def test_a_tail_that_is_kept_is_not_summarised(tmp_path, agent, kept):
    path = write(tmp_path, "s.jsonl", list(claude_run(range(4000, 124_000, 2000))))
    prices = "input=2,output=10,cache_read=0.2,cache_write=2"
    stated = {"thresholds": "36k", "note_tokens": 800, "reread_tokens": 0}
    advice = advise(path, agent=agent, prices=prices, study=tmp_path / "s", **stated)
    truth = 1 - bill_with_a_tail(36_000, kept) / bill_with_a_tail(10**6, kept)
    assert advice.thresholds[0].saving == approx(truth, abs=0.03)
    assert advice.restart.tokens == 4800 + kept


def test_summaries_that_were_never_seen_may_be_short(tmp_path):
    lines, today = codex_run(10**6)
    row = fit(write(tmp_path, "r.jsonl", lines), thresholds="24k").thresholds[0]
    assert row.saving < 1 - codex_run(24_000)[1] / today < row.saving_high
