"""A gate fails closed: what it did not see, or could not grade, never helps it pass."""

import json
import re
import signal
from pathlib import Path

import pytest

import handofftax
from handofftax import Episode, Step
from handofftax.cli import execute
from handofftax.core.errors import CannotFinish
from tests.models.server import ChatServer, error

DESIGNS = [{"name": "a"}, {"name": "b"}]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Clerk:
    """Repeats each code, but for a percentage of them writes rubbish that the judge cannot grade."""

    def __init__(self):
        self.rubbish, self.trouble = 0, None

    def __call__(self, call):
        if call.body["model"] == "judge":
            return "I cannot assess this." if "RUBBISH" in call.last else "VERDICT: RIGHT"
        if self.trouble and (response := self.trouble(call)):
            return response
        codes = re.findall(r"code (\d+)", call.last)
        said = ["RUBBISH" if int(code) * 37 % 100 < self.rubbish else code for code in codes]
        if len(said) > 1 or "RECORD" in call.last:
            return "\n".join(f"RECORD {number}: ANSWER: {each}" for number, each in enumerate(said, 1))
        return f"ANSWER: {said[0]}" if said else "Nothing is open."


@pytest.fixture
def clerk():
    with ChatServer(clerk := Clerk()) as server:
        clerk.on = {"model": "openai/m", "base_url": server.url, "study": "s", "budget": "100k"}
        yield clerk


def write_episodes(steps):
    def step(code):
        return {"input": f"code {code}", "target": str(code)}

    rows = [{"steps": [step(1000 + steps * episode + n) for n in range(steps)]} for episode in range(100)]
    Path("task.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return "task.jsonl"


def gate(capsys, *words):
    capsys.readouterr()
    status = execute(["trial", "s", "--gate", "--json", *words])
    return status, json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("kind", ["records", "episodes"])
def test_replies_that_the_judge_cannot_grade_fail_it(kind, clerk, capsys):
    if kind == "records":
        Path("in.csv").write_text("input,target\n" + "".join(f"code {n},{n}\n" for n in range(1000, 1400)))
        handofftax.advise("in.csv", target=0.85, grader="judge:openai/judge", **clerk.on | {"budget": "3M"})
    else:
        handofftax.measure(write_episodes(4), grader="judge:openai/judge", **clerk.on)
    status, healthy = gate(capsys)
    assert (status, healthy["gate"]["passed"]) == (0, True)

    clerk.rubbish = 70
    status, broken = gate(capsys)
    assert (status, broken["gate"]["passed"], broken["gate"]["conclusive"]) == (1, False, False)
    assert "got no grade" in broken["gate"]["reason"]
    assert broken["gate"]["detectable"] > healthy["gate"]["detectable"]

    clerk.rubbish = 100
    with pytest.raises(CannotFinish, match="The gate failed"):
        handofftax.trial("s", gate=True)


def test_a_few_ungraded_replies_fail_it_only_if_they_could_hide_a_miss(clerk):
    handofftax.measure(write_episodes(10), grader="judge:openai/judge", **clerk.on | {"budget": "400k"})
    assert handofftax.trial("s", gate=True, target=0.95).gate.passed
    clerk.rubbish = 3
    outcome = handofftax.trial("s", gate=True, target=0.95).gate
    assert (outcome.passed, "only if those were right" in outcome.reason) == (False, True)
    assert handofftax.trial("s", gate=True, objective="step-accuracy", episodes=5).gate.passed


def test_a_check_may_leave_steps_unscored_as_it_did_in_calibration_but_no_more(clerk):
    def task(seed, depth=4):
        def step(number):
            def grade(reply):
                return {"answer": None if number % 2 or "RUBBISH" in reply else True}

            return Step(f"code {seed % 1000 * depth + number}", grade=grade)

        return Episode("Repeat each code.", [step(number) for number in range(depth)])

    handofftax.measure(task, **clerk.on)
    assert handofftax.trial("s", task=task, gate=True).gate.passed
    clerk.rubbish = 70
    assert "got no grade" in handofftax.trial("s", task=task, gate=True).gate.reason


def test_it_fails_when_it_is_cut_short(clerk, capsys):
    handofftax.measure(write_episodes(4), **clerk.on)
    status, whole = gate(capsys)
    assert status == 0

    status, short = gate(capsys, "--budget", str(whole["spent"]["prompt_tokens"] // 2 + 1000))
    assert (status, short["gate"]["passed"]) == (1, False)
    assert "does not resume" in short["gate"]["reason"]
    assert "carries on" not in json.dumps(short)
    assert "The gate failed." in handofftax.report("s").html

    status, none = gate(capsys, "--budget", "10")
    assert (status, "does not resume" in none["error"]["message"]) == (1, True)

    clerk.trouble = lambda call: error(429, "You exceeded your current quota.", code="insufficient_quota")
    status, refused = gate(capsys)
    assert (status, "gate" in refused) == (1, False)


def test_runs_that_the_window_ends_fail_it(clerk, capsys):
    handofftax.measure(write_episodes(4), **clerk.on)

    def too_long(call):
        code = re.search(r"code (\d+)", call.last)
        if code and int(code[1]) % 20 == 3:
            return error(400, "This model's maximum context length is 100.", code="context_length_exceeded")
        return None

    clerk.trouble = too_long
    status, result = gate(capsys, "--objective", "step-accuracy")
    assert (status, result["gate"]["passed"]) == (3, False)
    assert "met the context window" in result["gate"]["reason"]


class Agent:
    """Succeeds at $0.50 a run, unless `trouble` raises or returns changes to its outcome."""

    def __init__(self, trouble=lambda case: None):
        self.trouble = trouble

    def __call__(self, case, policy):
        outcome = {"success": True, "score": 1, "loads": [1000, 1500], "handoffs": 0, "cost_usd": 0.5}
        return outcome | (self.trouble(case) or {})


def tuned_gate(trouble, **options):
    return handofftax.trial("s", command=Agent(trouble), gate=True, **options)


@pytest.mark.parametrize("objective", ["success", "score"])
def test_a_tuned_agent_fails_it_by_crashing_overflowing_or_giving_no_grade(objective):
    handofftax.tune(Agent(), range(48), policies=DESIGNS, episodes=40, objective=objective, study="s")
    healthy = tuned_gate(lambda case: None, target=0.9).gate
    assert healthy.passed

    crashing = tuned_gate(lambda case: 1 / (case % 4) and None, target=0.9)
    assert (crashing.gate.passed, crashing.arms[0].observed.value) == (False, 0.75)
    assert "12 crashed twice" in crashing.gate.reason

    overflow = {"overflow": True, "success": False, "score": None}
    assert "6 met the context window" in tuned_gate(lambda case: case % 8 == 0 and overflow).gate.reason

    silent = tuned_gate(lambda case: case % 2 and {objective: None}).gate
    assert (silent.passed, silent.conclusive, silent.detectable > healthy.detectable) == (False, False, True)

    short = tuned_gate(lambda case: None, budget="5usd").gate
    assert (short.passed, short.conclusive, "The budget ran out" in short.reason) == (False, False, True)

    with pytest.raises(CannotFinish, match="ZeroDivisionError"):
        tuned_gate(lambda case: 1 / 0)


def test_a_fault_that_does_not_repeat_does_not_fail_it():
    handofftax.tune(Agent(), range(48), policies=DESIGNS, episodes=40, study="s")
    unlucky = set(range(0, 48, 4))

    def once(case):
        if case in unlucky:
            unlucky.remove(case)
            raise ConnectionResetError

    trial = tuned_gate(once, target=0.9)
    assert (trial.gate.passed, trial.arms[0].episodes, trial.spent.faults) == (True, 48, 12)


def test_an_interrupted_gate_does_not_promise_to_resume(capsys):
    Path("cases.txt").write_text("a\nb\n")
    Path("agent.sh").write_text("""echo '{"success": true, "loads": [1000], "handoffs": 0}'""")
    handofftax.tune("sh agent.sh", "cases.txt", policies=DESIGNS, episodes=4, study="s")
    Path("agent.sh").write_text("kill -INT $PPID; sleep 60")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        status, result = gate(capsys, "--concurrency", "1")
    finally:
        signal.signal(signal.SIGINT, before)
    assert (status, "does not resume" in result["error"]["message"]) == (130, True)
