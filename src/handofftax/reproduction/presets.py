"""The paper's two protocols: what to run, with which settings, and how to analyse it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from handofftax.core.display import Displayable
from handofftax.core.errors import BadInput
from handofftax.core.policy import Assignment, Policy
from handofftax.reproduction import ledger_design as design
from handofftax.reproduction.ledger_analysis import analyse_ledger
from handofftax.reproduction.pilot_analysis import analyse_pilot
from handofftax.study.store import Study
from handofftax.tasks.builtin.arithmetic import parse_loads

PILOT_LOADS = (0, 2_000, 8_000, 32_000, 64_000)
PILOT_SAMPLES = 2
EPISODES = 100

_SAMPLING = {"temperature": 0.7, "thinking": "low"}


@dataclass(frozen=True, kw_only=True)
class Preset:
    assignments: list[Assignment]
    options: dict[str, Any]
    """The model's settings, unless the user gives others."""
    task_options: dict[str, Any]
    """What to load the task with: the user's own options, over the protocol's."""
    depth: int
    note_tokens: tuple[int, ...]
    analyse: Callable[[Study, str], Displayable]
    """Takes the study and the name of its configuration."""


def preset(
    task_name: str, task_options: Mapping[str, Any] | None = None, episodes: int | None = None
) -> Preset:
    """Return the paper's protocol for a task.

    `episodes` is the ledgers in each group, or the problems, of which the paper has 100.
    """
    size = EPISODES if episodes is None else episodes
    if size < 2:
        raise BadInput(f"The paper's protocol needs at least 2 episodes for its intervals, not {size}.")
    if task_name == "ledger":
        return _ledger(dict(task_options or {}), size)
    if task_name == "arithmetic":
        return _pilot({"loads": PILOT_LOADS, "samples": PILOT_SAMPLES, **(task_options or {})}, size)
    raise BadInput(f"The paper has a protocol for the tasks ledger and arithmetic, and none for {task_name}.")


def _ledger(task_options: dict[str, Any], size: int) -> Preset:
    forks = [Policy(chunk=design.HISTORY_STEPS, note_tokens=tokens) for tokens in design.FORK_NOTE_TOKENS]
    assignments = []
    # The groups take turns, so that a run cut short by its budget still has some of each.
    for episode in range(size * design.GROUPS):
        group = episode % design.GROUPS
        if group == design.POOL:
            depth = design.HISTORY_STEPS + design.CHUNK
            others = [Assignment(episode=episode, depth=depth, policy=fork, forked=True) for fork in forks]
        else:
            depth = design.DEPTHS[group]
            others = [Assignment(episode=episode, depth=depth, policy=design.CHAIN)]
        assignments += [Assignment(episode=episode, depth=depth), *others]
    return Preset(
        assignments=assignments,
        options=_SAMPLING | {"max_output_tokens": 512},
        task_options=task_options,
        depth=max(design.DEPTHS),
        note_tokens=design.FORK_NOTE_TOKENS,
        analyse=analyse_ledger,
    )


def _pilot(task_options: dict[str, Any], problems: int) -> Preset:
    loads = task_options["loads"] = parse_loads(task_options["loads"])
    if len(loads) < 3:
        raise BadInput(f"loads must have at least 3 values for a hinge to be fitted, not {len(loads)}.")
    samples = str(task_options["samples"])
    if not samples.isdecimal() or not 1 <= int(samples) <= 1000:
        raise BadInput(f"samples must be a whole number from 1 to 1,000, not {samples}.")
    return Preset(
        assignments=[
            Assignment(episode=call, depth=1) for call in range(problems * len(loads) * int(samples))
        ],
        options=_SAMPLING | {"max_output_tokens": 1024},
        task_options=task_options,
        depth=1,
        note_tokens=(0,),
        analyse=analyse_pilot,
    )
