"""What a study keeps of its task's episodes, so that a plan is for all of them, run or not."""

from collections.abc import Iterable, Sequence
from random import Random

from handofftax.advice.goal import MAX_DEPTH
from handofftax.core.messages import estimate_tokens
from handofftax.core.policy import Assignment
from handofftax.study.observations import Outline
from handofftax.study.session import Session
from handofftax.study.store import Study
from handofftax.tasks.base import Task

_SAMPLED = 200
_MOST_STEPS = 12_000


def stored_outlines(study: Study, config: str) -> dict[int, Outline]:
    parts = study.all(f"{config}/outlines").values()
    return {int(episode): Outline(*outline) for part in parts for episode, outline in part.items()}


def task_outlines(task: Task) -> dict[int, Outline]:
    """Return the outlines of a finite task's episodes, or of a sample of them."""
    if not (task.size and task.lengths):
        return {}
    sample = Random(0).sample(range(task.size), min(task.size, _SAMPLED))
    return {episode: _outline(task, episode) for episode in sample}


def outline_task(session: Session) -> None:
    _keep(session, task_outlines(session.setup.task).items())


def outline_runs(session: Session, runs: Sequence[Assignment], depth: int) -> None:
    """Store the outlines of these runs' episodes.

    Where the task does not say how long they are, the runs do.
    """
    task = session.setup.task
    episodes = [run.episode % task.size if task.size else run.episode for run in runs]
    if task.lengths:
        known = stored_outlines(session.study, session.configuration.name)
        _keep(session, ((episode, _outline(task, episode)) for episode in set(episodes) - known.keys()))
        return
    ended = (
        (episode, run, session.grades.outcome(session.begin(run), ""))
        for episode, run in zip(episodes, runs, strict=True)
        if run.depth >= depth and not (run.forked or run.branched)
    )
    # One that reached the job's depth may be longer still.
    _keep(
        session,
        (
            (episode, Outline(outcome.steps if outcome.steps < run.depth else MAX_DEPTH))
            for episode, run, outcome in ended
            if outcome.ending == "done" and outcome.steps
        ),
    )


def _outline(task: Task, index: int) -> Outline:
    steps = task.steps_in(index, MAX_DEPTH)
    episode = task.episode(index, steps)
    # A generator's later steps may depend on the replies.
    if task.independent or steps > _MOST_STEPS or not isinstance(episode.steps, Sequence):
        return Outline(steps)
    opening = sum(map(estimate_tokens, [episode.system, *(message.content for message in episode.examples)]))
    # What a tool returns is in the prompt of the step after.
    results = ["", *(step.result if isinstance(step.result, str) else "" for step in episode.steps)]
    inputs = (
        estimate_tokens(result + step.input) for result, step in zip(results, episode.steps, strict=False)
    )
    return Outline(steps, opening, list(inputs))


def _keep(session: Session, outlines: Iterable[tuple[int, Outline]]) -> None:
    study, config = session.study, session.configuration.name
    known = stored_outlines(study, config)
    if new := {str(episode): outline for episode, outline in outlines if episode not in known}:
        study.put(f"{config}/outlines", str(len(known)), new)
