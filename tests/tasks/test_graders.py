"""Each grader through whole commands, against a server on loopback."""

import json
import re
from collections import Counter

import pytest

import handofftax
from handofftax import BadInput
from handofftax.core.errors import BudgetSpent
from tests.models.server import ChatServer, error

ALONE = {"chunk": 1, "note_tokens": 0}
POLICIES = [ALONE, ALONE | {"votes": 3}, {"chunk": 4, "note_tokens": 0, "batch": 4, "ahead_by": 2}]
ROWS = [{"input": f"Town {n}?", "target": f"Springfield {n}"} for n in range(12)]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def serving(answer, judge=None):
    """`answer` takes a record's number, and how often it has been asked."""
    asked = Counter()

    def script(call):
        if call.body["model"] == "judge":
            return judge(call)
        if "VERDICT" in call.last:
            return "VERDICT: RIGHT"
        numbers = [int(n) for n in re.findall(r"Town (\d+)", call.last)]
        asked.update(numbers)
        replies = [f"ANSWER: {answer(n, asked[n])}" for n in numbers]
        headed = (f"RECORD {place}:\n{reply}" for place, reply in enumerate(replies, 1))
        return "\n".join(headed) if "RECORD" in call.last else replies[0]

    return ChatServer(script)


def run(server, policy=ALONE, rows=ROWS, **options):
    return handofftax.run(
        rows, policy=policy, model="openai/m", base_url=server.url, **{"study": "s"} | options
    )


def misspelt(n, _):
    return f"Springfeld {n}." if n % 4 else "Nowhere"


def fair(call):
    return "VERDICT: WRONG" if "Nowhere" in call.last else "It is a slip.\nVERDICT: RIGHT"


def same_number(answer, target):
    return re.findall(r"\d+", answer) == re.findall(r"\d+", target)


@pytest.mark.parametrize("policy", POLICIES, ids=["alone", "votes", "batch"])
@pytest.mark.parametrize(
    ("grader", "accuracy"), [(None, 0), ("fuzzy", 0.75), ("judge:openai/judge", 0.75), (same_number, 0.75)]
)
def test_each_grader_works_with_batches_and_votes(grader, accuracy, policy):
    with serving(misspelt, fair) as server:
        assert run(server, policy, grader=grader).step_accuracy == accuracy


@pytest.mark.parametrize("rule", [{"votes": 3, "vote_rule": "majority"}, {"ahead_by": 3}])
@pytest.mark.parametrize("labelled", [True, False])
def test_a_free_text_field_does_not_split_a_vote(rule, labelled):
    rows = [{"input": f"Town {n}?", "target": {"n": n} if labelled else None} for n in range(6)]
    with serving(lambda n, times: json.dumps({"n": n, "reason": f"try {times}"})) as server:
        done = run(server, ALONE | rule, rows, out="out.jsonl")
    assert (done.spent.calls, done.step_accuracy, done.warnings) == (18, 1 if labelled else None, ())


def test_records_with_no_targets_vote_on_the_fields_that_their_study_graded():
    with serving(lambda n, times: json.dumps({"n": n, "seen_in": f"line {times}"})) as server:
        run(server, rows=[{"input": "Town 1?", "target": {"n": 1}}])
        with open("all.csv", "w") as file:  # noqa: PTH123
            file.write("input\nTown 2?\n")
        race = ALONE | {"ahead_by": 2}
        assert [run(server, race, "all.csv", study=study).spent.calls for study in ("s", "new")] == [2, 20]


def test_under_the_fuzzy_grader_slips_vote_together():
    spellings = ["Springfield", "Sprinfield", "Springfeld"]
    with serving(lambda n, times: f"{spellings[times % 3]} {n}") as server:
        assert run(server, ALONE | {"votes": 3, "vote_rule": "majority"}, grader="fuzzy").step_accuracy == 1


def test_a_judges_calls_are_stored_and_paid_from_the_budget():
    with serving(misspelt, fair) as server:
        with pytest.raises(BudgetSpent):
            run(server, grader="judge:openai/judge", budget=2000)
        stopped = handofftax.export("s", to="calls").to_dict()["calls"]
        assert 0 < sum(call["prompt_tokens"] + call["output_tokens"] for call in stopped) <= 2000
        done = run(server)
        assert (done.grader, done.step_accuracy, done.spent.calls) == ("judge:openai/judge", 0.75, 24)
        assert run(server) == done and len(server.calls) == 24
        assert run(server, rows=[ROWS[0] | {"target": "Elsewhere"}, *ROWS[1:]]).spent.calls == 25


@pytest.mark.parametrize(
    "fault",
    ["I cannot tell.", error(400, "This model's maximum context length is 8 tokens.")],
    ids=["mute", "window"],
)
def test_a_judges_fault_never_raises_a_rate(fault):
    def judge(call):
        return fault if re.search(r"Town (0|5|10)\?", call.last) else "VERDICT: RIGHT"

    with serving(misspelt, judge) as server:
        done = run(server, grader="judge:openai/judge")
        assert (done.steps, done.step_accuracy, done.step_accuracy_at_most) == (12, 0.75, 1)
        assert [each.code for each in done.warnings] == ["no_verdict"]
        assert "on 3 replies" in done.warnings[0].message
        # A probe takes two of the three episodes, which begin with those records.
        for probe in ("samples", "batch", "verifier"):
            options = {"model": "openai/m", "base_url": server.url, "study": "s"}
            found = handofftax.measure(ROWS, probe=probe, **options).analysis.probe
            assert (found.problems, found.rules[0].failure.value) == (7, pytest.approx(2 / 7))


def test_a_judge_that_is_down_for_a_moment_is_asked_again():
    troubles = [error(503, headers={"retry-after-ms": "1"})] * 2
    with serving(misspelt, lambda call: troubles.pop() if troubles else fair(call)) as server:
        done = run(server, grader="judge:openai/judge")
    assert (done.step_accuracy, done.spent.faults) == (0.75, 2)


def test_a_remote_judge_needs_a_budget(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    monkeypatch.delenv("ANTHROPIC_BASE_URL", raising=False)
    monkeypatch.setattr("handofftax.api.run.run_job", None)
    with serving(misspelt) as server, pytest.raises(BadInput, match="Nothing is sent to anthropic/x"):
        run(server, grader="judge:anthropic/x")


GRADERS = """
def placed(said, wanted): return said.startswith("ANSWER") and said.endswith(wanted[-2:] + ".")
def named(*, row, answer, input): return {"town": "feld" in answer, "asked": row["input"] == input}
def scored(reply, target): return 0.4
def broken(reply, target): return 1 / 0
def needy(reply, target, weights): return True
"""


def test_a_function_gets_what_its_parameters_name(tmp_path):
    (tmp_path / "mine.py").write_text(GRADERS)
    with serving(misspelt) as server:
        assert run(server, grader="mine.py:placed").step_accuracy == 0.75
        unlabelled = [{"input": row["input"]} for row in ROWS]
        done = [
            run(server, rows=unlabelled, grader="mine.py:named", study="t", check=c) for c in (None, "asked")
        ]
    assert [(each.check, each.step_accuracy) for each in done] == [("town", 0.75), ("asked", 1)]


@pytest.mark.parametrize(
    ("grader", "message"),
    [
        ("mine.py:scored", "mine.py:scored returned 0.4"),
        ("mine.py:broken", "The grader mine.py:broken raised ZeroDivisionError at mine.py, line 5"),
        ("mine.py:needy", "asks for 'weights'"),
        ("mine.py:absent", "defines no 'absent'"),
        ("strict", "takes exact, lenient, fuzzy"),
        ("judge:", "takes exact, lenient, fuzzy"),
    ],
)
def test_a_grader_that_cannot_work_says_why(tmp_path, grader, message):
    (tmp_path / "mine.py").write_text(GRADERS)
    with serving(misspelt) as server, pytest.raises(BadInput, match=message):
        run(server, grader=grader)


def test_a_study_keeps_the_grader_that_it_began_with():
    with serving(misspelt) as server:
        assert run(server, grader="fuzzy") == run(server)
        with pytest.raises(BadInput, match="keeps the grader that it began with, which is fuzzy"):
            run(server, grader="lenient")
