import json

import pytest

from handofftax.core.errors import BadInput
from handofftax.tasks.loading import BUILT_IN, TaskRecipe, load_task, locate

EPISODE = {
    "id": "e1",
    "system": "Count.",
    "note": "List all.",
    "steps": [{"input": "3 arrive.", "target": 3}],
}


def load(source, **recipe):
    return load_task(
        TaskRecipe(source=locate(source), grader=None if source in BUILT_IN else "lenient", **recipe), source
    )


def written(folder, text, name="task.jsonl", encoding="utf-8"):
    (folder / name).write_text(text, encoding=encoding)
    return folder / name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_episodes(tmp_path, encoding):
    longer = {"steps": [{"Input": "a"}, {"input": "b", "Target": {"Key": 1}}]}
    task = load(written(tmp_path, f"{json.dumps(EPISODE)}\r\n\r\n{json.dumps(longer)}", encoding=encoding))
    first, second = task.episode(0, 2), task.episode(1, 2)
    assert (task.size, task.lengths, task.objective) == (2, (1, 2), "success")
    assert (first.id, first.system, first.note, first.steps[0].target) == ("e1", "Count.", "List all.", 3)
    assert [step.target for step in second.steps] == [None, {"Key": 1}]


@pytest.mark.parametrize(
    "text",
    [
        "Question,Answer\nTwo and two?,4\n",
        "Sums to check\n\nprompt;expected output\nTwo and two?;4\n",
        '{"problem": "Two and two?", "output": "5", "gold": "4"}',
        '{"question": "no", "input": "Two and two?", "answer": "5", "target": "4"}',
        '{"steps": [{"query": "Two and two?", "ideal": "4"}]}',
    ],
)
def test_input_and_target_may_have_their_usual_other_names(tmp_path, text):
    (step,) = load(written(tmp_path, text)).episode(0, 1).steps
    assert (step.input, step.target) == ("Two and two?", "4")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question,prompt,answer\na,b,c\n", '"question" or "prompt" could be the input'),
        ("input,label,answer\na,b,c\n", '"answer" or "label" could be the target'),
        ("input,output\na,b\n", 'there is "output" but no "target"'),
        ('{"messages": [{"role": "user", "content": "a"}]}', '"messages" is a transcript'),
    ],
)
def test_a_field_in_doubt_is_refused_by_name(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        load(written(tmp_path, text))


def test_flat_records_are_grouped_in_order_and_reordered_on_later_laps(tmp_path):
    rows = "".join(f"q{n};00{n}\n" for n in range(23))
    task = load(written(tmp_path, f"Input;Target\n{rows}", "flat.csv"), system="Answer.", depth=10)
    assert (task.lengths, task.objective, task.note_tokens) == ((10, 10, 3), "step-accuracy", (0,))
    first, again = ([step.target for step in task.episode(index, 10).steps] for index in (0, 3))
    assert first == [f"00{n}" for n in range(10)] == sorted(again) != again


def test_records_without_targets_are_unlabelled(tmp_path):
    assert not load(written(tmp_path, '{"input": "a"}\n{"input": "b", "target": ""}')).labelled


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"steps": [', "line 2"),
        ('{"steps": []}', 'line 2: "steps" must be a list'),
        ('{"system": "x"}', 'line 2: "steps" must be a list'),
        ('{"steps": [{"input": "a"}, {"body": "b"}]}', 'line 2, step 2: "input" is missing.*body'),
        ('{"steps": ["a"]}', "line 2, step 1: a step must be an object"),
        ('{"steps": [{"input": "a", "output": "b"}]}', 'line 2, step 1: there is "output" but no'),
        ('{"system": 3, "steps": [{"input": "a"}]}', 'line 2: "system" must be text'),
        ("[1]", "line 2"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    with pytest.raises(BadInput, match=message):
        load(written(tmp_path, f"{json.dumps(EPISODE)}\n{line}\n{json.dumps(EPISODE)}\n"))


PYTHON_TASK = """
from handofftax import Episode, Step

def doubling(seed, depth=4, start=1):
    def steps():
        value = start + seed
        for _ in range(depth):
            reply = yield Step(f"Double {value}", 2 * value)
            value = int(reply)
    return Episode("Double it.", steps())
"""


def test_a_python_tasks_next_input_follows_the_last_reply(tmp_path):
    task = load(f"{written(tmp_path, PYTHON_TASK, 'mine.py')}:doubling", options={"start": 5})
    steps = task.episode(2, 4).steps
    assert (task.depth, next(steps).input, steps.send("99").input) == (4, "Double 7", "Double 99")


def test_an_error_in_a_python_task_names_its_line(tmp_path):
    steps = load(f"{written(tmp_path, PYTHON_TASK, 'mine.py')}:doubling").episode(0, 4).steps
    next(steps)
    with pytest.raises(BadInput, match=r"doubling raised ValueError at mine\.py, line 9"):
        steps.send("nine")


@pytest.mark.parametrize(
    ("source", "recipe", "message"),
    [
        ("legder", {}, "Unknown task 'legder'.*ledger"),
        ("ledger", {"options": {"people": 3}}, "no option 'people'. It has: step_tokens"),
        ("rooms", {"options": {"people": "many"}}, "people=many will not do"),
        ("ledger", {"system": "x"}, "--system is for task files"),
        (lambda seed: "text", {}, "gave a str where a handofftax.Episode belongs"),
    ],
)
def test_a_task_that_cannot_be_loaded_says_why(source, recipe, message):
    with pytest.raises(BadInput, match=message):
        load(source, **recipe)
