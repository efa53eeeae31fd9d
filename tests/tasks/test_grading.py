import pytest

from handofftax.tasks.base import Step
from handofftax.tasks.grading import answer_of, grade


@pytest.mark.parametrize(
    ("reply", "target", "right"),
    [
        ("ANSWER: 3", "3", True),
        ("  3\n", "3", True),
        ("answer:  Paris ", "paris", True),
        ("ANSWER: 4\nNo, wait.\nANSWER: 3\nDone.", 3, True),
        ("ANSWER: 3\nNo, wait.\nANSWER: 4", 3, False),
        ("ANSWER: 3.0", 3, True),
        ("ANSWER: 12,000", "12000", True),
        ("ANSWER: 1,2", "12", False),
        ("ANSWER: -0.50", "-.5", True),
        ("ANSWER: 1e3", 1000, True),
        ("ANSWER: 9007199254740993", 9007199254740992, False),
        ("**ANSWER:** 3", "3", True),
        ("**ANSWER: 3**", "3", True),
        ("ANSWER: `3`", "3", True),
        ("I think it is 3", "3", False),
        ("ANSWER: 0", 0, True),
        ("ANSWER: false", False, True),
        ("", "3", False),
        ('ANSWER: {"Count": "3.0", "item": "Bolt", "extra": 1}', {"item": "bolt", "count": 3}, True),
        ('```json\n{\n "count": 3\n}\n```', {"count": 3}, True),
        ('ANSWER: {"count": 3}', {"item": "bolt", "count": 3}, False),
        ("ANSWER: 3", {"count": 3}, False),
        ("ANSWER: [1, 2]", [1, 2], True),
        ("ANSWER: [2, 1]", [1, 2], False),
    ],
)
def test_the_default_grader(reply, target, right):
    assert grade(Step("?", target), reply)["answer"] is right


def test_a_right_answer_without_its_line_fails_format_and_strict():
    assert grade(Step("?", "3"), "3") == {"answer": True, "format": False, "strict": False}


def test_a_step_without_a_target_is_ungraded_but_has_an_answer():
    assert grade(Step("?"), "So.\nANSWER: 3") == {}
    assert answer_of(Step("?"), "So.\nANSWER: 3") == "3"


def test_a_custom_grader_gives_a_flag_or_named_checks():
    assert grade(Step("?", grade=lambda reply: "x" in reply), "x")["answer"] is True
    assert grade(Step("?", grade=lambda _: {"tidy": 0, "late": None}), "x") == {"tidy": False, "late": None}
