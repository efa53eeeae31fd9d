"""The paper's pilot: word problems of six operations, behind prose that has no digits.

Its failure definitions:

- `arithmetic` (or `answer`): the number is right, with or without the answer line.
- `format`: the answer line is there, with an integer. `strict`: both.
- `last-integer`: the naive grader, which takes a closing remainder for the answer.

With `loads`, as in the paper, an episode is one call behind that much padding. Without, it is a
conversation of problems, which rotate between episodes so that each is met at every load.
"""

import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import count
from random import Random

from handofftax.core.calls import Checks
from handofftax.core.errors import BadInput
from handofftax.core.messages import estimate_tokens
from handofftax.tasks.base import Episode, Step, Task
from handofftax.tasks.builtin.filler import check_step_tokens, filler
from handofftax.tasks.grading import answer_line, integer_answer

OPERATIONS = 6
ROTATION = 100
"""Over this many conversations, every step of the job meets the same problems."""
DEFAULT_STEP_TOKENS = 400
MOST_PADDING = 2_000_000

FORMAT = "End your reply with a final line in exactly this form:\nANSWER: <integer>"
SYSTEM = f"You solve arithmetic word problems exactly. {FORMAT}"

_GOODS = ("bolts", "tiles", "bricks", "candles", "apples", "stamps", "buttons", "pencils")
_INTEGER = r"(?<![\w.])-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d{1,30})(?!\.?\d)"
_REMAINDER = re.compile(
    rf"\b(?:remainder|rem|r)\b\W{{0,4}}(?:(?:of|is|was)\W{{1,4}})?{_INTEGER}"
    rf"|{_INTEGER}\W{{1,4}}(?:[a-z]+ ){{0,2}}"
    rf"(?:left ?over|discarded|(?:as (?:a|the) )?remainder(?!\W{{0,4}}(?:of )?\d))",
    re.IGNORECASE,
)
_MARKED = re.compile(rf"(?:\\boxed\{{|\banswer(?: is\b|\W{{0,2}}:)[\s*:$]{{0,9}})({_INTEGER})", re.IGNORECASE)


def problem(rng: Random) -> tuple[str, int]:
    """Return a problem's words and its answer.

    Every problem multiplies and divides once, and stays above zero.
    """
    goods, stock = rng.choice(_GOODS), rng.randint(200, 999)
    sentences = [f"A depot has {stock} {goods}."]
    kinds = ["multiply", "divide", *rng.choices(("add", "subtract"), k=OPERATIONS - 2)]
    rng.shuffle(kinds)
    for kind in kinds:
        if kind == "multiply":
            factor = rng.randint(3, 19)
            stock *= factor
            sentences.append(f"Its stock is multiplied by {factor}.")
        elif kind == "divide":
            parts = rng.randint(2, 9)
            stock //= parts
            sentences.append(
                f"It splits its stock into {parts} equal lots, drops any remainder, and keeps one lot."
            )
        elif kind == "add":
            amount = rng.randint(11, 999)
            stock += amount
            sentences.append(f"It receives {amount} more.")
        else:
            amount = rng.randint(1, max(1, stock // 3))
            stock -= amount
            sentences.append(f"It ships {amount}.")
    return f"{' '.join(sentences)} How many {goods} does it have now?", stock


def _integers(text: str) -> list[int]:
    plain = text.replace("−", "-").replace("{,}", ",")
    return [int(found.replace(",", "")) for found in re.findall(_INTEGER, plain) if len(found) < 60]


def _on_answer_line(reply: str) -> int | None:
    return next(iter(_integers(answer_line(reply) or "")), None)


def stated_number(reply: str) -> int | None:
    """Return the answer line's integer, or one marked as the answer, or the last non-remainder."""
    if (on_line := _on_answer_line(reply)) is not None:
        return on_line
    plain = reply.replace("{,}", ",")
    found = _integers(" ".join(_MARKED.findall(plain))) or _integers(_REMAINDER.sub(" ", plain))
    return found[-1] if found else None


def _grade(target: int, reply: str) -> Checks:
    right, formatted = stated_number(reply) == target, _on_answer_line(reply) is not None
    return {
        "arithmetic": right,
        "answer": right,
        "format": formatted,
        "strict": right and formatted,
        "last-integer": _integers(reply)[-1:] == [target],
    }


def _step(words: str, target: int, padding: str, repeat_format: bool) -> Step:
    earlier = f"Earlier in this session:\n{padding}\n\n" if padding else ""
    reminder = f"\n{FORMAT}" if repeat_format else ""
    return Step(
        f"{earlier}Problem: {words}{reminder}",
        target,
        grade=partial(_grade, target),
        answer=partial(integer_answer, stated_number),
        samples=(f"ANSWER: {target}", f"ANSWER: {target + 1}"),
    )


def parse_loads(loads: object) -> tuple[int, ...]:
    """Read the tokens of padding, in rising order, from a list or from text such as `0,2k,8k`."""
    parts = loads if isinstance(loads, list | tuple) else str(loads).split(",")
    found = [re.fullmatch(r"\s*(\d{1,9})\s*([kK]?)\s*", str(part)) for part in parts]
    sizes = [int(match[1]) * (1000 if match[2] else 1) if match else -1 for match in found]
    if not sizes or not all(0 <= size <= MOST_PADDING for size in sizes) or len(set(sizes)) < len(sizes):
        raise BadInput(
            f"loads must be distinct counts from 0 to {MOST_PADDING:,}, such as 0,2k,8k, not {loads!r}."
        )
    return tuple(sorted(sizes))


def arithmetic(
    *,
    seed: int = 0,
    step_tokens: int | None = None,
    loads: str | int | tuple[int, ...] | None = None,
    samples: int = 2,
    repeat_format: bool = False,
) -> Task:
    """Build the arithmetic task.

    With n loads, episode i has load `i % n` and problem `i // (n * samples)`.
    """
    if samples < 1:
        raise BadInput(f"samples must be at least 1, not {samples}.")
    if loads is not None and step_tokens is not None:
        raise BadInput("Give loads or step_tokens, not both: with loads, an episode is one padded call.")
    paddings = () if loads is None else parse_loads(loads)
    size = DEFAULT_STEP_TOKENS if step_tokens is None else step_tokens
    check_step_tokens(size, least=50)

    @cache
    def padding(tokens: int) -> str:
        # One text a load, which a server can keep in its prompt cache.
        return filler(Random(f"arithmetic/{seed}/padding"), tokens)

    def padded_call(index: int, depth: int) -> Episode:
        words, target = problem(Random(f"arithmetic/{seed}/{index // (len(paddings) * samples)}"))
        return Episode(
            SYSTEM, [_step(words, target, padding(paddings[index % len(paddings)]), repeat_format)]
        )

    def steps(index: int) -> Iterator[Step]:
        prose = Random(f"arithmetic/{seed}/prose/{index}")
        for done in count():
            number = f"{index // ROTATION}/{done // ROTATION}/{(index + done) % ROTATION}"
            words, target = problem(Random(f"arithmetic/{seed}/{number}"))
            yield _step(words, target, filler(prose, size - estimate_tokens(words) - 12), repeat_format)

    def conversation(index: int, depth: int) -> Episode:
        return Episode(SYSTEM, steps(index), note="No later problem needs an earlier one.")

    layout: dict[str, object] = (
        {"loads": list(paddings), "samples": samples} if paddings else {"step_tokens": size}
    )
    return Task(
        name="arithmetic",
        episode=padded_call if paddings else conversation,
        depth=1 if paddings else 50,
        settings={"seed": seed, "repeat_format": repeat_format, **layout},
        lengths=(1,) if paddings else None,
        objective="step-accuracy",
        checks=("arithmetic", "answer", "format", "strict", "last-integer"),
        note_tokens=(0,),
        max_output_tokens=1024,
        independent=True,
    )
