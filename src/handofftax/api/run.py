"""`run`: do a task's work under a policy."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from handofftax.advice.evidence import advice_from
from handofftax.advice.planning.joint import forecast_policy
from handofftax.api.plan import advice_in
from handofftax.api.public import public
from handofftax.api.writing import drafted, require_writable, write_lines
from handofftax.core.budget import Budget
from handofftax.core.errors import BadInput, BudgetSpent, CannotFinish, HandoffTaxError
from handofftax.core.policy import Assignment, Policy
from handofftax.data.files import writers
from handofftax.integrations.policies import POLICY_VARIABLE, load_policy
from handofftax.measuring.loop import run_job, run_sync
from handofftax.measuring.results import RunResult
from handofftax.measuring.run import work
from handofftax.measuring.run.answers import answer_lines, answer_sheet, count_answers
from handofftax.measuring.run.earlier_calls import EarlierCalls, earlier_calls_in
from handofftax.measuring.run.earlier_output import answers_in
from handofftax.measuring.run.options import RunOptions
from handofftax.measuring.run.outlay import outlay_of
from handofftax.measuring.setup import begun, make_setup, study_folder
from handofftax.measuring.stored import stored_addresses, stored_body
from handofftax.options.declaring import flag_of
from handofftax.options.shared import PlanOptions
from handofftax.reporting.progress import shown_progress
from handofftax.routes import evidence_in
from handofftax.study.configuration import Configuration, load_configuration, ranking, stored_configurations
from handofftax.study.database import FILE_NAME
from handofftax.study.dry_run import DryRun
from handofftax.study.runner import design_name
from handofftax.study.session import JobSetup, Session
from handofftax.study.store import DEFAULT_CONFIG, Study
from handofftax.tasks.base import Step
from handofftax.tasks.grader import COMPARISONS
from handofftax.tasks.loading import BUILT_IN, TaskRecipe, locate, task_name

_MOST_NEIGHBOURS = 20
ONE_RECORD_A_CALL = Policy(chunk=1, note_tokens=0)


def run_with(options: RunOptions) -> RunResult | DryRun:
    """Run `task` under `policy`, or else under the one that its `study` advises. The same call again resumes.

    An `out` that ends in .csv, .parquet or .xlsx gets the records with their answers beside them, and any
    other one JSON line a step. A dry run goes by the calls of `study`, or of a study of the same work nearby.
    Records that join the `study` of their like take its model and instructions, unless others are given.

    If any record is left without an answer, `out` gets the others and `CannotFinish` is raised. It is also
    raised if `out` already holds more answers: that file is then kept, and the new ones go beside it.
    """
    advised = _policy(options)
    setup = _setup(options, chosen := advised or ONE_RECORD_A_CALL)
    if advised is None and not setup.task.independent:
        raise BadInput(
            "The steps of this task depend on each other, so there is a design to choose. Give a "
            "--policy, or the --study in which `advise` measured the task.",
            "no_goal",
        )
    assignments = work.assignments_of(setup.task, chosen, options.depth, options.episodes)
    job, folder = work.job_name(chosen, assignments[0].depth), study_folder(setup, options)
    if options.dry_run:
        setup.known_models(chosen.other_models)
        return _dry_run(setup, assignments, job, folder)

    budget = options.budget or Budget()
    setup.require_ready(budget, chosen.other_models)
    task, inputs = setup.task, [options.policy, *_files_of(setup, folder)]
    if (out := options.out) is not None:
        suffix, rows = out.suffix.lower(), task.rows or ()
        writers.require_writer(suffix, len(rows), (cell for _, row in rows for cell in row.values()))
        out = require_writable(out, lambda path: answers_in(path, suffix, task) is not None, unless=inputs)
    with Study.open(folder, write=True) as study:
        session, finished = run_job(
            study, setup, job, budget, options.progress, lambda own: work.run_all(own, assignments)
        )
        moved = "" if out is None else _deliver(out, inputs, session, assignments)
        # A built-in task is run to be graded, and there a blank is only a failed step.
        delivers = task.independent or (out is not None and "content" in task.settings)
        blanks = work.blanks_in_words(session, assignments) if delivers else ""
        done = work.summarise(session, assignments, out)
        names = session.grades.check_names()
    if not finished:
        whole = task.units_in((each.episode for each in assignments), assignments[0].depth)
        raise BudgetSpent(
            f"The budget of {budget} ran out with {done.steps if task.independent else done.episodes:,} of "
            f"{whole:,} {task.unit} done. "
            "What was bought is kept: the same command with a larger --budget carries on. "
            f"{moved}".rstrip()
        )
    if names and done.check not in names:
        raise BadInput(f"This task has no check {done.check!r}. It has: {', '.join(names)}.")
    if blanks:
        written = "" if out is None else moved or f"The other answers are in {out}."
        raise CannotFinish(f"{blanks} {written}".rstrip(), "unanswered")
    if moved:
        raise CannotFinish(moved, "fewer_answers")
    return done


run = public("run", run_with)


def _policy(options: RunOptions) -> Policy | None:
    """Return the policy that was given, or else the one that the study advises, if it holds any evidence."""
    if options.policy is not None or os.environ.get(POLICY_VARIABLE):
        return load_policy(options.policy)
    if not (options.study and Study.exists(options.study)):
        return None
    with Study.open(options.study) as study:
        if not study.evidence():
            return None
        measured = _measured_records(options)
        config = measured.name if measured else options.config
        shaping = PlanOptions.parse(
            config=None if config == DEFAULT_CONFIG and not options.model else config,
            depth=None if measured else options.depth,
        )
        advice = advice_in(study, shaping)[1]
    if advice.turns_on_a_goal:
        raise BadInput(
            "This study has no target, so its best design may cost far more than you need. Give the "
            "--policy that `handofftax export` writes for your --target.",
            "no_goal",
        )
    return advice.policy


def _setup(options: RunOptions, policy: Policy) -> JobSetup:
    """Set up the job.

    Other records may join the study that measured their like, in a configuration of their own.
    """
    like = TaskRecipe(source=locate(options.task), batch=policy.batch or 1)
    measured = None if like.source in BUILT_IN else _measured_records(options)
    if measured is None:
        return make_setup(options.task, options, like)
    grader = measured.recipe.grader if measured.recipe.grader in COMPARISONS else None
    like = structs.replace(like, grader=grader, fields=measured.recipe.fields)
    asked, name = _asked_alike(options, measured), task_name(like, options.task)
    is_other = name != measured.settings.task
    if measured.recipe.labelled_only and like.source and not is_other:
        is_other, name = True, f"{name}-all"  # The study measured only this file's labelled rows.
    if measured.recipe.labelled_only and measured.recipe.source == like.source and not options.set:
        asked = asked.changed(set=measured.recipe.options or None)
    if not like.source:  # Rows in memory all have one name, so they are known by what they hold.
        unnamed = make_setup(options.task, asked.changed(config=name, progress=False), like)
        content = unnamed.task.settings.get("content")
        is_other = is_other or content != measured.settings.task_settings.get("content")
        name = f"{name}-{content}"
    if options.config not in (None, measured.name):
        name = options.config
    elif not is_other:
        return make_setup(
            options.task, options if options.model else asked.changed(config=measured.name), like
        )
    if taken := [flag_of(each) for each in asked.given if each not in options.given]:
        with shown_progress(options.progress) as progress:
            progress.tell(f"Taken from the study of {measured.settings.model.name}: {', '.join(taken)}.")
    return make_setup(options.task, asked.changed(config=re.sub(r"[^\w.-]+", "-", name)), like)


def _measured_records(options: RunOptions) -> Configuration | None:
    """Return the study's configuration on records for the model named, or else for the chosen one."""
    if not (options.study and Study.exists(options.study)):
        return None
    with Study.open(options.study) as study:
        compared = ranking(study)
    usual = compared or ([DEFAULT_CONFIG] if options.config is None else [])
    names = [name for name in compared if name == options.config] or usual
    found = [
        each
        for name in names
        if (each := begun(options.study, name)) and "records_per_episode" in each.settings.task_settings
    ]
    return min(found, key=lambda each: each.settings.model.name not in options.model, default=None)


def _asked_alike(options: RunOptions, measured: Configuration) -> RunOptions:
    """Fill in what the command leaves out as it was measured, since the forecast holds for nothing else."""
    model = measured.settings.model
    kept: dict[str, object] = {"system": measured.recipe.system, "prompt": measured.recipe.prompt}
    if not options.model or model.name in options.model:
        kept |= {
            "model": model.name,
            "prices": measured.prices,
            "temperature": model.temperature,
            "thinking": model.thinking,
            "window": model.window,
            "max_output_tokens": None if measured.raises_cap else measured.settings.max_output_tokens,
        }
        assert options.study is not None
        if not options.base_url:
            kept["base_url"] = stored_addresses(options.study, measured) or None
        if not options.extra_body:
            kept["extra_body"] = stored_body(options.study, measured) or None
    return options.changed(**{name: value for name, value in kept.items() if name not in options.given})


def _files_of(setup: JobSetup, folder: Path) -> list[str | None]:
    """Return the tasks and graders of this run, and of all that its study has measured."""
    configurations = [setup.configuration]
    if Study.exists(folder):
        with Study.open(folder) as study:
            configurations += stored_configurations(study).values()
    return [name for each in configurations for name in (each.recipe.source, each.recipe.grader)]


def _deliver(out: Path, inputs: Sequence[object], session: Session, assignments: Sequence[Assignment]) -> str:
    """Write the answers. If `out` holds more already, write them beside it, and return words that say so."""
    count, suffix = count_answers(session, assignments), out.suffix.lower()

    def holds_no_more(path: Path) -> bool:
        earlier = answers_in(path, suffix, session.setup.task)
        return earlier is not None and earlier <= count

    def may_write(path: Path) -> bool:
        try:
            require_writable(path, holds_no_more, unless=inputs)
        except BadInput:
            return not os.path.lexists(path)
        return True

    marks = itertools.chain([".partial"], (f".partial-{number}" for number in itertools.count(2)))
    beside = (out.with_stem(out.stem + mark) for mark in marks)
    path = next(filter(may_write, itertools.chain([out], beside)))
    _write(path, session, assignments)
    if path == out:
        return ""
    return f"{out} holds more answers than this run's {count:,}, so it is kept, and they are in {path}."


def _write(out: Path, session: Session, assignments: Sequence[Assignment]) -> None:
    if (suffix := out.suffix.lower()) not in writers.TABLES:
        write_lines(out, answer_lines(session, assignments))
        return
    with drafted(out) as draft:
        writers.write_table(draft, suffix, answer_sheet(session, assignments))


def _dry_run(setup: JobSetup, assignments: Sequence[Assignment], job: str, folder: Path) -> DryRun:
    """Estimate the cost of the episodes that the study has not finished."""
    task, policy, own = setup.task, assignments[0].policy, setup.configuration
    ended: set[int] = set()
    if (stored := begun(folder, own.name)) is not None and stored.settings == own.settings:
        with Study.open(folder) as study:
            ended = study.grades(own.name, job).ended(design_name(policy))
    if not (left := [each for each in assignments if each.episode not in ended]):
        usd = None if own.prices is None else 0.0
        return DryRun(calls=0, prompt_tokens=0, output_tokens=0, usd=usd, remark=f"{folder} holds it all.")
    if (
        stored is not None
        and stored.settings == own.settings
        and (planned := _as_planned(setup, left, folder))
    ):
        return planned
    first = next(iter(task.episode(0, task.depth).steps), Step(""))
    found = list(_earlier_calls(setup, folder, policy, first))
    known = min(found, key=lambda each: len(each.unknown), default=None)
    outlay = run_sync(outlay_of(setup, left, known))
    done = (
        f"{task.units_in(ended, assignments[0].depth):,} {task.unit} are done, and left out. "
        if ended
        else ""
    )
    return replace(outlay, remark=done + outlay.remark, warnings=task.warnings)


def _as_planned(setup: JobSetup, assignments: Sequence[Assignment], folder: Path) -> DryRun | None:
    """Return the cost that `plan` forecasts, if the study calibrated this very task on this model."""
    own, task = setup.configuration, setup.task
    with Study.open(folder) as study:
        if load_configuration(study, own.name).aim is None or task.independent:
            return None
        try:
            shaping = PlanOptions.parse(config=own.name, depth=assignments[0].depth, prices=own.prices)
            plan = advice_from(evidence_in(study, shaping), shaping, brief=True)
            option = forecast_policy(plan.profile, assignments[0].policy, plan.goal)
        except (BadInput, CannotFinish):
            return None
    if option.approximate or len({task.steps_in(each.episode, each.depth) for each in assignments}) > 1:
        return None
    count = len(assignments)
    return DryRun(
        calls=round(count * option.calls),
        prompt_tokens=count * option.prompt_tokens,
        output_tokens=count * option.output_tokens,
        usd=option.usd and count * option.usd,
        remark=f"This is the forecast of the study in {folder}, for {count:,} {task.unit}.",
        warnings=task.warnings,
    )


def _earlier_calls(setup: JobSetup, folder: Path, policy: Policy, step: Step) -> Iterator[EarlierCalls]:
    """Yield like calls from the run's own study, then from those under ./studies and here, newest first."""
    nearby = [*Path().glob(f"*/{FILE_NAME}"), *Path("studies").glob(f"*/{FILE_NAME}")]
    nearby.sort(key=lambda file: file.stat().st_mtime, reverse=True)
    for each in dict.fromkeys([folder, *(file.parent for file in nearby[:_MOST_NEIGHBOURS])]):
        with suppress(HandoffTaxError), Study.open(each) as study:
            for name, stored in stored_configurations(study).items():
                if _is_same_work(stored, setup.configuration, named=each == folder):
                    grader = step.grader and replace(
                        step.grader, fields=step.grader.fields or stored.recipe.fields
                    )
                    if known := earlier_calls_in(study, name, policy, replace(step, grader=grader)):
                        yield known
                        if not known.unknown:
                            return


def _is_same_work(stored: Configuration, wanted: Configuration, *, named: bool) -> bool:
    """Return whether the model is the same, and either the task or the instructions are too."""
    if structs.replace(stored.settings.model, seed=0, window=None) != structs.replace(
        wanted.settings.model, seed=0, window=None
    ):
        return False
    had, has = (each.settings.task_settings for each in (stored, wanted))
    if "content" not in had or "content" not in has:
        return (stored.settings.task, had) == (wanted.settings.task, has)
    asked = [(each.recipe.system, each.recipe.prompt) for each in (stored, wanted)]
    return had["content"] == has["content"] or (asked[0] == asked[1] and (named or any(asked[0])))
