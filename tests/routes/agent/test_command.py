"""`tune` on real processes."""

import asyncio
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import polars
import psutil
import pytest

from handofftax import tune
from handofftax.api.trial import trial as confirm
from handofftax.cli import execute
from handofftax.core.calls import Fault
from handofftax.core.errors import BadInput
from handofftax.core.policy import ONE_AGENT
from handofftax.data.files import read_records
from handofftax.routes.agent.agents import CommandAgent
from handofftax.routes.agent.inputs import read_cases, read_policies
from tests.integrations.server import ToolLoopServer

AGENT = [sys.executable, "-S", str(Path(__file__).with_name("agent.py"))]
EXAMPLES = Path(__file__).parents[3] / "examples"
TUNE = ["tune", "--command", shlex.join(AGENT), "--cases", "cases.txt", "--study", "s", "--episodes", "16"]


def started():
    return [json.loads(line) for line in Path("started.log").read_text().splitlines()]


def hanging():
    return (
        [int(pid) for pid in Path("hanging.log").read_text().split()] if Path("hanging.log").exists() else []
    )


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_command_line_from_tune_to_trial_plan_and_export(capsys):
    cases = ['{"id": "Tromsø"}', "$(touch pwned); `touch pwned`", "  spaced  "]
    Path("cases.txt").write_text("\r\n\r\n".join(cases), encoding="utf-8-sig")

    def ask(*words):
        assert execute([*words, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    plan = ask(*TUNE)
    assert ({run["case"] for run in started()}, Path("pwned").exists()) == (set(cases), False)
    assert (plan["episodes"], plan["spent"]["faults"]) == (16, 0), "exit 1 after an outcome is a failure"
    trial = ask("trial", "s", "--episodes", "4")
    assert [arm["episodes"] for arm in trial["arms"]] == [4, 4]
    assert len({run["run"] for run in started()}) == 24
    assert ask("plan", "s")["choice"] == plan["choice"]
    assert execute(["export", "s", "--to", "policy"]) == 0
    assert json.loads(capsys.readouterr().out) == plan["choice"]["policy"]
    assert [run["case"] in cases for run in ask("export", "s", "--to", "calls")["calls"]] == [True] * 16
    assert (
        str(plan["choice"]["policy"]["compact_at_tokens"]) in ask("export", "s", "--to", "langchain")["code"]
    )
    assert execute(["export", "s", "--to", "profile", "--out", "p.json"]) == 0
    assert execute(["export", "s", "--to", "calls", "--out", "runs.csv"]) == 0
    assert len(json.loads(read_records("runs.csv")[0][1]["loads"])) == 30
    assert execute(["plan", "s", "--depth", "9"]) == 2
    capsys.readouterr()
    assert ask("plan", "p.json", "--depth", "9")["single"]["chunk"] == 9
    assert execute(["plan", "s"]) == 0
    assert "handofftax trial s" in capsys.readouterr().out
    assert execute(TUNE) == 0
    assert "handofftax trial s" in capsys.readouterr().out


def test_a_time_out_ends_the_whole_process_group_and_is_a_fault():
    plan = tune(AGENT, ["hang", *"abcde"], episodes=24, timeout=3, concurrency=24)
    assert plan.spent.faults == len(hanging()) / 2 > 0
    assert "time-out of 3 s" in plan.warnings[0].message
    wait_until(lambda: all(map(gone, hanging())))


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_it_resumes_and_runs_again_only_what_was_in_flight(ending):
    Path("cases.txt").write_text("a\nb\nc\n")
    main = [sys.executable, "-c", "from handofftax.cli import main; main()", *TUNE, "--concurrency", "2"]
    with subprocess.Popen(
        main,
        env=os.environ | {"HANG_FROM": "9"},
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: len(hanging()) == 4)
        process.send_signal(ending)
    if ending == signal.SIGKILL:
        for pid in hanging():
            os.kill(pid, signal.SIGKILL)
    else:
        assert process.returncode == 130
    wait_until(lambda: all(map(gone, hanging())))

    assert execute(TUNE) == 0
    assert sorted(int(run["run"]) for run in started()) == sorted([*range(16), 9, 10])


def run_once(code):
    return asyncio.run(CommandAgent([sys.executable, "-S", "-c", code])("case", ONE_AGENT, 0))


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("", "printed nothing"),
        ("print({'success': True})", "not JSON"),
        ("print('[1]')", "not an object"),
        ("""print('{"success": true, "loads": [1]}')""", "handoffs"),
        ("""print('{"success": "maybe", "loads": [1], "handoffs": 0}')""", "success"),
        ("""print('{"success": true, "loads": [], "handoffs": 0}')""", "no loads"),
        ("""print('{"success": true, "loads": [NaN], "handoffs": 0}')""", "cannot be used"),
        ("""print('{"success": true, "loads": [1], "handoffs": 0, "cost_usd": -1}')""", "cost_usd"),
        ("""print('{"success": true, "loads": [1], "handoffs": 0, "usage": {"a": 1}}')""", "usage"),
        (
            "raise OSError('No such key: sk-abcdefghijklmnop')",
            r"status 1 \(OSError: No such key: \[hidden-\d\]\)",
        ),
        ("import os; os.kill(os.getpid(), 9)", "signal 9"),
    ],
)
def test_each_way_of_giving_no_outcome_is_named(code, words):
    with pytest.raises(Fault, match=words):
        run_once(code)


def test_loose_spellings_of_an_outcome_and_a_flood_before_it():
    usage = {"input_tokens": 5, "cache_read_input_tokens": 95, "output_tokens": 7}
    line = json.dumps({"success": 1, "loads": [10.4, 20], "handoffs": 0.0, "usage": usage, "note": "extra"})
    outcome = run_once(f"import sys; sys.stdout.buffer.write(b'\\xff' * 9_000_000 + b'\\n'); print({line!r})")
    assert (outcome.success, outcome.loads, outcome.usage.prompt_tokens) == (True, (10, 20), 100)


def test_a_key_in_the_command_reaches_the_agent_and_not_the_study():
    plan = tune(
        [*AGENT, "--api-key=0123456789abc", "--max-tokens", "12345678"], ["ab"], episodes=12, study="s"
    )
    assert started()[0]["arguments"][0] == "--api-key=0123456789abc"
    assert plan.label.endswith("--api-key=[hidden-1] --max-tokens 12345678")
    assert b"0123456789abc" not in b"".join(file.read_bytes() for file in Path("s").iterdir())
    with pytest.raises(BadInput, match="holds a key"):
        confirm("s")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.jsonl", '{"id": "a"}\n\n{"id": "b"}'),
        ("c.json", '[\n  {"id": "a"},\n  {"id": "b"}\n]'),
        ("c.json", '[{"id": "a"}, {"id": "b"}]'),
        ("c.csv", "id\r\na\r\nb\r\n"),
    ],
)
def test_cases_however_they_are_saved(name, content):
    Path(name).write_text(content, encoding="utf-16")
    assert read_cases(name) == ['{"id": "a"}', '{"id": "b"}']


def test_a_data_frame_gives_its_rows_and_a_dict_is_refused():
    columns = {"Case ID": [1, 2], "prompt": ["a", "b"]}
    assert read_cases(polars.DataFrame(columns)) == [
        {"Case ID": 1, "prompt": "a"},
        {"Case ID": 2, "prompt": "b"},
    ]
    with pytest.raises(BadInput, match="only the keys"):
        read_cases(columns)


def test_files_that_would_be_misread_are_refused():
    Path("c.jsonl").write_text('{"id": 1}\n\n{"id": 2,}\n')
    with pytest.raises(BadInput, match="line 3 is not JSON"):
        read_cases("c.jsonl")
    Path("p.csv").write_text("compact_at_tokens;note_tokens\n8.000;300\n")
    with pytest.raises(BadInput, match="line 2: compact_at_tokens"):
        read_policies("p.csv")


def test_the_example_on_its_simulated_model():
    policies = [{}, {"compact_at_tokens": 3000}]
    command = [sys.executable, EXAMPLES / "ledger_agent.py"]
    plan = tune(command, EXAMPLES / "cases.jsonl", episodes=12, policies=policies)
    assert (plan.policy.compact_at_tokens, plan.spent.faults, plan.warns("simulated")) == (3000, 0, True)
    assert plan.choice.succeeded > plan.choice.episodes / 2


def test_the_example_of_one_agent_against_workers_and_a_vote():
    command = [sys.executable, EXAMPLES / "ledger_designs.py"]
    plan = tune(command, EXAMPLES / "cases.jsonl", episodes=12, policies=EXAMPLES / "designs.jsonl")
    savings = {option.policy.name: option.saving.value for option in plan.options}
    assert (plan.policy.name, plan.spent.faults) == ("orchestrator", 0)
    assert savings == pytest.approx({"one agent": 0, "orchestrator": 0.72, "vote": -2}, abs=0.2)


def test_the_example_on_an_endpoint(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    with ToolLoopServer() as server:
        command = CommandAgent(
            [sys.executable, EXAMPLES / "ledger_agent.py", "--base-url", server.url, "--model", "m"]
        )
        outcome = asyncio.run(command({"id": "a", "pages": 2, "item": "nuts"}, ONE_AGENT, 0))
        server.shutdown()
    assert (outcome.success, outcome.simulated, server.refused) == (False, False, [])
    assert list(outcome.loads) == [request["load"] for request in server.requests]
    assert server.requests[1]["messages"][-1]["content"].startswith("Page 1\n")
