import re
from collections import Counter
from itertools import islice

import pytest

from handofftax.core.errors import BadInput
from handofftax.core.messages import estimate_tokens
from handofftax.tasks.builtin.arithmetic import FORMAT, _grade, arithmetic
from handofftax.tasks.loading import TaskRecipe, load_task


def first_step(task, index):
    return next(iter(task.episode(index, 1).steps))


def question(step):
    return step.input.rpartition("Problem: ")[2]


def test_the_target_is_what_the_words_say():
    task = arithmetic(loads=0, samples=1)
    for index in range(300):
        step = first_step(task, index)
        (_, stock), *operations = re.findall(r"(has|by|into|receives|ships) (\d+)", step.input)
        stock = int(stock)
        for verb, amount in operations:
            n = int(amount)
            stock = {"by": stock * n, "into": stock // n, "receives": stock + n, "ships": stock - n}[verb]
            assert stock > 0
        assert (len(operations), stock) == (6, step.target)


def test_the_pilot_asks_the_same_problem_at_every_load_behind_padding_without_digits():
    task = load_task(TaskRecipe(source="arithmetic", options={"loads": "0,2k,8k"}))
    steps = [first_step(task, index) for index in range(7)]
    assert len({question(step) for step in steps[:6]}) == 1 and question(steps[6]) != question(steps[0])
    paddings = [step.input.rpartition("Problem: ")[0] for step in steps[:6]]
    assert not re.search(r"\d", "".join(paddings))
    assert [estimate_tokens(text) for text in paddings] == pytest.approx([0, 2000, 8000] * 2, rel=0.05)


def test_conversations_meet_the_same_problems_at_every_step():
    task = arithmetic(step_tokens=200)
    episodes = [list(islice(task.episode(index, 4).steps, 4)) for index in range(100)]
    by_step = [Counter(question(episode[step]) for episode in episodes) for step in range(4)]
    assert len(by_step[0]) == 100 and all(problems == by_step[0] for problems in by_step)
    assert estimate_tokens(episodes[0][0].input) == pytest.approx(200, rel=0.1)
    assert question(first_step(task, 100)) not in by_step[0]
    assert question(first_step(arithmetic(seed=1), 0)) not in by_step[0]


def test_the_format_can_be_repeated_by_the_question():
    plain, repeated = (arithmetic(loads="2k", repeat_format=repeat) for repeat in (False, True))
    assert first_step(repeated, 0).input == f"{first_step(plain, 0).input}\n{FORMAT}"
    assert plain.settings != repeated.settings


@pytest.mark.parametrize(
    ("reply", "right", "formatted", "naive"),
    [
        ("So 8640 / 7 = 1234.\nANSWER: 1234", True, True, True),
        ("**ANSWER: 1,234**", True, True, True),
        ("ANSWER: 1234 (remainder 2)", True, True, False),
        ("It is 1234.\nANSWER: 1235", False, True, False),
        ("ANSWER: -1234", False, True, False),
        ("ANSWER: 1234.5", False, False, False),
        ("The depot has **1234** bolts.", True, False, True),
        ("8640 / 7 = 1234 remainder 2.", True, False, False),
        ("It keeps 1,234 bolts, with a remainder of 2.", True, False, False),
        ("It keeps 1234 bolts, with 2 bolts left over.", True, False, False),
        (r"So \boxed{1{,}234} after all 6 steps.", True, False, False),
        ("The answer is 1234, after 6 steps.", True, False, False),
        ("It keeps 7, remainder 1234.", False, False, True),
        ("ANSWER: many", False, False, False),
        ("9" * 9000, False, False, False),
        ("", False, False, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_failure_definitions(reply, right, formatted, naive):
    expected = {"arithmetic": right, "answer": right, "format": formatted, "strict": right and formatted}
    assert _grade(1234, reply) == expected | {"last-integer": naive}


@pytest.mark.parametrize(
    "options",
    [{"loads": "2k,2000"}, {"loads": "-5"}, {"loads": ""}, {"samples": 0}, {"loads": 0, "step_tokens": 99}],
)
def test_impossible_options_are_named(options):
    with pytest.raises(BadInput, match=next(iter(options))):
        arithmetic(**options)
