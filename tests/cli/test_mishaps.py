"""Kills, interruptions and bad input: one clear message, and nothing lost."""

import asyncio
import json
import resource
import signal
import threading
from collections import Counter
from pathlib import Path

import pytest

from handofftax.cli import _how_to_resume
from handofftax.study.store import Study
from tests.cli.commands import as_json, forgetful, served_by, start
from tests.models.server import error

CONCURRENCY = 4


def measuring(task, server, study="s"):
    limits = ["--budget", "250k", "--concurrency", CONCURRENCY]
    return ["advise", task, *served_by(server), *limits, "--study", study]


def bought(server):
    """A seed is sent with each call, so that equal prompts under different keys differ."""
    return Counter(json.dumps(call.body) for call in server.calls)


def test_killed_again_and_again_it_finishes_with_the_same_answer_buying_only_calls_in_flight(
    capsys, task, server
):
    clean = as_json(capsys, *measuring(task, server, "clean"))
    needed = bought(server)
    server.calls.clear()
    kills = (1, 37, needed.total() // 2)
    for moment in kills:
        process = start(*measuring(task, server))

        def script(call, process=process, moment=moment):
            if call.number >= moment:
                process.kill()
            return forgetful(call)

        server.script = script
        process.communicate()
        assert process.returncode == -signal.SIGKILL
    server.script = forgetful
    resumed = as_json(capsys, *measuring(task, server))
    assert set(bought(server)) == set(needed)
    assert (bought(server) - needed).total() <= CONCURRENCY * len(kills)
    assert all(resumed[key] == clean[key] for key in ("verdict", "choice", "tax", "spent"))


def test_ctrl_c_does_not_wait_for_the_server_and_says_how_to_resume(capsys, task, server):
    hanging = threading.Event()

    async def script(call):
        if call.number >= 20:
            hanging.set()
            await asyncio.Event().wait()
        return forgetful(call)

    server.script = script
    process = start(*measuring(task, server), preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert hanging.wait(120)
    refused = as_json(capsys, *measuring(task, server), status=1)["error"]
    assert (refused["code"], "in use by another process" in refused["message"]) == ("study_in_use", True)

    process.send_signal(signal.SIGINT)
    _, said = process.communicate()
    assert process.returncode == 130
    assert f"To resume, run the same command again:\n  handofftax advise {task}" in said
    assert "Traceback" not in said
    with Study.open("s") as study:
        assert study.spent().calls == 20


def test_a_full_disk_stops_the_job_and_it_resumes(capsys, task, server):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))

    process = start(*measuring(task, server), "--json", preexec_fn=small_disk)
    printed, said = process.communicate()
    assert (process.returncode, json.loads(printed)["error"]["code"]) == (1, "disk_full"), said
    assert "Traceback" not in said
    assert server.served_calls > CONCURRENCY
    spent = as_json(capsys, *measuring(task, server))["spent"]
    assert len(server.calls) - spent["calls"] <= CONCURRENCY


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["--model", "openai/gpt-5", "--budget", "1M"], "OPENAI_API_KEY"),
        (["--model", "gpt-5"], "openai/"),
        (["--model", "sim/nowhere"], "ledger"),
        (["--model", "local/missing.gguf"], "Unknown model"),
        (["--model", "sim/ledger", "--budget", "5usd"], "price"),
        (["--model", "sim/ledger", "--budget", "lots"], "not a budget"),
        (["--model", "sim/ledger", "--depth", "0"], "depth"),
        (["--model", "sim/ledger", "--depth", "deep"], "--depth"),
        (["--model", "sim/ledger", "--check", "tidy"], "stationary"),
        (["--model", "sim/ledger", "--chunk", "2,x"], "chunk"),
        (["--model", "sim/ledger", "--target", "90"], "target"),
        (["--base-url", "http://127.0.0.1:1/v1"], "--model"),
        (["--modle", "x"], "--modle"),
    ],
)
def test_bad_input_gets_one_message_that_names_the_cause(capsys, words, named):
    assert named in as_json(capsys, "advise", "ledger", *words, status=2)["error"]["message"]


def test_a_bad_task_line_is_named_before_anything_is_sent(capsys, task, server):
    task.write_text(task.read_text() + '{"steps": [{"target": 1}]}\n')
    assert "line 41" in as_json(capsys, *measuring(task, server), status=2)["error"]["message"]
    assert not server.calls


def test_a_dead_server_or_a_mistyped_model_does_not_spoil_the_study(capsys, task, server):
    run = ["run", task, "--policy", "{}", "--episodes", 1, "--study", "s", "--model"]
    dead = as_json(capsys, *run, "openai/mock", "--base-url", "http://127.0.0.1:1/v1", status=1)
    assert "127.0.0.1:1" in dead["error"]["message"]
    server.script = lambda call: error(404, "The model does not exist.", code="model_not_found")
    assert (
        "mokc" in as_json(capsys, *run, "openai/mokc", "--base-url", server.url, status=2)["error"]["message"]
    )
    server.script = forgetful
    assert as_json(capsys, *run, "openai/mock", "--base-url", server.url)["episodes"] == 1


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (["--temperature", "0.5"], "temperature"),
        (["--step-tokens", "200"], "step_tokens"),
        (["--note-prompt", "Sum up."], "note_prompt"),
        (["--seed", "1"], "seed"),
    ],
)
def test_different_settings_are_never_pooled(capsys, change, named):
    measure = [
        "measure",
        "ledger",
        "--model",
        "sim/flat",
        "--method",
        "paper",
        "--budget",
        "100k",
        "--study",
        "s",
    ]
    spent = as_json(capsys, *measure)["spent"]
    assert named in as_json(capsys, *measure, *change, status=2)["error"]["message"]
    as_json(capsys, *measure, *change, "--config", "other")
    assert as_json(capsys, *measure)["spent"] == spent


def test_a_run_that_outgrows_its_budget_keeps_what_it_bought(capsys, task, server):
    run = ["run", task, *served_by(server), "--policy", "{}", "--episodes", 4, "--budget"]
    assert as_json(capsys, *run, "10k", status=1)["error"]["code"] == "budget_spent"
    assert 5_000 < server.served_prompt_tokens + server.served_output_tokens <= 10_000
    assert as_json(capsys, *run, "1M")["spent"]["calls"] == server.served_calls == 48


def test_no_key_is_stored_or_printed(monkeypatch, task, server, tmp_path):
    monkeypatch.setenv("HANDOFFTAX_API_KEY", "sk-first-secret")
    server.script = lambda call: forgetful(call) if call.number < 30 else error(401, f"Bad: {call.headers}")
    words = ["--model", "openai/mock", "--base-url", f"{server.url}?key=second-secret"]
    process = start("advise", task, *words, "--header", "X-Key: third-secret", "--budget", "1M")
    printed = "".join(process.communicate())
    assert "sk-first-secret" in server.calls[0].headers["authorization"]
    assert "401" in printed
    stored = b"".join(file.read_bytes() for file in Path("studies").rglob("*") if file.is_file())
    assert b"ANSWER" in stored
    assert "-secret" not in printed + stored.decode(errors="ignore")


def test_the_command_to_resume_leaves_out_whatever_may_be_a_key():
    secret = ["--header=X: hush", "--proxy", "http://me:hush@p", "--command", "env API_KEY=hush agent"]
    said = _how_to_resume(["tune", *secret, "--base-url", "http://localhost:8000/v1"])
    assert "hush" not in said
    assert said.endswith("--command ... --base-url http://localhost:8000/v1")
