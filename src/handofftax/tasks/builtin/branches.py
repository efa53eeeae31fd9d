"""Stores that keep their own stock, one after another, and a last step that adds them up.

A step is graded on its change from what the model last reported, so one slip is one failure.
"""

from collections.abc import Generator
from functools import partial
from random import Random

from handofftax.core.errors import BadInput
from handofftax.core.messages import estimate_tokens
from handofftax.tasks.base import Episode, Step, Task
from handofftax.tasks.builtin.filler import check_step_tokens, filler
from handofftax.tasks.grading import answer_in, as_integer, integer_answer

SYSTEM = """\
You keep the stock of several stores, each apart from the others. Memo lines change nothing.
End every reply with a line in exactly this form:
ANSWER: <integer>"""
CARRY = "Give the current stock of every store so far."
_MOST_STEPS = 100_000


def _count_in(reply: str) -> int | None:
    return as_integer(answer_in(reply))


def _steps(seed: str, width: int, length: int, step_tokens: int) -> Generator[Step, str, None]:
    rng, prose = Random(seed), Random(f"{seed}/memo")

    def ask(words: str, count: int, branch: str | None) -> Step:
        memo = filler(prose, step_tokens - estimate_tokens(f"{words} Memo: ANSWER: {count}"))
        samples = (f"ANSWER: {count}", f"ANSWER: {count + prose.randint(1, 9)}")
        text = f"Memo: {memo}\n{words}" if memo else words
        return Step(text, count, answer=partial(integer_answer, _count_in), branch=branch, samples=samples)

    total = 0
    for store in (f"store {number}" for number in range(1, width + 1)):
        reported = true_stock = 0
        for _ in range(length):
            change = rng.randint(11, 99)
            if true_stock > change and rng.random() < 0.5:
                change = -change
            event = f"{change} crates arrive" if change > 0 else f"{-change} crates leave"
            opening = "" if true_stock else f"We turn to {store}, which starts empty. "
            words = f"{opening}At {store}, {event}. What is its stock now?"
            stated = _count_in((yield ask(words, reported + change, store)))
            true_stock += change
            reported = reported + change if stated is None else stated
        total += reported
    yield ask(f"What is the total stock of all {width} stores?", total, None)


def branches(*, seed: int = 0, width: int = 4, length: int = 6, step_tokens: int = 400) -> Task:
    """Build a task of `width` branches of `length` steps each, and their merge."""
    check_step_tokens(step_tokens, least=20)
    if min(width, length) < 1 or width * length > _MOST_STEPS:
        raise BadInput(f"width and length must be at least 1, and their product at most {_MOST_STEPS:,}.")
    depth = width * length + 1
    return Task(
        name="branches",
        episode=lambda index, _: Episode(
            SYSTEM, _steps(f"branches/{seed}/{index}", width, length, step_tokens), note=CARRY
        ),
        depth=depth,
        lengths=(depth,),
        settings={"seed": seed, "width": width, "length": length, "step_tokens": step_tokens},
    )
