"""Assignments into runs: what each is called in the study, and which must wait for which."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b

import msgspec

from handofftax.core.calls import Model, WindowReached
from handofftax.core.errors import BudgetSpent
from handofftax.core.policy import ONE_AGENT, Assignment, Policy
from handofftax.study.grades import Ending
from handofftax.tasks.agent.chain import run_chain
from handofftax.tasks.agent.conversation import Caller, CallSettings
from handofftax.tasks.agent.handoffs import Record
from handofftax.tasks.base import Task

_HANDOFF_FIELDS = ("note_tokens", "strategy", "note_prompt", "note_model", "keep_recent")


@lru_cache(maxsize=4096)
def design_name(policy: Policy) -> str:
    """Return a policy's name in call keys. Stored studies depend on it: never change what it gives."""
    fields = msgspec.to_builtins(policy) | {"note_tokens": policy.note_tokens}
    if not policy.hands_off:
        fields = {name: value for name, value in fields.items() if name not in _HANDOFF_FIELDS}
    if policy.chunk is not None:
        fields.pop("compact_at_tokens", None)
    if "note_prompt" in fields:
        fields["note_prompt"] = blake2b(json.dumps(fields["note_prompt"]).encode(), digest_size=3).hexdigest()
    return " ".join(f"{name}={fields[name]}" for name in sorted(fields)) or "single"


@dataclass(frozen=True)
class Run:
    """An assignment under the names by which the study knows it."""

    assignment: Assignment
    design: str
    episode: int
    """The cluster. A finite task's later laps have the same one, under another design name."""
    trunk: str | None

    @classmethod
    def of(cls, assignment: Assignment, task: Task) -> Run:
        lap, episode = divmod(assignment.episode, task.size) if task.size else (0, assignment.episode)
        suffix = f" lap={lap}" if lap else ""
        shared = " forked" if assignment.forked else " branched" if assignment.branched else ""
        design = design_name(assignment.policy) + shared + suffix
        return cls(assignment, design, episode, design_name(ONE_AGENT) + suffix if shared else None)


def in_sequence(runs: Iterable[Run]) -> list[list[Run]]:
    """Group the runs that share calls, to go one after another so that none is bought twice.

    Groups are independent.
    """
    groups: dict[tuple[str, int], list[Run]] = {}
    for run in runs:
        groups.setdefault((run.trunk or run.design, run.episode), []).append(run)
    return [sorted(group, key=lambda run: run.trunk is not None) for group in groups.values()]


@dataclass(frozen=True)
class Executor:
    """Runs episodes. It touches no study, so it can work in any process."""

    task: Task
    settings: CallSettings

    def caller(self, run: Run, model: Model) -> Caller:
        return Caller(
            model=model,
            design=run.design,
            episode=run.episode,
            trunk=run.trunk,
            forked=run.assignment.forked,
            **vars(self.settings),
        )

    async def __call__(self, run: Run, model: Model, record: Record) -> Ending | None:
        """Run one episode, and return how it ended, or None if the budget stopped it."""
        assignment = run.assignment
        episode = self.task.episode(assignment.episode, assignment.depth)
        try:
            await run_chain(episode, assignment.policy, assignment.depth, self.caller(run, model), record)
        except WindowReached:
            return "window"
        except BudgetSpent:
            return None
        return "done"
