"""Right, wrong and cannot tell: the rules, and what whole commands do with the third."""

import csv
import json
import re
from pathlib import Path
from random import Random

import pytest

import handofftax
from handofftax import BadInput
from handofftax.core.calls import Reply
from handofftax.core.errors import CannotFinish
from handofftax.core.messages import ToolCall
from handofftax.routes.agent.inputs import read_cases
from handofftax.tasks.base import Step
from handofftax.tasks.grader import Grader
from handofftax.tasks.grading import grade
from handofftax.tasks.loading import TaskRecipe, load_task
from handofftax.tasks.tools import said
from tests.models.server import ChatServer

ALONE = {"chunk": 1, "note_tokens": 0}
SUMS = [{"input": f"Item {n}: how many?", "target": n + 1000} for n in range(200)]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def verdict(question, target, reply, grader="lenient"):
    return grade(Step(question, target, grader=Grader(name=grader)), reply)["answer"]


def steps_of(rows, **recipe):
    task = load_task(TaskRecipe(source="", depth=len(rows), **recipe), rows)
    return task.episode(0, task.depth).steps


def serving(answer, judge=None):
    """`answer` takes the number of a record."""

    def script(call):
        if call.body["model"] == "judge":
            return judge(call)
        if "VERDICT" in call.last:
            return "VERDICT: RIGHT"
        replies = [f"ANSWER: {answer(int(n))}" for n in re.findall(r"Item (\d+)", call.last)]
        headed = (f"RECORD {place}:\n{reply}" for place, reply in enumerate(replies, 1))
        return "\n".join(headed) if "RECORD" in call.last else replies[0]

    return ChatServer(script)


def on(server, **options):
    return {"model": "openai/m", "base_url": server.url, "study": "s", "concurrency": 4} | options


def sheet(name):
    return list(csv.DictReader(Path(name).read_text(encoding="utf-8-sig").splitlines()))


@pytest.mark.parametrize("grader", ["lenient", "fuzzy", "exact"])
@pytest.mark.parametrize(
    ("question", "target", "replies"),
    [
        ("Mass of the load?", "5 kg", ["ANSWER: 5 tons", "5 kt", "5 stone"]),
        ("How long is the delay?", "20 s", ["ANSWER: 20 ms"]),
        ("Dose?", "50 mg", ["ANSWER: 50 mcg", "50 µg", "50 mg/kg"]),
        ("Revenue in dollars?", "12", ["ANSWER: 12 k", "ANSWER: $12 M", "12 bn", "12 lakhs", "12 cents"]),
        ("How many eggs?", "3", ["ANSWER: 3 dozen", "3 cartons", "3 pairs of eggs", "3+", "3 or so"]),
        ("Which Python version?", "3.10", ["ANSWER: 3.1"]),
        ("Extract the email.", "anna.lee@example.com", ["ANSWER: anna-lee@example.com"]),
        ("Which file?", "user_config.py", ["ANSWER: user.config.py"]),
        ("The formula of carbon monoxide?", "CO", ["ANSWER: Co"]),
        ("Rated power?", "5 MW", ["ANSWER: 5 mW"]),
        ("What is the total?", "40", ["The total is 55, up from 40.", "It exceeds 40.", "It rose by 40."]),
        ("How many were late?", "3", ["I am unable to answer. See section 3."]),
        ("Invoice total?", "$100", ["ANSWER: 100 rupees"]),
        ("How many seats?", "42", ["ANSWER: up to 42", "ANSWER: below 42", "ANSWER: above 42", "42 at best"]),
        ("How many seats?", "42", ["42. Wait, it is 43.", "probably 42", "42-ish", "nearly 42"]),
        ("How many days does it take?", "5", ["It takes 3 to 5 days.", "5 weeks", "5 days or more"]),
        ("How many minutes is the ride?", "20", ["It lasts 2 hours and 20 minutes."]),
        ("How many pupils passed?", "10", ["7 out of 10 passed."]),
        ("How many tries did she score?", "2", ["She scored 3 tries, 2 of them before the break."]),
        ("How many jars are there?", "1", ["There are 9 jars [1]."]),
        ("How warm is it, in degrees?", "5", ["5 degrees below zero"]),
        ("How many shrubs in all?", "5", ["The notes only mention 5 roses; the total is unknown."]),
        ("Find all real roots.", "2", ["The roots are \\boxed{1} and \\boxed{2}."]),
        ("How many seats?", "42", ["42%", "42 each", "The hall added 42 seats."]),
        ("Area?", "12 m²", ["12 m", "12 m³", "12 cubic meters"]),
        ("Price?", "$100", ["₹100"]),
        ("Change?", "5%", ["5‰"]),
        ("When does it open?", "7:00 AM", ["by 7:00 AM", "until 7:00 AM"]),
        ("The capital of France?", "Paris", ["Paris is the second city.", "Paris was the former capital."]),
        ("Is it safe?", "yes", ["Yes, it is not safe."]),
        ("Are they in one county?", "yes", ["Yes. Wait, that is wrong: they differ, so no."]),
    ],
)
def test_a_wrong_reply_never_passes(question, target, replies, grader):
    assert [reply for reply in replies if verdict(question, target, reply, grader)] == []


@pytest.mark.parametrize(
    ("question", "target", "reply"),
    [
        ("What were Acme's sales (in USD millions)?", 2418, "Acme's sales were $2,418 million."),
        ("What is Bolt's debt, in billions of dollars?", 3.2, "ANSWER: $3.2 billion"),
        ("How many pears are left?", "14 (pears)", "ANSWER: 14"),
        ("How many hens are there?", "6 (hens)", "6 hens"),
        ("How many lessons did I take?", "7 lessons", "7"),
        ("How many pupils passed?", "7", "7 out of 10 passed."),
        ("How many jars are there?", "9", "There are 9 jars [1]."),
        ("How many novels did I finish?", "12", "You finished 12 novels in 2023."),
        ("What was the profit?", "310", "It was $310. See the row for the year ended June 30, 2021."),
        ("What was the profit?", "310", "It was $310. That is on page 7."),
        ("Find all real roots.", "1, 2", "The roots are \\boxed{1} and \\boxed{2}."),
        ("When does the shop open?", "7:00 AM", "7 AM"),
        ("How many stamps did I buy?", "4", "Four rare stamps."),
        ("Which book was it?", "'Tidewater' by Ann Roe", "Tidewater by Ann Roe"),
        ("What is six times nine?", "54", "The answer is 54!"),
        ("Label this message.", "late_parcel", "This message is best classified as **late_parcel**."),
        ("Find the point.", ["$(4,-1)$"], "\\boxed{(4,-1)}"),
        ("Find the three sides.", ["5,12,13"], "\\boxed{5,12,13}"),
        ("How long?", "5 days. Counting the day of return, 6 is fine too.", "5 days"),
        ("How long?", "120 minutes", "2 hours"),
        ("How far?", "5 km", "5,000 m"),
        ("How many eggs?", "12", "a dozen"),
        ("What is the ratio?", "0.333", "0.33"),
        ("Which city?", "New York City", "NYC"),
        ("Expand it.", "x+1", "1+x"),
        ("Dose?", "50 mcg", "50 micrograms"),
        ("Dose?", "50 mg", "50,000 mcg"),
        ("How many?", "1500000", "1.5M"),
        ("Sales, in thousands of dollars?", "12", "$12,000"),
        ("How many were late?", "0", "none"),
        ("Which act?", "3", "III"),
        ("When?", "12:00", "noon"),
        ("Which country?", "United States", "the U.S.A."),
        ("Is it safe?", "yes", "Absolutely."),
        ("The ratio?", "3:4", "0.75"),
        ("The angle?", "\\frac{\\pi}{2}", "90°"),
        ("How warm?", "20 °C", "20 degrees Celsius"),
    ],
)
def test_a_right_reply_never_fails(question, target, reply):
    assert verdict(question, target, reply) is not False


@pytest.mark.parametrize(
    ("target", "reply"),
    [
        ("42", "There are 41 seats."),
        ("42", "ANSWER: none"),
        ("42", "I don't know."),
        ("bug", "ANSWER: billing"),
    ],
)
def test_a_plainly_wrong_reply_fails(target, reply):
    assert verdict("How many seats are there?", target, reply) is False


def test_a_number_after_the_answer_line_may_take_it_back():
    replies = ["ANSWER: 42\nSorry, 43.", "ANSWER: 42\nConfidence: 0.9", "ANSWER: 42\nThat is 6 rows of 7."]
    assert [verdict("How many seats?", "42", reply) for reply in replies] == [None, True, None]


def hedging(n):
    return f"up to {n + 1000}" if n % 4 == 0 else n + 1000 + (n % 4 == 1)


def test_many_replies_that_cannot_be_told_stop_the_job_and_never_count_as_right():
    with serving(hedging) as server:
        with pytest.raises(CannotFinish, match=r"(?s)cannot tell.*up to.*--grader judge:openai/m"):
            handofftax.run(SUMS, **on(server))
        assert len(server.calls) <= 34
        done = handofftax.run(SUMS, **on(server, out="out.jsonl"))
    assert (done.step_accuracy, done.step_accuracy_at_most, len(server.calls)) == (0.5, 0.75, 200)
    lines = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert [line["correct"] for line in lines][:4] == [None, False, True, True]
    assert "no_verdict" in [each.code for each in done.warnings]


def test_a_judge_is_asked_only_about_what_cannot_be_told():
    with serving(hedging, lambda _: "VERDICT: WRONG") as server:
        done = handofftax.run(SUMS[:40], **on(server, grader="judge:openai/judge"))
    assert sum(call.body["model"] == "judge" for call in server.calls) == 10
    assert (done.step_accuracy, done.step_accuracy_at_most) == (0.5, 0.5)


def test_targets_in_prose_stop_the_job_before_any_call():
    prose = [row | {"target": "Five days. Counting the day of return, six is fine too."} for row in SUMS[:10]]
    with (
        serving(hedging) as server,
        pytest.raises(CannotFinish, match=r"(?s)10 of 40 targets are prose.*judge"),
    ):
        handofftax.run(prose + SUMS[10:40], **on(server))
    assert server.calls == []


def test_a_search_and_a_trial_cover_the_truth_and_claim_no_target_that_rests_on_doubt():
    """The model is right on 90%. Nearly all its wrong replies cannot be told, so the rest look 99% right."""
    order = Random(0).sample(range(200), 200)

    def answer(n):
        return f"about {n + 1000}" if order[n] < 4 else f"under {n + 1000}" if order[n] < 24 else n + 1000

    with serving(answer) as server:
        with pytest.raises(CannotFinish, match="cannot tell"):
            handofftax.advise(SUMS, target=0.95, budget="40k", **on(server))
        advice = handofftax.advise(SUMS, target=0.95, budget="40k", **on(server)).to_dict()
        trial = handofftax.trial("s", task=SUMS, base_url=server.url, policies=[ALONE | {"votes": 3}])
    accuracy = advice["choice"]["step_accuracy"]
    assert accuracy["low"] < 0.9 < accuracy["high"] and accuracy["value"] < 0.95
    assert all(arm.observed.low < 0.9 < arm.observed.high and arm.observed.value < 1 for arm in trial.arms)


LABELS = [{"input": f"Item {n}", "target": ["refund", "delivery"]} for n in range(40)]


@pytest.mark.parametrize(
    "recipe",
    [
        {"system": "Give every intent that applies."},
        {"options": {"lists": "set"}},
        {"system": "Name all the intents.", "options": {"lists": "whole"}},
    ],
)
def test_a_set_needs_all_its_items_and_no_others_in_any_order(recipe):
    step = steps_of(LABELS, **recipe)[0]
    replies = [
        '["delivery", "refund"]',
        "Delivery, refund",
        "refund and delivery",
        "refund",
        "refund, delivery, tax",
    ]
    assert [grade(step, reply)["answer"] for reply in replies] == [True, True, True, False, False]


def test_a_list_that_could_mean_any_or_all_is_asked_about_if_it_matters():
    with serving(lambda _: "refund") as server:
        with pytest.raises(CannotFinish, match=r"lists=any.*lists=set"):
            handofftax.run(LABELS, **on(server))
        assert handofftax.run(LABELS, **on(server, set={"lists": "any"})).step_accuracy == 1
    with serving(lambda _: "delivery, refund") as server:
        assert handofftax.run(LABELS, **on(server, study="t")).step_accuracy == 1


@pytest.mark.parametrize("is_labelled", [lambda n: n < 100, lambda n: n % 4 == 0], ids=["top", "spread"])
def test_a_sheet_is_measured_on_its_labelled_rows_and_then_run_whole(is_labelled):
    lines = (f"Item {n},{n + 1000 if is_labelled(n) else ''}\n" for n in range(400))
    Path("t.csv").write_text("input,target\n" + "".join(lines))
    with serving(lambda n: n + 1000) as server:
        handofftax.advise("t.csv", target=0.8, **on(server))
        handofftax.trial("s", policies=[ALONE | {"votes": 3}])
        assert all(is_labelled(int(n)) for call in server.calls for n in re.findall(r"Item (\d+)", call.last))
        handofftax.run("t.csv", study="s", out="all.csv")
    rows = sheet("all.csv")
    assert [row["answer"] for row in rows] == [str(n + 1000) for n in range(400)]
    assert [bool(row["correct"]) for row in rows] == list(map(is_labelled, range(400)))


@pytest.mark.parametrize("header", ["input", "input,target"])
def test_our_own_answers_are_never_taken_for_the_truth(header):
    Path("rows.csv").write_text(f"{header}\n" + "".join(f"Item {n}\n" for n in range(8)))
    with serving(str) as server:
        handofftax.run("rows.csv", **on(server, out="answers.csv"))
        with pytest.raises(BadInput, match="has no targets"):
            handofftax.advise("answers.csv", target=0.9, **on(server, study="t"))
        checked = handofftax.run("answers.csv", **on(server, study="u", set={"target": "answer"}))
    assert checked.step_accuracy == 1


def test_a_vote_says_how_far_its_samples_agreed():
    second = iter("aab")
    with serving(lambda n: next(second) if n else "x") as server:
        for _ in range(2):
            rows = [{"input": "Item 0"}, {"input": "Item 1"}]
            handofftax.run(rows, policy=ALONE | {"votes": 3}, **on(server, out="out.csv"))
            assert [float(row["agreement"]) for row in sheet("out.csv")] == [1, 0.667]


def test_a_server_that_always_counts_the_same_prompt_gives_a_result():
    def script(call):
        reply = call.answer("VERDICT: WRONG" if "VERDICT" in call.last else "ANSWER: 1000")
        return reply | {"usage": {"prompt_tokens": 50, "completion_tokens": 5}}

    rows = [row | {"target": 1000 + (n % 3 == 0)} for n, row in enumerate(SUMS[:20])]
    with ChatServer(script) as server:
        handofftax.advise(rows, target=0.99, **on(server))
    assert any("VERDICT" in call.last for call in server.calls)


@pytest.mark.parametrize(
    "sentence", ["Deliver lot {} in ten days.", "Lot {}, if sound, is paid for at once."]
)
def test_a_document_is_told_what_a_task_file_is(sentence):
    Path("contract.txt").write_text("Terms\n\n" + "\n\n".join(map(sentence.format, range(50))))
    with pytest.raises(BadInput, match="looks like a document"):
        handofftax.advise("contract.txt", model="sim/flat")


def test_options_may_be_lettered_with_stops_in_one_cell():
    (step,) = steps_of([{"question": "Which is prime?", "options": "A. 4 B. 6 C. 7 D. 9", "answer": "C"}])
    assert (step.options, step.target) == (("4", "6", "7", "9"), "C")


def test_a_function_calling_row_is_a_step_with_tools_and_any_of_its_accepted_values():
    row = {
        "question": [[{"role": "user", "content": "Weather in Oslo?"}]],
        "function": [{"name": "sky.weather", "parameters": {"type": "dict", "properties": {}}}],
        "ground_truth": [{"sky.weather": {"city": ["Oslo", "Oslo, Norway"], "unit": ["", "C"]}}],
    }
    Path("calls.jsonl").write_text(json.dumps(row))
    episode = load_task(TaskRecipe(source="calls.jsonl")).episode(0, 1)
    arguments = [{"city": "Oslo, Norway"}, {"city": "Oslo", "unit": "C"}, {"city": "Oslo", "unit": "F"}, {}]
    replies = [Reply(text="", tool_calls=(ToolCall("1", "sky_weather", json.dumps(a)),)) for a in arguments]
    assert [tool.name for tool in episode.tools] == ["sky_weather"]
    assert [grade(episode.steps[0], said(each))["answer"] for each in replies] == [True, True, False, False]


def test_an_inspect_task_is_asked_with_its_own_instructions_or_refused():
    inspect_ai = pytest.importorskip("inspect_ai")
    from inspect_ai import solver
    from inspect_ai.dataset import Sample

    def loaded(*solvers):
        task = inspect_ai.Task(dataset=[Sample(input="Route it.", target="billing")], solver=list(solvers))
        return load_task(TaskRecipe(source=""), task).episode(0, 1)

    episode = loaded(solver.system_message("Be {how}.", how="brief"), solver.prompt_template("Q: {prompt}"))
    assert (episode.system, episode.steps[0].input) == ("Be brief.", "Q: Route it.")
    with pytest.raises(BadInput, match="self_critique"):
        loaded(solver.generate(), solver.self_critique())


@pytest.mark.parametrize(
    ("table", "left_out"),
    [
        (
            "id,prompt,kg\n,,kg\n1,a,5\n2,b,6\nTotal,,11\n",
            ["line 5 is a row of totals", "line 2 is a row of units"],
        ),
        ("Case,Details,Values\nid,prompt,kg\n1,a,5\n2,b,6\n", []),
        ("id,prompt,kg,\n1,a,5,\n2,b,6,\n", []),
    ],
)
def test_an_agents_cases_are_the_rows_of_its_table_and_nothing_else(table, left_out):
    Path("cases.csv").write_text(table)
    told = []
    cases = list(map(json.loads, read_cases("cases.csv", told.append)))
    assert cases == [{"id": "1", "prompt": "a", "kg": "5"}, {"id": "2", "prompt": "b", "kg": "6"}]
    assert len(told) == len(left_out) and all(map(str.__contains__, told, left_out))


def test_a_first_case_that_may_be_a_second_header_is_asked_about():
    Path("cases.csv").write_text("Details,Values\nname,weight\nbolt,1\nnut,2\n")
    with pytest.raises(BadInput, match="line 2 has words where all later rows have numbers"):
        read_cases("cases.csv")
