"""`run`: do a task's work under a policy."""

from handofftax.app.api.arguments import public
from handofftax.app.api.loop import run_job
from handofftax.app.api.options import RunOptions
from handofftax.app.api.setup import make_setup, study_folder
from handofftax.app.api.writing import require_writable, write_lines
from handofftax.core.errors import BadInput, BudgetSpent
from handofftax.integrations.policies import load_policy
from handofftax.jobs import run as work
from handofftax.jobs.budget import Budget
from handofftax.jobs.dry_run import expected_outlay, guess_sizes
from handofftax.jobs.results import DryRun, RunResult
from handofftax.jobs.study import Study


def run_with(options: RunOptions) -> RunResult | DryRun:
    """Run `task` under `policy`. `out` gets one JSON line a step. The same call again resumes."""
    chosen = load_policy(options.policy)
    setup = make_setup(options.task, options)
    assignments = work.assignments_of(setup.task, chosen, options.depth, options.episodes)
    if options.dry_run:
        return expected_outlay(assignments, setup.task, guess_sizes(setup.task), setup.configuration.prices)

    budget = options.budget or Budget()
    setup.require_ready(budget, chosen.other_models)
    if (out := options.out) is not None:
        require_writable(out, unless=[setup.configuration.recipe.source, options.policy])
    job = work.job_name(chosen, assignments[0].depth)
    with Study.open(study_folder(setup, options), write=True) as study:
        session, finished = run_job(
            study, setup, job, budget, options.progress, lambda own: work.run_all(own, assignments)
        )
        if out is not None:
            write_lines(out, work.answer_lines(session, assignments))
        done = work.summarise(session, assignments)
        names = session.grades.check_names()
    if not finished:
        raise BudgetSpent(
            f"The budget of {budget} ran out with {done.episodes} of {len(assignments)} episodes done. "
            "What was bought is kept: the same command with a larger --budget carries on."
        )
    if names and done.check not in names:
        raise BadInput(f"This task has no check {done.check!r}. It has: {', '.join(names)}.")
    return done


run = public(RunOptions, run_with)
