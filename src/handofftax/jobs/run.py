"""Doing a task's work under a policy."""

import json
from collections.abc import Iterator, Sequence

from handofftax.core.caveats import SIMULATED, Caveat
from handofftax.core.policy import Assignment, Policy
from handofftax.jobs.notices import call_notices
from handofftax.jobs.results import RunResult
from handofftax.jobs.runner import design_name
from handofftax.jobs.session import Session
from handofftax.tasks.base import Task

DEFAULT_EPISODES = 10


def job_name(policy: Policy, depth: int) -> str:
    return f"run depth={depth} {design_name(policy)}"


def assignments_of(task: Task, policy: Policy, depth: int | None, episodes: int | None) -> list[Assignment]:
    """A file runs whole and in its own order, unless fewer episodes or steps are asked for."""
    count = min(episodes or task.size, task.size) if task.size else episodes or DEFAULT_EPISODES
    steps = depth or task.max_depth or task.depth
    return [Assignment(episode=index, depth=steps, policy=policy) for index in range(count)]


async def run_all(session: Session, assignments: Sequence[Assignment]) -> bool:
    """Returns whether all finished."""
    setup = session.setup
    session.steps_expected = sum(setup.task.steps_in(each.episode, each.depth) for each in assignments)
    setup.progress.stage("Running")
    return await session.run(assignments)


def check_of(session: Session) -> str:
    return session.setup.check or next(
        iter(session.setup.task.checks or session.grades.check_names()), "answer"
    )


def summarise(session: Session, assignments: Sequence[Assignment]) -> RunResult:
    check = check_of(session)
    outcomes = [session.grades.outcome(session.begin(assignment), check) for assignment in assignments]
    scored = sum(outcome.scored for outcome in outcomes)
    warnings = [SIMULATED] if session.configuration.simulated else []
    if overflowed := sum(outcome.ending == "window" for outcome in outcomes):
        message = f"{overflowed} episodes met the model's window and stopped there. Hand off sooner."
        warnings.append(Caveat("window", message))
    return RunResult(
        episodes=sum(outcome.ending is not None for outcome in outcomes),
        succeeded=sum(outcome.succeeded and outcome.scored > 0 for outcome in outcomes) if scored else None,
        steps=sum(outcome.steps for outcome in outcomes),
        step_accuracy=1 - sum(outcome.failed for outcome in outcomes) / scored if scored else None,
        check=check,
        policy=assignments[0].policy,
        spent=session.ceiling.spent,
        study=str(session.study.folder),
        warnings=(
            *warnings,
            *session.look.warnings,
            *call_notices(session.study, session.configuration, session.job),
        ),
    )


def answer_lines(session: Session, assignments: Sequence[Assignment]) -> Iterator[str]:
    """One JSON line a step. A flat file's lines also say which record they answer, from 1."""
    task, check = session.setup.task, check_of(session)
    for assignment in assignments:
        name = task.episode(assignment.episode, assignment.depth).id or assignment.episode
        for step, answer, correct in session.grades.answers(session.begin(assignment), check):
            line = {"episode": name, "step": step, "answer": answer, "correct": correct}
            if task.independent:
                line["record"] = assignment.episode * task.depth + step
            yield json.dumps(line, ensure_ascii=False) + "\n"
