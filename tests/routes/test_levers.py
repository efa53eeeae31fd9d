"""Each lever against made-up transcripts whose bill is known under every setting."""

import json
from dataclasses import replace

import pytest

import handofftax
from benchmarks.transcripts import worlds
from tests.routes.test_real_tax import advise, session

PAUSING = worlds.World(runs=40, pauses=0.12)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    return tmp_path / "runs"


def true_bill(world, threshold=None):
    plays = (worlds.play(world, f"0 {run}", threshold or world.today) for run in range(world.runs))
    return sum(worlds.dollars(world, calls) for calls in plays)


def lever(advice, name):
    return next(each for each in advice.levers if each.name == name)


@pytest.mark.parametrize(
    ("world", "better"),
    [(PAUSING, "1h"), (replace(PAUSING, pauses=0.003, hour_cache=True), "5m")],
    ids=["1h", "5m"],
)
def test_the_better_cache_lifetime_is_found_sized_and_combined_with_the_threshold(folder, world, better):
    advice = handofftax.advise(worlds.write(world, 0, folder))
    other, found = replace(world, hour_cache=better == "1h"), lever(advice, "cache_lifetime")
    truth = 1 - true_bill(other) / true_bill(world)
    assert (found.value, found.advised, found.changes_work, advice.levers[0]) == (better, True, False, found)
    assert (
        found.saving.value == pytest.approx(truth, abs=0.02) and found.saving.low < truth < found.saving.high
    )
    together = 1 - true_bill(
        other, advice.policy.compact_at_tokens if advice.choice.changes else None
    ) / true_bill(world)
    assert advice.combined.saving.value == pytest.approx(together, abs=0.02)
    assert json.loads(advice.setting.text)["promptCacheTtl"] == better
    exported = json.loads(handofftax.export(advice.study, to="claude-code").text)
    assert json.loads(advice.setting.text).items() <= exported.items()
    assert advice.total_usd == pytest.approx(true_bill(world), rel=0.01)


def test_a_smaller_first_prompt_is_a_what_if_in_dollars(folder):
    session(folder, "one", 10**6, steps=50)
    found = lever(advise(folder), "first_prompt")
    assert (found.advised, found.usd) == (False, pytest.approx(10_000 * (3.75 + 49 * 0.3) / 1e6))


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
    assert (found.runs, found.usd) == (1, pytest.approx(own))
    assert found.against_inline.value == pytest.approx(own / inline, rel=0.01)


def test_since_keeps_only_the_later_runs(folder):
    for day in (0, 1, 20):
        session(folder, f"day{day}", 10**6, day=day, steps=20)
    assert (advise(folder).runs, advise(folder, since="2026-06-10").runs) == (3, 1)
    with pytest.raises(handofftax.BadInput, match="No run"):
        advise(folder, since="1d")
