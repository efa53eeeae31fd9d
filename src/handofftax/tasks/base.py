"""The contract between tasks and agents."""

from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from handofftax.core.calls import Checks
from handofftax.core.caveats import Caveat
from handofftax.core.errors import require
from handofftax.core.estimates import Objective
from handofftax.core.messages import Message, Tool, ToolCall
from handofftax.data.files import Rows
from handofftax.tasks.grader import Grader
from handofftax.tasks.tools import as_call, as_tools


@dataclass(frozen=True)
class Step:
    """One input to the model, and how to grade its reply. With no `target` or `grade` it runs ungraded."""

    input: str
    target: object = None
    _: KW_ONLY
    grade: Callable[[str], bool | Checks] | None = None
    """Takes the reply, and returns whether it is right, or named checks."""
    answer: Callable[[str], str | None] | None = None
    """Takes the reply, and returns its answer in a canonical form, or None if it is malformed."""
    call: Mapping[str, Any] | None = None
    """The tool call that is right, in place of `target`: its `name` and `arguments`."""
    result: str | Callable[[ToolCall], object] = "Done."
    """What a tool returns, if the reply calls one. A function gets each call, and so can play the tools."""
    prefix: str = ""
    """How the reply must begin. Models that take no assistant prefix are asked for it in words."""
    prefix_output_tokens: int | None = None
    """The few tokens that are left to write after the prefix. Using them all is no failure."""
    state: str | None = None
    """The explicit state before this step, for a handoff that passes it in place of a note."""
    branch: str | None = None
    """The independent branch that this step belongs to. A later step with none merges their last replies."""
    samples: tuple[str, str] | None = None
    """A right and a wrong reply, for the simulator. By default they are made from `target`."""
    options: tuple[str, ...] = ()
    """The options of a multiple-choice question, whose target is then a letter. A reply may name one in
    full."""
    grader: Grader | None = field(default=None, repr=False)
    """Set when the task is loaded, from `--grader`."""

    def __post_init__(self) -> None:
        _check_fields(self, texts=("input", "prefix"), optional=("state",), calls=("grade", "answer"))
        require(
            isinstance(self.result, str) or callable(self.result), "result", "text or a function", self.result
        )
        if self.call is not None:
            require(self.target is None, "target", "left out of a step that has a call", self.target)
            object.__setattr__(self, "call", as_call(self.call))


@dataclass(frozen=True, kw_only=True)
class NoteForm:
    """A task's own say in one handoff. What it leaves out is done the usual way."""

    questions: tuple[Step, ...] = ()
    """Asked one by one in place of the usual request; their replies, a line each, are the note."""
    place: Callable[[str], tuple[Message, ...]] | None = None
    """Takes the note, and returns the whole opening of the next agent's conversation."""
    grade: Callable[[str], Checks] | None = None
    samples: tuple[str, str] | None = None
    """A note that passes `grade` and one that fails it, for the simulator."""


@dataclass(frozen=True)
class Episode:
    """One job. If `steps` is a generator, each `yield` evaluates to the model's reply to that step.

    The reply is text, and has the model's calls as `tool_calls`.
    """

    system: str
    steps: Iterable[Step] | Generator[Step, str, None]
    _: KW_ONLY
    id: str | None = None
    tools: tuple[Tool, ...] = ()
    """Definitions in any provider's form are taken too."""
    note: str | None = None
    """What a handoff note must carry."""
    examples: tuple[Message, ...] = ()
    """Worked turns that follow the system message in every agent's conversation."""
    note_form: Callable[[int], NoteForm] | None = None
    """Takes the number of steps done. By then the next step has been drawn from `steps`."""
    step_at: Callable[[int], Step] | None = None
    """Takes a step's number, from 1. With explicit state, it lets a probe sample all of a long job."""

    def __post_init__(self) -> None:
        _check_fields(self, texts=(), optional=("system", "note"), calls=("note_form", "step_at"))
        object.__setattr__(self, "tools", as_tools(self.tools))
        for name, kind in (("steps", Step), ("examples", Message)):
            given = getattr(self, name)
            fits = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
            # A generator's steps are checked as they are drawn.
            fits = fits and (
                not isinstance(given, list | tuple) or all(isinstance(each, kind) for each in given)
            )
            require(fits, name, f"a list of {kind.__name__}s", given)


def _check_fields(made: object, texts: Iterable[str], optional: Iterable[str], calls: Iterable[str]) -> None:
    for name in texts:
        require(isinstance(value := getattr(made, name), str), name, "text", value)
    for name in optional:
        require((value := getattr(made, name)) is None or isinstance(value, str), name, "text", value)
    for name in calls:
        require((value := getattr(made, name)) is None or callable(value), name, "a function", value)


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    episode: Callable[[int, int], Episode]
    """Takes an index and a depth, and gives the same episode each time. It may be longer than asked.
    Past `size`, indices go round again."""
    depth: int
    settings: Mapping[str, object] = field(default_factory=dict)
    """Whatever changes the episodes. Calls under different settings are never pooled."""
    size: int | None = None
    """How many episodes there are; None when there is no end to them."""
    lengths: tuple[int, ...] | None = None
    """The steps in each episode, where they are fixed."""
    objective: Objective = "success"
    checks: tuple[str, ...] = ("answer", "format", "strict")
    """The failure definitions, the default first. Empty when only running the task can tell."""
    episode_checks: tuple[str, ...] = ()
    """The checks that grade a whole episode on its last step, and so give no curve."""
    note_tokens: tuple[int, ...] = (300,)
    """The note lengths worth measuring, unless the user names others."""
    temperature: float | None = None
    max_output_tokens: int = 512
    labelled: bool = True
    independent: bool = False
    """No step needs an earlier one, as in a file of flat records."""
    grader: Grader | None = None
    """None where the task grades itself, or is compared as before there were graders."""
    rows: Rows | None = None
    """The flat records as they were given."""
    reading: tuple[str, ...] = ()
    """How the records were read, in sentences."""
    warnings: tuple[Caveat, ...] = ()
    """What was left unused or had to be assumed in that."""

    @property
    def max_depth(self) -> int | None:
        return max(self.lengths) if self.lengths else None

    def steps_in(self, index: int, depth: int) -> int:
        """Return how many steps an episode will run, as far as that can be known beforehand."""
        return min(depth, self.lengths[index % len(self.lengths)]) if self.lengths else depth

    @property
    def unit(self) -> str:
        """The word that a user counts this work in."""
        return "records" if self.independent else "episodes"

    def units_in(self, indices: Iterable[int], depth: int) -> int:
        return sum(self.steps_in(index, depth) if self.independent else 1 for index in indices)
