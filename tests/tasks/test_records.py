"""Made-up records, in the shapes that benchmarks and spreadsheets ship."""

import csv
import io
import json
import pickle
import re

import numpy as np
import polars as pl
import pytest

from handofftax.core.errors import BadInput
from handofftax.data.files import source
from handofftax.tasks.grading import grade
from handofftax.tasks.loading import TaskRecipe, load_task, locate


@pytest.fixture
def load(tmp_path):
    def load(content, **recipe):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        (path := tmp_path / "task").write_text(content if isinstance(content, str) else json.dumps(content))
        return load_task(TaskRecipe(source=locate(path), **{"grader": "lenient"} | recipe))

    return load


def steps_of(task):
    return [step for index in range(task.size) for step in task.episode(index, task.depth).steps]


def right(step, *replies):
    return [reply for reply in replies if grade(step, f"ANSWER: {reply}")["answer"]]


def warned(task):
    return " ".join(f"{warning.code}: {warning.message}" for warning in task.warnings)


def as_csv(rows):
    """As pandas writes it: a list or a dict as Python prints it."""
    writer = csv.DictWriter(text := io.StringIO(), rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


PETS = ["cat", "dog", "eel", "fox"]
LETTERED = dict(zip("ABCD", PETS, strict=True))
BARKS, SWIMS = "Which barks?", "Which swims?"
MULTIPLE_CHOICE = {
    "MMLU": lambda q, n: {"question": q, "choices": PETS, "answer": n},
    "MMLU-Pro": lambda q, n: {"question": q, "options": PETS, "answer": "ABCD"[n], "answer_index": n},
    "CMMLU": lambda q, n: {"": n, "Question": q, **LETTERED, "Answer": "ABCD"[n]},
    "ARC": lambda q, n: {
        "question": q,
        "choices": {"text": PETS, "label": [*"ABCD"]},
        "answerKey": "ABCD"[n],
    },
    "ARC by number": lambda q, n: {
        "question": q,
        "choices": {"text": PETS, "label": [*"1234"]},
        "answerKey": f"{n + 1}",
    },
    "HellaSwag": lambda q, n: {"ctx_a": "x", "ctx": q, "endings": PETS, "label": f"{n}"},
    "MedQA": lambda q, n: {"question": q, "options": LETTERED, "answer": PETS[n], "answer_idx": "ABCD"[n]},
    "MedMCQA": lambda q, n: {"question": q, **{f"op{k.lower()}": v for k, v in LETTERED.items()}, "cop": n},
    "AQuA": lambda q, n: {
        "question": q,
        "options": [f"{k}){v}" for k, v in LETTERED.items()],
        "correct": "ABCD"[n],
    },
    "WinoGrande": lambda q, n: {
        "sentence": q,
        **{f"option{k + 1}": v for k, v in enumerate(PETS)},
        "answer": n + 1,
    },
    "BIG-bench": lambda q, n: {"input": q, "target_scores": {pet: int(pet == PETS[n]) for pet in PETS}},
    "GPQA": lambda q, n: (
        {"Question": q, "Correct Answer": PETS[n]} | {f"Incorrect Answer {k}": PETS[n - k] for k in (1, 2, 3)}
    ),
    "Open Trivia": lambda q, n: {
        "question": q,
        "correct_answer": PETS[n],
        "incorrect_answers": PETS[:n] + PETS[n + 1 :],
    },
    "AGIEval": lambda q, n: {"question": q, "options": PETS, "label": "ABCD"[n], "answer": None},
    "MathQA": lambda q, n: {
        "Problem": q,
        "options": "a ) cat , b ) dog , c ) eel , d ) fox",
        "correct": "abcd"[n],
    },
    "one cell": lambda q, n: {"Question": q, "Options": "|".join(PETS), "Answer": PETS[n]},
    "by heading": lambda q, n: {
        "Question": q,
        **{f"Option {k}": v for k, v in enumerate(PETS, 1)},
        "Correct Answer": f"Option {n + 1}",
    },
    "a quiz": lambda q, n: {
        "Question": q,
        **{f"Option {k}": v for k, v in LETTERED.items()},
        "Answer": "abcd"[n],
    },
}


@pytest.mark.parametrize("saved", [list, as_csv])
@pytest.mark.parametrize("shape", MULTIPLE_CHOICE)
def test_options_are_sent_and_only_the_right_one_passes(load, shape, saved):
    steps = steps_of(load(saved([MULTIPLE_CHOICE[shape](f"Which is {n}?", n) for n in range(4)])))
    for n, step in enumerate(steps):
        shown = dict(line.split(". ") for line in step.input.splitlines()[2:6])
        assert step.input.startswith(f"Which is {n}?\n\nA. ") and sorted(shown.values()) == PETS
        assert [shown[letter] for letter in right(step, *"ABCD")] == right(step, *PETS) == [PETS[n]]


def test_a_right_option_that_the_file_puts_first_is_not_always_first(load):
    rows = [
        {"question": "?", "correct_answer": f"a{n}", "distractor1": "b", "distractor2": "c"}
        for n in range(30)
    ]
    assert {step.target for step in steps_of(load(rows))} == set("ABC")


def test_options_inside_the_question_and_a_table_with_no_header(load):
    choices = [{"text": text, "label": label} for label, text in LETTERED.items()]
    nested = load(
        [{"id": n, "question": {"stem": BARKS, "choices": choices}, "answerKey": "B"} for n in (1, 2)]
    )
    bare = load(f"{BARKS},cat,dog,eel,fox,B\n{BARKS},cat,dog,eel,fox,B\n")
    assert steps_of(nested) == steps_of(bare) and len(steps_of(bare)) == 2
    assert right(steps_of(bare)[0], *PETS) == ["dog"]


def test_options_that_the_question_lists_are_not_listed_again(load):
    text = f"{BARKS}\nOptions:\n(A) cat\n(B) dog"
    for row in ({"input": text, "target": "(B)"}, {"input": text, "choices": ["cat", "dog"], "target": "B"}):
        (step,) = steps_of(load({"canary": "x", "examples": [row]}))
        assert (step.input, right(step, "A", "B", "(B)", "cat", "dog")) == (text, ["B", "(B)", "dog"])


def test_a_number_among_numeric_options(load):
    rows = [{"question": "?", "choices": ["3", "0", "1", "2"], "answer": n} for n in range(4)]
    assert [step.target for step in steps_of(load(rows))] == [*"ABCD"]
    with pytest.raises(BadInput, match="options=text"):
        load(as_csv(rows))
    assert [step.target for step in steps_of(load(as_csv(rows), options={"options": "text"}))] == [*"BCDA"]


def test_where_options_are_counted_from_is_never_guessed_in_silence(load):
    rows = [{"question": q, "choices": PETS, "answer": n} for q, n in ((BARKS, 1), (SWIMS, 2))]
    assert "taken to count from 0" in warned(load(rows))
    with pytest.raises(BadInput, match=r"line 2: .*options=from-0 or --set options=from-1"):
        load(as_csv(rows))
    assert [step.target for step in steps_of(load(as_csv(rows), options={"options": "from-1"}))] == ["A", "B"]
    with pytest.raises(BadInput, match="line 3: \"answer\" is '7', which names none of its options"):
        load([*rows, rows[0] | {"answer": 7}])


def test_columns_a_and_b_may_be_no_options(load):
    task = load("question,a,b,answer\nAdd 1 and 2,1,2,3\nAdd 2 and 0,2,0,2\n")
    assert [(step.input, step.target) for step in steps_of(task)] == [
        ("Add 1 and 2", "3"),
        ("Add 2 and 0", "2"),
    ]
    assert "That leaves out a, b." in task.reading


@pytest.mark.parametrize("saved", [list, as_csv])
@pytest.mark.parametrize(
    ("row", "passing", "failing"),
    [
        (
            {"question": "?", "answer": "3*400=<<3*400=1200>>1200\n#### 1,200"},
            ["1200", "$1,200"],
            ["3", "1.2"],
        ),
        ({"problem": "?", "solution": "So 2 of $\\boxed{\\frac{1}{4}}$."}, ["1/4", "0.25"], ["2"]),
        ({"problem": "?", "solution": "So \\boxed{4}.", "answer": "[0, 1)"}, ["[0,1)"], ["4", "[0, 1]"]),
        ({"problem": "?", "answer": "[0, 1]"}, ["\\boxed{[0,1]}", "[0, 1]"], ["0", "[0, 1)"]),
        ({"question": "?", "answer": "5 + 6 = 11. The answer is 11."}, ["11"], ["5"]),
        ({"question": "?", "answer": ["11 May 1990", "May 1990"]}, ["May 1990", "11 May 1990"], ["11"]),
        ({"question": "?", "answer": ["Lyon"]}, ["Lyon"], ["Paris"]),
        (
            {"question": "?", "answer": {"aliases": ["Big Apple"], "value": "NYC", "type": "x"}},
            ["NYC", "the Big Apple"],
            ["x"],
        ),
        (
            {"question": "?", "answers": {"text": ["in 1990", "1990"], "answer_start": [3, 6]}},
            ["1990"],
            ["3"],
        ),
        ({"question": "?", "answer": None, "answer_number": 5}, ["5"], ["6"]),
        ({"question": "?", "answer": "Die Antwort ist 11.", "answer_number": 11}, ["11"], ["5"]),
        ({"question": "?", "answer": "Lyon", "ground_truth": "Paris"}, ["Paris"], ["Lyon"]),
        (
            {"Question": "?", "Correct Answers": "Nothing; You eat seeds"},
            ["nothing", "You eat seeds"],
            ["You"],
        ),
        ({"question": "?", "answer": "Nothing; You eat seeds"}, [], ["Nothing"]),
        ({"input": "?", "target_scores": {"1": 0.2, "2": 1, "3": 1, "4": 0}}, ["2", "3"], ["1", "4"]),
        ({"input": "?", "target_scores": {"B": 0, "A": 1, "C": 0}}, ["A"], ["B", "C"]),
        ({"question": "?", "choices": ["Aa", "AA", "aa"], "answer": "aa"}, ["C"], ["A", "B"]),
        ({"question": "Which? (A) cat (B) dog", "AnswerKey": "B"}, ["B", "dog"], ["cat"]),
        ({"instruction": "Greet.", "input": "", "answer": "Hi"}, ["hi"], []),
        ({"question": "?", "answer": True}, ["yes"], ["no"]),
        ({"input": "?", "target": {"who": "Ann", "n": 2}}, ['{"who": "ann", "n": 2.0}'], ['{"who": "Ann"}']),
        ({"input": "?", "target": [2, 1]}, ["[2, 1]"], ["2", "[1, 2]"]),
        ({"input": "List them.", "answer": ["a b", "cd"]}, ['["a b", "cd"]'], ["cd"]),
        ({"text": "?", "label": ["sport", "news"]}, ["sport, news"], ["sport"]),
    ],
)
def test_a_target_is_what_its_file_means(load, saved, row, passing, failing):
    step = steps_of(load(saved([row, row])))[0]
    assert right(step, *passing, *failing) == passing


def test_a_list_that_could_be_read_either_way_passes_only_what_both_readings_pass(load):
    rows = [{"input": "?", "target": ["red", "blue"]}]
    assert right(steps_of(load(rows))[0], "red", "blue, red") == ["blue, red"]
    for whole in (
        load(rows, grader="exact"),
        load(rows, system="Give a list."),
        load(rows, options={"lists": "whole"}),
    ):
        assert right(steps_of(whole)[0], "red", '["red", "blue"]') == ['["red", "blue"]']


def test_numpy_arrays_in_a_csv_keep_their_items_apart(load):
    answers = {
        "text": np.array(["O'Neil", "Bo"], dtype=object),
        "answer_start": np.array([1, 2], dtype="int32"),
    }
    for cell in (answers, answers["text"]):
        (step,) = steps_of(load(as_csv([{"question": "?", "answers": cell}])))
        assert step.target == ("O'Neil", "Bo")


def test_questions_nested_under_their_passages(load):
    qas = [
        {"question": "When?", "id": "a", "answers": [{"text": "1990", "answer_start": 9}]},
        {"question": "Why?", "id": "b", "answers": []},
    ]
    task = load(
        {"version": "2", "data": [{"title": "T", "paragraphs": [{"context": "Built in 1990.", "qas": qas}]}]}
    )
    assert [(step.input, step.target) for step in steps_of(task)] == [
        ("Built in 1990.\n\nWhen?", ("1990",)),
        ("Built in 1990.\n\nWhy?", None),
    ]
    assert "1 of 2 records have no target" in warned(task)


@pytest.mark.parametrize(
    "document",
    [
        {"name": "x", "Data": [{"Question": "a", "Answer": "1"}, {"Question": "b", "Answer": "2"}]},
        {"question": ["a", "b"], "answer": ["1", "2"]},
        {"question": {"0": "a", "1": "b"}, "answer": {"0": "1", "1": "2"}},
        {"columns": ["question", "answer"], "data": [["a", "1"], ["b", "2"]]},
        {"q1": {"question": "a", "answer": "1"}, "q2": {"question": "b", "answer": "2"}},
    ],
)
def test_records_within_one_object(load, document):
    assert [(step.input, step.target) for step in steps_of(load(document))] == [("a", "1"), ("b", "2")]


def test_of_several_splits_one_must_be_chosen(load):
    splits = {"train": [{"input": "a"}], "test": [{"input": "b"}]}
    with pytest.raises(BadInput, match="under train and test"):
        load(splits)
    assert steps_of(load(splits, options={"records": "test"}))[0].input == "b"


@pytest.mark.parametrize("column", ["input", "messages"])
def test_chat_messages_with_a_target(load, column):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "2 + 2?"}]
    episode = load([{column: chat, "ideal": "4"}] * 2).episode(0, 2)
    assert (episode.system, episode.steps[0].input, episode.steps[0].target) == ("Be brief.", "2 + 2?", "4")


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["0,5", "1,125", "1.500", "2"], ["0.5", "1.125", "1500", "2"]),
        (["(3.25)", "4-", "7"], ["-3.25", "-4", "7"]),
        (["(1)", "(2)"], ["(1)", "(2)"]),
        (["03/04/2025", "15/03/2025", "2025/03/04"], ["3 April 2025", "2025-03-15", "March 4, 2025"]),
        (["03/04/2025", "3/15/2025"], ["4 March 2025", "2025-03-15"]),
        (["3/15/25", "4/3/99", "4/3/2025 9:05"], ["15 March 2025", "3 April 1999", "2025-04-03 09:05"]),
        (["0.5", "1,125", "1.500", "2"], ["0.5", "1125", "1.5", "2"]),
        (["1.234,50 €", "12,5 %", "1 000", "-3,25"], ["1234.5", "12.5", "1000", "-3.25"]),
    ],
)
def test_numbers_and_dates_are_read_in_the_files_own_locale(load, cells, values):
    steps = steps_of(load("input;target\n" + "".join(f"?;{cell}\n" for cell in cells)))
    assert [right(step, *values) for step in steps] == [[value] for value in values]


def test_a_number_that_could_be_read_either_way_is_refused(load):
    text = "input;target\n?;12\n?;1,250\n"
    with pytest.raises(BadInput, match=r"line 3: the target 1,250 could.*decimal_mark=comma"):
        load(text)
    assert right(steps_of(load(text, options={"decimal_mark": "comma"}))[1], "1250", "1.25") == ["1.25"]


@pytest.mark.parametrize(
    ("last", "warning"),
    [
        ("?,#DIV/0!", "1 of 4 records have no target"),
        ("?,about 5", "line 5: the target is 'about 5'"),
        ("?,03/04/2025", "line 5: 03/04/2025 could be either of two days"),
        ("?,0.333333333333333", "line 5: the target 0.333333333333333 is not rounded"),
        ("Total,3", "The last row, Total, is asked"),
    ],
)
def test_a_cell_in_doubt_is_named(load, last, warning):
    assert warning in warned(load(f"input,target\n?,1\n?,2\n?,0\n{last}\n"))


@pytest.mark.parametrize(
    ("content", "answer"),
    [
        ("Wie viele sind es?\t2,125\n", "2125"),
        ("Wie viel ist es?;2,5\n", "2.5"),
        ("who sang\t['Al', 'Bo']\n", "Bo"),
    ],
)
def test_questions_and_answers_with_no_header(load, content, answer):
    steps = steps_of(load(content * 2))
    assert [(step.input, right(step, answer)) for step in steps] == [
        (re.split("[\t;]", content)[0], [answer])
    ] * 2


def test_an_answer_that_is_a_number_a_date_or_several_spans(load):
    blank = {"number": "", "date": {"day": "", "month": "", "year": ""}, "spans": []}
    answers = [
        {"number": "0"},
        {"date": {"day": "3", "month": "May", "year": "1990"}},
        {"spans": ["Al", "Bo"]},
    ]
    pairs = [{"question": "?", "answer": blank | each} for each in answers]
    steps = steps_of(load({"game_1": {"passage": "A game.", "qa_pairs": pairs}}))
    assert [(step.input, right(step, "0", "May 3, 1990", "Bo and Al", "Al")) for step in steps] == [
        ("A game.\n\n?", [answer]) for answer in ("0", "May 3, 1990", "Bo and Al")
    ]


def test_what_all_the_examples_are_to_be_asked_is_sent_with_each(load):
    task = load({"task_prefix": "In French:", "examples": [{"input": "cat", "target": "chat"}] * 2})
    assert [step.input for step in steps_of(task)] == ["In French:\n\ncat"] * 2


@pytest.mark.parametrize("system", [None, "Be brief."])
def test_chats_that_differ_in_their_system_messages_each_keep_theirs(load, system):
    def chat(rule):
        examples = [
            {"role": "system", "name": f"example_{who}", "content": "1"} for who in ("user", "assistant")
        ]
        return [{"role": "system", "content": rule}, *examples, {"role": "user", "content": "2"}]

    chats = [chat("Square."), chat("Cube."), [{"role": "system", "content": "Halve 4."}]]
    task = load([{"input": each, "ideal": "4"} for each in chats], system=system)
    turns = "\n\nUser: 1\n\nAssistant: 1\n\nUser: 2"
    assert [step.input for step in steps_of(task)] == [f"Square.{turns}", f"Cube.{turns}", "Halve 4."]
    assert task.episode(0, 3).system == (system or "")


@pytest.mark.parametrize("column", ["story", "text", "answer_1"])
def test_the_column_that_is_made_the_target_is_never_shown(load, column):
    row = {"sentence": "?", "answer_2": "b", column: "secret"}
    (step,) = steps_of(load([row], options={"target": column}))
    assert (step.input, step.target) == ("?", "secret")


@pytest.mark.parametrize(
    ("prompt", "passing"),
    [
        ("\\nA. {distractor1}\\nB. {correct_answer}\\nC. {distractor2}", ["B", "dog"]),
        ("{distractor1}, {correct_answer} or {distractor2}?", ["dog"]),
    ],
)
def test_options_that_a_prompt_lists_are_graded_in_its_order(load, prompt, passing):
    rows = [{"correct_answer": "dog", "distractor1": "cat", "distractor2": f"eel {n}"} for n in range(9)]
    assert [right(step, *"ABC", "dog", "cat") for step in steps_of(load(rows, prompt=prompt))] == [
        passing
    ] * 9


def test_a_date_that_lost_its_format_is_named(load):
    assert "line 3: the target is 45731, where" in warned(load("input,target\n?,2025-04-04\n?,45731\n"))
    assert not warned(load("input,target\n?,12\n?,45731\n"))


def test_a_column_that_is_only_named_like_options_is_left_out(load):
    for cell in ("gift wrap", ["gift wrap", "express"]):
        task = load([{"input": "How much?", "options": cell, "target": "12"}])
        assert (steps_of(task)[0].input, "That leaves out options." in task.reading) == ("How much?", True)


def test_a_prompt_builds_the_input_and_leaves_json_alone(load):
    row = {
        "id": 1,
        "First Name": "Ann",
        "pet": {"kinds": ["cat"]},
        "choices": PETS[:2],
        "age": 3,
        "label": "B",
    }
    task = load([row], prompt='{first name} has a {pet.kinds[0]}.\\n{choices}\\nAs {"a": {"b": 1}}')
    assert steps_of(task)[0].input == 'Ann has a cat.\nA. cat\nB. dog\nAs {"a": {"b": 1}}'
    assert "That leaves out age." in task.reading


def test_options_that_a_prompt_leaves_out_are_named(load):
    assert (
        "That leaves out A, B, C, D."
        in load([MULTIPLE_CHOICE["CMMLU"](BARKS, 1)], prompt="Q: {question}").reading
    )


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({}, "It has: source, french. Say which to ask with --prompt"),
        ({"prompt": "Translate"}, "names no column"),
        ({"prompt": "{sorce}"}, r"names \{sorce\}, and .* has only: source, french"),
        ({"prompt": "{source.x}"}, r"line 2: this record has no \{source.x\}"),
        ({"prompt": "{source}", "options": {"target": "german"}}, "has no column 'german'"),
        ({"prompt": "{source} {french}", "options": {"target": "french"}}, "which is the target"),
        ({"options": {"lists": "some"}}, "lists takes any or whole"),
        ({"options": {"colour": "red"}}, "no option 'colour'"),
    ],
)
def test_what_cannot_be_read_says_how_to_mend_it(load, recipe, message):
    with pytest.raises(BadInput, match=message):
        load("source,french\ncat,chat\n", **recipe)


def test_any_column_can_be_the_target(load):
    task = load("Source,French\ncat,chat\n", prompt="Translate {Source}", options={"target": "French"})
    assert [(step.input, step.target) for step in steps_of(task)] == [("Translate cat", "chat")]
    assert not task.warnings


def test_long_targets_are_warned_of_unless_a_judge_reads_them(load):
    rows = [{"input": "Sum up.", "target": "The goods came late, and two of the crates were broken."}]
    assert ("no_verdict" in warned(load(rows)), warned(load(rows, grader="judge:sim/flat"))) == (True, "")


def test_the_steps_of_episodes_are_read_in_the_same_way(load):
    task = load(
        [{"steps": [{"question": "?", "answer": "So 2.\n#### 2"}, MULTIPLE_CHOICE["ARC"](BARKS, 1)]}] * 2
    )
    assert [step.target for step in task.episode(0, 2).steps] == ["2", "B"]


ROWS = [{"question": BARKS, "choices": PETS, "answer": 1}, {"question": SWIMS, "choices": PETS, "answer": 0}]


@pytest.mark.parametrize(
    "given",
    [
        ROWS,
        pl.DataFrame(ROWS),
        [row | {"choices": np.array(PETS), "answer": np.int64(row["answer"])} for row in ROWS],
    ],
)
def test_rows_in_memory_are_a_task(load, given):
    task = load_task(TaskRecipe(source="", grader="lenient"), given)
    assert (task.name, task.settings, steps_of(task)) == (
        "records",
        load(ROWS).settings,
        steps_of(load(ROWS)),
    )


INSPECT_TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageUser

@task
def quiz(size=2):
    return Task(dataset=[
        Sample(input=[ChatMessageUser(content="Where?")], target=["Lyon", "Lugdunum"]),
        Sample(input="Which barks?", choices=["cat", "dog"], target="B"),
        Sample(input="Add 1.", target="1"),
    ][:size])
"""


def test_an_inspect_tasks_samples_are_a_task(tmp_path):
    (tmp_path / "evals.py").write_text(INSPECT_TASK)
    task = load_task(TaskRecipe(source=f"{tmp_path}/evals.py:quiz", grader="lenient", options={"size": 3}))
    assert [right(step, "Lugdunum", "dog", "1") for step in steps_of(task)] == [["Lugdunum"], ["dog"], ["1"]]
    assert (task.independent, [warning.code for warning in task.warnings]) == (True, ["samples_only"])


@pytest.mark.parametrize("saved", [list, as_csv])
def test_a_file_that_is_read_in_parts_is_the_same_task(load, monkeypatch, saved):
    content = saved([{"input": f'Line "{n}",\nand é' * 20, "target": n} for n in range(400)])
    whole = load(content)
    monkeypatch.setattr(source, "PART_BYTES", 30_000)
    monkeypatch.setattr(source.archives, "read_at_most", None)
    parted = load(content)
    assert (parted.settings, list(parted.rows)) == (whole.settings, list(whole.rows))
    assert list(pickle.loads(pickle.dumps(parted.rows))) == list(whole.rows)
    assert [int(step.target) for step in steps_of(parted)] == [*range(400)]
