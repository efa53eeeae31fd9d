"""Which agent's steps are probed: a rule is measured in the contexts where it would be used."""

from msgspec.structs import replace

from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.inference.probes import Setting
from handofftax.tasks.base import Step, Task

ONE_RECORD = Policy(chunk=1, note_tokens=0)
EXPLICIT_STATE = Policy(chunk=1, note_tokens=0, strategy="state")

_CHUNKS_RUN = 3
_SHORTEST_RUN = 12
_LONGEST_RUN = 200
_UNCALIBRATED_CHUNK = 8


def own_policy(task: Task) -> Policy | None:
    """The design that a task's structure offers, and that calibration does not measure."""
    if task.independent:
        return ONE_RECORD
    first = next(iter(task.episode(0, task.depth).steps), Step(""))
    if first.state is not None:
        return EXPLICIT_STATE
    return replace(ONE_AGENT, branches=True) if first.branch is not None else None


def usual_setting(task: Task, depth: int, policy: Policy | None = None) -> Setting:
    """With no policy: the task's own design, or one agent for a short job, or a chain of eight steps."""
    policy = policy or own_policy(task)
    if policy is None:
        chain = Policy(chunk=_UNCALIBRATED_CHUNK, note_tokens=task.note_tokens[0])
        policy = ONE_AGENT if depth <= _CHUNKS_RUN * _UNCALIBRATED_CHUNK else chain
    if policy == EXPLICIT_STATE and task.episode(0, task.depth).step_at is not None:
        return Setting(policy=policy, steps=1)
    if task.independent or policy.branches:
        return Setting(policy=policy, steps=depth)
    wanted = max(_CHUNKS_RUN * policy.chunk, _SHORTEST_RUN) if policy.chunk else _LONGEST_RUN
    return Setting(policy=policy, steps=min(depth, wanted))
