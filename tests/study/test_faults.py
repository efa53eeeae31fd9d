"""Through the whole loop, faults change no grade."""

import asyncio
import random
import zlib

import pytest

from handofftax import measure
from handofftax.api.run import run
from handofftax.models import retry
from handofftax.study.store import Study
from tests.models.server import HANG_UP, ChatServer, Raw, error
from tests.study.stored import contents

FAULTS = [
    error(429, headers={"retry-after-ms": "1"}),
    error(500),
    error(500, "Context size has been exceeded."),
    error(529, type="overloaded_error"),
    Raw(200, {"error": {"code": 502, "message": "Upstream failed."}}),
    Raw(200, "null"),
    Raw(502, "<html>Bad gateway</html>"),
    HANG_UP,
]


def adding(call):
    """Right most of the time, and a function of the whole prompt, so that any slip in a history shows."""
    luck = zlib.crc32(str(call.messages).encode())
    if "handoff note" in call.last:
        return f"The note of {luck}."
    total = sum(map(int, call.last.partition("?")[0].split("+")))
    return f"ANSWER: {total + (luck % 5 == 0)}"


def sums(seed):
    from handofftax.tasks.base import Episode, Step

    return Episode("Add.", [Step(f"{seed}+{n}? " + "So it goes. " * 60, str(seed + n)) for n in range(12)])


@pytest.mark.parametrize("provider", ["openai", "anthropic", "ollama"])
def test_three_requests_in_ten_fail_more_at_high_load_and_the_grades_are_a_clean_runs(
    provider, tmp_path, monkeypatch
):
    monkeypatch.setattr(retry, "FIRST_PAUSE", 0.0002)
    luck = random.Random(0)

    async def faulty(call):
        await asyncio.sleep(luck.random() / 500)
        return luck.choice(FAULTS) if luck.random() < 0.12 + call.prompt_tokens / 4500 else adding(call)

    for name, script in (("clean", adding), ("faulty", faulty)):
        with ChatServer(script) as server:
            options = {"model": f"{provider}/x", "base_url": server.url, "study": tmp_path / name}
            for policy in ({}, {"chunk": 5}):
                done = run(sums, policy=policy, episodes=12, concurrency=8, **options)
    assert contents(tmp_path / "faulty") == contents(tmp_path / "clean")
    assert 0 < done.succeeded < 12 and done.spent.faults > 0
    assert server.served_calls == len(contents(tmp_path / "clean")["calls"])
    assert 1 - server.served_calls / len(server.calls) > 0.3


def test_a_window_that_cuts_in_silence_ends_runs_and_grades_nothing_beyond_it(tmp_path):
    def forgetful(call):
        if call.prompt_tokens <= 1500:
            return adding(call)
        return call.answer("ANSWER: lost", prompt_tokens=1400)

    with ChatServer(forgetful) as server:
        done = measure(
            sums, model="openai/x", base_url=server.url, study=tmp_path, budget="150k", method="paper"
        )
    with Study.open(tmp_path) as study:
        seen = study.observations()
    assert 1300 < seen.window == seen.steps.load.max() <= 1500
    assert not any("lost" in row for row in contents(tmp_path)["grades"])
    assert done.spent.prompt_tokens == server.served_prompt_tokens


def test_what_was_settled_is_shown_and_holds_when_the_study_is_resumed(tmp_path):
    def fussy(call):
        if "temperature" in call.body and not call.number:
            return error(404, "No endpoints found that can handle the requested parameters.")
        return call.answer(adding(call)) | {"provider": "Together"}

    with ChatServer(fussy) as server:
        options = {"model": "openrouter/x", "base_url": server.url, "temperature": 0.7, "study": tmp_path}
        for episodes in (1, 1, 2):
            done = run(sums, policy={}, episodes=episodes, depth=2, **options)
            shown = " ".join(warning.message for warning in done.warnings)
            assert "temperature" in shown and "Together" in shown
    assert ["temperature" in call.body for call in server.calls] == [True] + [False] * 4
    assert [call.body["provider"].get("only") for call in server.calls[2:]] == [["Together"]] * 3
