"""Doing a task's work under a policy."""

from collections.abc import Sequence
from pathlib import Path

from handofftax.core.caveats import SIMULATED, Caveat
from handofftax.core.policy import Assignment, Policy
from handofftax.core.wire.content import MALFORMED
from handofftax.measuring.notices import at_the_cap, call_notices
from handofftax.measuring.results import RunResult
from handofftax.study.grades import UnansweredSteps
from handofftax.study.runner import design_name
from handofftax.study.session import Session
from handofftax.tasks.base import Task

DEFAULT_EPISODES = 10
_EPISODES_AT_ONCE = 4096
_ANSWERS_READ, _ANSWERS_VERSION = "answers read", 1
"""Raise the version when an answer is taken from its reply in another way."""


def job_name(policy: Policy, depth: int) -> str:
    return f"run depth={depth} {design_name(policy)}"


def assignments_of(task: Task, policy: Policy, depth: int | None, episodes: int | None) -> list[Assignment]:
    """Return the episodes to run.

    A file runs whole and in its own order, unless fewer episodes or steps are asked for.
    """
    count = min(episodes or task.size, task.size) if task.size else episodes or DEFAULT_EPISODES
    steps = depth or task.max_depth or task.depth
    return [Assignment(episode=index, depth=steps, policy=policy) for index in range(count)]


async def run_all(session: Session, assignments: Sequence[Assignment]) -> bool:
    """Run or replay the assignments, and return whether all finished."""
    setup, reading = session.setup, _reading_of_answers(session, assignments[0].policy)
    document = (_ANSWERS_READ, f"{session.configuration.name}/{session.job}")
    if reading is not None and session.study.get(*document) == reading:
        ended = session.grades.ended(design_name(assignments[0].policy))
        assignments = [each for each in assignments if each.episode not in ended]
    else:
        session.study.put(*document, "")
    session.steps_expected = sum(setup.task.steps_in(each.episode, each.depth) for each in assignments)
    setup.progress.stage("Running")
    # In slices, so that memory does not grow with the file.
    for start in range(0, len(assignments), _EPISODES_AT_ONCE):
        if not await session.run(assignments[start : start + _EPISODES_AT_ONCE]):
            return False
    if reading is not None and len(assignments) == setup.task.size:
        session.study.put(*document, reading)
    return True


def _reading_of_answers(session: Session, policy: Policy) -> str | None:
    """Return all that decides a stored reply's answer, or None if the replies must be replayed anyway.

    A replay regrades against targets that may have been corrected, and works out a vote's agreement.
    """
    task = session.setup.task
    if task.rows is None or task.labelled or task.grader is None or policy.votes or policy.ahead_by:
        return None
    return repr((_ANSWERS_VERSION, task.grader.name, task.grader.fields, task.grader.decimal_mark))


def check_of(session: Session) -> str:
    return session.setup.check or next(
        iter(session.setup.task.checks or session.grades.check_names()), "answer"
    )


def summarise(session: Session, assignments: Sequence[Assignment], out: Path | None = None) -> RunResult:
    check = check_of(session)
    outcomes = [session.grades.outcome(session.begin(assignment), check) for assignment in assignments]
    undecided = sum(outcome.undecided for outcome in outcomes)
    scored = sum(outcome.scored for outcome in outcomes) + undecided
    warnings = [SIMULATED] if session.configuration.simulated else []
    if overflowed := sum(outcome.ending == "window" for outcome in outcomes):
        message = f"{overflowed} episodes met the model's window and stopped there. Hand off sooner."
        warnings.append(Caveat("window", message))
    task, policy = session.setup.task, assignments[0].policy
    if task.independent and (policy.batch or 1) > task.depth and (task.size or 1) > 1:
        message = f"Batches held only {task.depth} records, as this study's episodes do. Use a new --study."
        warnings.append(Caveat("resized", message))
    if cut_off := _blanks(session, assignments).cut_off:
        message = f"{cut_off:,} replies were cut off {at_the_cap(session.configuration)}, and have no answer."
        warnings.append(Caveat("capped", message))
    return RunResult(
        episodes=sum(outcome.ending is not None for outcome in outcomes),
        succeeded=sum(
            outcome.succeeded and outcome.scored > 0 and not outcome.undecided for outcome in outcomes
        )
        if scored
        else None,
        steps=sum(outcome.steps for outcome in outcomes),
        step_accuracy=1 - (sum(outcome.failed for outcome in outcomes) + undecided) / scored
        if scored
        else None,
        step_accuracy_at_most=1 - sum(outcome.failed for outcome in outcomes) / scored if scored else None,
        check=check,
        policy=policy,
        grader=task.grader.name if task.grader and scored else None,
        independent=task.independent,
        out=None if out is None else str(out),
        spent=session.ceiling.spent,
        study=str(session.study.folder),
        warnings=(
            *warnings,
            *session.grading_check.warnings,
            *call_notices(session.study, session.configuration, session.job),
        ),
    )


def _blanks(session: Session, assignments: Sequence[Assignment]) -> UnansweredSteps:
    """Count the steps with no answer.

    A reply that the server could not parse is stored as cut off, though no larger cap would help it.
    """
    blanks = session.grades.blanks(map(session.begin, assignments))
    malformed = min(
        session.study.oddities(session.configuration.name, session.job).get(MALFORMED, 0), blanks.cut_off
    )
    return blanks._replace(cut_off=blanks.cut_off - malformed, other=blanks.other + malformed)


def blanks_in_words(session: Session, assignments: Sequence[Assignment]) -> str:
    """Return a message that says how many steps have no answer and why, or "" if all have one."""
    blanks = _blanks(session, assignments)
    causes = {
        "Too long for the model's window": blanks.too_long,
        f"Cut off {at_the_cap(session.configuration)}": blanks.cut_off,
        "Refused, empty, malformed or without a majority": blanks.other,
    }
    if not sum(blanks):
        return ""
    task = session.setup.task
    total = sum(task.steps_in(each.episode, each.depth) for each in assignments)
    words = [
        f"There is no answer for {sum(blanks):,} of {total:,} {'records' if task.independent else 'steps'}."
    ]
    words += [f"{cause}: {count:,}." for cause, count in causes.items() if count]
    if blanks.cut_off:
        words.append("To allow longer replies, give a larger --max-output-tokens and a new --config NAME.")
    return " ".join(words)
