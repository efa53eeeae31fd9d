"""From a folder of transcripts to a setting, with no model."""

import json
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from pytest import approx

from benchmarks.transcripts import worlds
from handofftax import BadInput, advise
from handofftax.advice.recorded.experiments import SPOILED_SHARE, finished_saving
from handofftax.cli import execute
from handofftax.routes.transcripts.details import quality_command
from tests.cli.commands import as_json
from tests.data.readers import sessions
from tests.data.readers.samples import write
from tests.report.pages import charts, sections, words
from tests.routes.tables.test_savings import claude_run, codex_run

WORLD = worlds.World(runs=30, steps=160)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return worlds.write(WORLD, 0, tmp_path_factory.mktemp("sessions"), filler="secret ")


def test_advise_then_plan_report_and_export(folder, capsys):
    advice = as_json(capsys, "advise", folder, "--study", "s")
    assert (advice["basis"], advice["verdict"]) == ("cost", "undecided")
    assert [advice["choice"][name] for name in ("success", "step_accuracy")] == [None, None]
    size, saving = advice["choice"]["policy"]["compact_at_tokens"], advice["choice"]["saving"]
    chosen, *others = worlds.true_savings(WORLD, 0, [size, 67_000, 80_000, 96_000, 128_000])
    assert 0 < saving["low"] < chosen < saving["high"]
    # A lower threshold has a lower bill, but not by enough to pay for the runs that it may spoil.
    rows = advice["thresholds"]
    finished = {row["compact_at_tokens"]: row["saving"] - SPOILED_SHARE * row["exposure"] for row in rows}
    assert finished[size] > max(finished.values()) - 0.03 and max(others) > chosen
    assert advice["today"]["compact_at_tokens"] == approx(WORLD.today, rel=0.02)
    assert sum(advice["spending"].values()) == approx(1, abs=1e-4)
    assert advice["setting"]["agent"] == "claude-code"
    assert json.loads(advice["setting"]["text"])["autoCompactWindow"] == size + 33_000

    planned = as_json(capsys, "plan", "s")
    assert all(planned[key] == advice[key] for key in ("choice", "restart", "thresholds", "setting"))
    assert as_json(capsys, "export", "s", "--to", "policy") == advice["choice"]["policy"]
    assert execute(["export", "s", "--to", "claude-code"]) == 0
    printed = capsys.readouterr()
    assert (printed.out, "Quality was not measured" in printed.err) == (advice["setting"]["text"], True)
    assert execute(["export", "s", "--to", "codex"]) == 0
    assert "forecast for another agent" in capsys.readouterr().err

    assert execute(["report", "s", "--out", "page.html"]) == 0
    page = Path("page.html").read_text()
    assert (sections(page), charts(page)) == (
        ["levers", "bill", "run", "spending", "next"],
        ["bill", "load", "spending"],
    )
    assert f"Have Claude Code compact at {size:,} tokens" in words(page)
    assert "Quality was not measured" in words(page)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_session_of_dozens_of_compactions_has_a_positive_cost_under_every_threshold(tmp_path):
    worlds.write(worlds.World(runs=1, steps=2000), 1, tmp_path / "long")
    advice = advise(tmp_path / "long", study="s", window=1_000_000)
    rows = advice.to_dict()["thresholds"]
    assert any(row["saving"] - SPOILED_SHARE * row["exposure"] > 1 for row in rows)
    assert all(finished_saving(row["saving"], row["exposure"]) < 1 for row in rows)
    assert advice.restart.reread_tokens.value > advice.restart.regrowth_tokens.value
    assert "of them by reading" not in " ".join(str(advice).split())


def test_the_suggested_commands_work(folder, capsys):
    assert execute(["fit", str(folder), "--study", "s"]) == 0
    to_plan = capsys.readouterr().out.partition("To plan: handofftax")[2].splitlines()[0]
    assert execute(shlex.split(to_plan)) == 0
    suggested = capsys.readouterr().out.partition("To measure quality: handofftax")[2].splitlines()[0]
    assert as_json(capsys, *shlex.split(suggested))["calls"] > 0


@pytest.mark.parametrize(
    ("logged", "named"),
    [
        ("claude-opus-4-6", "anthropic/claude-opus-4-6"),
        ("google/gemini-3-pro", "gemini/gemini-3-pro"),
        ("github-copilot/gpt-5", "openai/gpt-5"),
        ("openrouter/qwen/qwen3", "openrouter/qwen/qwen3"),
    ],
)
def test_the_suggested_model_has_a_provider_that_we_know(tmp_path, logged, named):
    advice = advise(write(tmp_path, "s.jsonl", list(claude_run([1000, 2000], model=logged))))
    assert f"--model {named} " in quality_command(advice)


def test_short_runs_are_left_as_they_are(tmp_path):
    advice = advise(write(tmp_path, "s.jsonl", list(claude_run(list(range(20_000, 80_000, 2000))))))
    assert (advice.choice.changes, advice.choice.saving.value) == (False, 0)
    assert str(advice).startswith("Leave Claude Code as it is")


def test_a_threshold_that_costs_more_than_none_is_taken_out(tmp_path):
    advice = advise(write(tmp_path, "c.jsonl", codex_run(16_000)[0]))
    assert (advice.choice.changes, advice.policy.hands_off) == (True, False)
    assert "take any threshold out of ~/.codex/config.toml" in str(advice)


def test_a_smaller_window_moves_the_threshold_whatever_it_costs(tmp_path):
    path = write(tmp_path, "c.jsonl", codex_run(10**6)[0])
    advice = advise(path, window="30k", note_tokens=800)
    assert advice.policy.compact_at_tokens <= 27_000
    assert "Today's setting does not fit the window" in " ".join(str(advice).split())
    with pytest.raises(BadInput, match="room in a window of 10,000"):
        advise(path, window="10k")
    assert "under the usual first prompt" in str(advise(path, restart_tokens=800))


def test_each_agent_and_model_has_its_own_advice(tmp_path):
    for name, model in (("a", "claude-opus-4-6"), ("b", "claude-sonnet-4-6")):
        write(tmp_path, f"{name}.jsonl", list(claude_run(list(range(20_000, 600_000, 2000)), name, model)))
    write(tmp_path, "c.jsonl", codex_run(10**6, 120)[0])
    advice = advise(tmp_path, study=tmp_path / "s")
    assert [(each.agent, each.model, each.runs) for each in advice.agents] == [
        ("claude-code", None, 2),
        ("claude-code", "claude-opus-4-6", 1),
        ("claude-code", "claude-sonnet-4-6", 1),
        ("codex", "gpt-5.3-codex", 1),
    ]
    codex = advice.agents[-1]
    assert codex.choice == advise(tmp_path / "c.jsonl").choice != advice.choice
    assert all(
        codex.setting.text.strip() in shown for shown in (str(advice), Path(advice.report).read_text())
    )


def test_opencodes_setting_gives_its_model_the_limit_that_the_reserve_needs(tmp_path):
    tokens = ({"input": 2000, "output": 10, "cache": {"read": 2000 * n}} for n in range(1, 90))
    about = {"role": "assistant", "providerID": "mine", "modelID": "m"}
    messages = [{"info": about | {"id": f"{n}", "tokens": own}, "parts": []} for n, own in enumerate(tokens)]
    path = write(tmp_path, "o.json", {"info": {"id": "s"}, "messages": messages})
    unknown = advise(path)
    assert (unknown.setting, "give --window" in str(unknown).replace("\n", " ")) == (None, True)
    advice = advise(path, window="200k")
    found = json.loads(advice.setting.text)
    fires = found["provider"]["mine"]["models"]["m"]["limit"]["input"] - found["compaction"]["reserved"]
    assert fires == advice.choice.policy.compact_at_tokens < 150_000


@pytest.mark.parametrize("name", [*sessions.ONE_JOB, "long runs"])
def test_no_text_of_a_transcript_is_kept_or_shown(tmp_path, folder, capsys, name):
    (own := tmp_path / "own").mkdir()
    write(own, "stray.json", {"secret_context_length": 5, "a secret": "secret"})
    write(own, "torn.jsonl", '{"type": "user", "secret": "secr')
    source = folder if name == "long runs" else write(own, name, sessions.ONE_JOB[name])
    assert name == "long runs" or "secret" in source.read_text()
    for command in (
        ["advise", source, own, "--study", "s"],
        ["advise", source, own, "--study", "s", "--json"],
        ["plan", "s"],
        ["export", "s", "--to", "codex"],
        ["fit", source, own, "--study", "s", "--json"],
        ["report", "s"],
    ):
        assert execute(list(map(str, command))) == 0
        assert "secret" not in "".join(capsys.readouterr()).lower()
    kept = [path.read_bytes() for path in Path("s").iterdir()]
    for database in (path for path in Path("s").iterdir() if path.read_bytes().startswith(b"SQLite")):
        with closing(sqlite3.connect(database)) as study:
            kept.append("".join(study.iterdump()).encode())
    assert len(kept) >= 3
    assert not any(word in content.lower() for content in kept for word in (b"secret", b"/app/a.py"))
