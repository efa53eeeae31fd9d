"""Probes: steps of the task asked again, in ways that calibration does not try."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import numpy as np

from handofftax.advice.bill import Calls
from handofftax.advice.probes import PROBE_VERSION, Probe, ProbeContext, ProbeName
from handofftax.core.budget import Budget
from handofftax.core.calls import Spent
from handofftax.core.caveats import SIMULATED, Caveat
from handofftax.core.errors import BadInput, BudgetSpent, CannotFinish
from handofftax.core.estimates import Objective, as_json
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.core.threads import in_background
from handofftax.core.votes import SAMPLES_PER_LEAD
from handofftax.measuring.episodes import calibration_episodes, calibration_size
from handofftax.measuring.notices import call_notices
from handofftax.measuring.probe import asking, estimate
from handofftax.measuring.probe.sampler import StepSampler, steps_asked
from handofftax.measuring.probe.undecided import findings_with_undecided
from handofftax.study.budget import tokens_left
from handofftax.study.dry_run import (
    DryRun,
    as_dry_run,
    detectable_difference,
    guess_sizes,
    run_calls,
    total_of,
)
from handofftax.study.session import JobSetup, Session
from handofftax.study.store import Study
from handofftax.tasks.base import Step, Task

_FEWEST_PROBLEMS = 2
_FEW_FAILURES = 10
_NOTABLE_SHARE = 0.02
_TYPICAL_FAILURE = 0.05
# The steps of one episode fail together, so a few from many episodes tell more than all from a few. The
# verifier's probe takes them all, since it learns of recall only where a step fails.
_ONE_STEP_IN = {"samples": 4, "thinking": 4, "verifier": 1, "batch": 1}
ONE_RECORD = Policy(chunk=1, note_tokens=0)
EXPLICIT_STATE = Policy(chunk=1, note_tokens=0, strategy="state")

_CHUNKS_RUN = 3
_SHORTEST_RUN = 12
_LONGEST_RUN = 200
_UNCALIBRATED_CHUNK = 8


@dataclass(frozen=True, kw_only=True)
class Design:
    name: ProbeName
    setting: ProbeContext
    problems: int
    depth: int
    objective: Objective
    samples: int = 9
    ensemble: tuple[str, ...] = ()
    levels: tuple[int | str, ...] = ()
    sizes: tuple[int, ...] = ()

    @property
    def key(self) -> str:
        """An ensemble's probe stands beside that of its first model alone."""
        return " ".join((self.name, *self.ensemble))

    @property
    def job(self) -> str:
        return f"probe {self.key}"


async def sample_steps(session: Session, design: Design, episodes: Iterable[int]) -> StepSampler:
    sampler, one_in = StepSampler(session, design.setting, design.problems), _ONE_STEP_IN[design.name]
    if design.name == "batch":
        policies = asking.batch_policies(design.setting.policy, design.sizes)
        await sampler.each_episode(
            episodes, partial(asking.ask_batches, sampler, policies), design.setting.steps
        )
    elif design.name == "samples":
        await sampler.ask_again(
            episodes, partial(asking.ask_samples, design.samples, design.ensemble), one_in=one_in
        )
    elif design.name == "thinking":
        await sampler.ask_again(episodes, partial(asking.ask_thinking, design.levels), one_in=one_in)
    else:
        await sampler.ask_again(episodes, asking.ask_verifiers, one_in=one_in)
    if len(sampler.problems) >= _FEWEST_PROBLEMS:
        return sampler
    if sampler.budget_reached:
        raise BudgetSpent(
            f"The budget of {session.ceiling.budget} ran out before two steps had been probed. "
            "A larger --budget carries on from here."
        )
    why = (
        "its calls met the model's window" if sampler.met_window else "too few of the task's steps are graded"
    )
    raise CannotFinish(f"The probe needs two steps or more, and {why}.", "too_little_data")


async def run_probe(session: Session, design: Design) -> tuple[Probe, bool]:
    """Run a probe and store it. Return what it found, and whether the budget stopped it."""
    setup, config = session.setup, session.configuration
    # Kept before the first call, so that a probe resumes, and the next one compares, on the same steps.
    session.study.put(f"{config.name}/probing", "setting", design.setting)
    setup.progress.stage(f"Probing: {design.name}")
    size, index_of = calibration_size(setup.task), calibration_episodes(setup.task, config.recipe.seed)
    sampler = await sample_steps(session, design, map(index_of, range(size) if size else itertools.count()))
    setup.progress.stage("Estimating")
    problems = estimate.unclustered(sampler.problems) if setup.task.independent else sampler.problems
    find = partial(_findings, design, seed=config.recipe.seed)
    rules, estimates = await in_background(findings_with_undecided, find, problems)
    loads = [problem.load for problem in sampler.problems]
    sizes = guess_sizes(setup.task)
    probe = Probe(
        name=design.name,
        ensemble=design.ensemble,
        setting=design.setting,
        check=sampler.check,
        depth=design.depth,
        objective=design.objective,
        independent=setup.task.independent,
        problems=len(loads),
        episodes=len({problem.episode for problem in sampler.problems}),
        loads=(min(loads), max(loads)),
        base_tokens=sizes.base_tokens,
        step_tokens=sizes.step_tokens,
        scored_share=sampler.scored_share or 1.0,
        notes=sampler.notes,
        rules=tuple(rules),
        findings=as_json(estimates),
        spent=session.study.spent(config.name, session.job),
    )
    warnings = (*_warnings(session, probe, sampler), *call_notices(session.study, config, session.job))
    probe = msgspec.structs.replace(probe, warnings=warnings)
    session.study.put(f"{config.name}/probe", design.key, probe)
    return probe, sampler.budget_reached


def _findings(design: Design, problems: Sequence[estimate.Problem], seed: int) -> estimate.Findings:
    base = design.setting.policy
    if design.name == "samples":
        return estimate.sample_rules(problems, base, design.ensemble, SAMPLES_PER_LEAD, seed)
    if design.name == "thinking":
        return estimate.thinking_rules(problems, base, design.levels, seed)
    if design.name == "verifier":
        return estimate.verifier_rules(problems, base, seed)
    return estimate.batch_rules(problems, asking.batch_policies(base, design.sizes), seed)


def _warnings(session: Session, probe: Probe, sampler: StepSampler) -> Iterator[Caveat]:
    settings = session.configuration.settings
    if session.configuration.simulated:
        yield SIMULATED
    elif probe.name == "samples" and settings.model.temperature == 0 and not probe.ensemble:
        yield Caveat(
            "greedy",
            "At temperature 0 a model's samples are all alike, so a vote buys nothing. To measure one, "
            "probe with --temperature 0.7 under a new --config NAME.",
        )
    if (failures := round(probe.rules[0].failure.value * probe.problems)) < _FEW_FAILURES:
        message = f"About {failures} of the {probe.problems:,} steps probed failed: too few to compare rules."
        yield Caveat("few_failures", f"{message} A larger --budget or --problems adds more.")
    outcomes = [each for problem in sampler.problems for each in problem.outcomes.values()]
    grader = session.setup.task.grader
    if not (grader and grader.judge) and (undecided := sum(each.undecided for each in outcomes)):
        share = undecided / sum(each.tries for each in outcomes)
        yield Caveat(
            "no_verdict",
            f"The grader cannot tell whether {share:.1%} of the replies are right. They count as wrong, and "
            "the intervals allow for their being right. --grader judge:MODEL would settle them.",
        )
    if sampler.met_window:
        yield Caveat("window", f"{sampler.met_window:,} of the probe's episodes met the model's window.")
    points = probe.findings.get("thinking", ())
    if cut := [str(point["budget"]) for point in points if point["cut_off"] > _NOTABLE_SHARE]:
        message = f"Replies were cut off at thinking {', '.join(cut)}, and count as failures."
        yield Caveat("capped", f"{message} A larger --max-output-tokens leaves room to think.")
    if len(points) > 1:
        spent = [point["output_tokens"] for point in points]
        if max(spent) < 1.1 * min(spent):
            message = (
                "The model wrote as much at every level: it does not seem to think, or the server ignores"
            )
            yield Caveat("no_thinking", f"{message} the setting.")
    verifiers = probe.findings.get("verifiers", {}).values()
    if (unreadable := max((each["unreadable"] for each in verifiers), default=0)) > _NOTABLE_SHARE:
        yield Caveat(
            "unreadable", f"Up to {unreadable:.0%} of verdicts could not be read, and rejected nothing."
        )


def dry_run(setup: JobSetup, design: Design, budget: Budget, spent: Spent) -> DryRun:
    """Estimate the cost of the whole probe, or of as much of it as the budget has left."""
    task, setting, prices = setup.task, design.setting, setup.configuration.prices
    sizes, asked = guess_sizes(task), steps_asked(setting, _ONE_STEP_IN[design.name])
    again = {"samples": design.samples - 1, "thinking": len(design.levels), "verifier": 2, "batch": 0}
    thought = sum(level for level in design.levels if isinstance(level, int))
    steps, *others = run_calls(setting.policy, setting.steps, sizes)
    each = again[design.name]
    more = Calls(
        steps.prompt, sizes.output_tokens + thought / max(each, 1), count=asked * each / np.size(steps.prompt)
    )
    batches = (Policy(chunk=size, batch=size, note_tokens=0) for size in design.sizes if size > 1)
    batched = (calls for own in batches for calls in run_calls(own, setting.steps, sizes))
    episode = total_of([steps, *others, more, *batched], prices)
    tokens = float(episode.prompt_tokens + episode.output_tokens)
    wanted = min(math.ceil(design.problems / asked), calibration_size(task) or math.inf)
    episodes = min(wanted, (spent.tokens + tokens_left(budget, spent, prices)) / tokens)
    outlay = as_dry_run(episode.total(max(0.0, episodes - spent.tokens / tokens)), budget.usd)
    return replace(
        outlay,
        detectable=detectable_difference(_TYPICAL_FAILURE, episodes * asked),
        detectable_in="step failure between two rules, where about one step in twenty fails",
        remark=f"That probes about {int(episodes * asked):,} steps. A model that reasons will write more.",
    )


def own_policy(task: Task) -> Policy | None:
    """Return the design that a task's structure offers, and that calibration does not measure."""
    if task.independent:
        return ONE_RECORD
    first = next(iter(task.episode(0, task.depth).steps), Step(""))
    if first.state is not None:
        return EXPLICIT_STATE
    return msgspec.structs.replace(ONE_AGENT, branches=True) if first.branch is not None else None


def usual_setting(task: Task, depth: int, policy: Policy | None = None) -> ProbeContext:
    """Choose which agent's steps are probed, so that a rule is measured where it would be used.

    With no policy: the task's own design, or one agent for a short job, or a chain of eight steps.
    """
    policy = policy or own_policy(task)
    if policy is None:
        chain = Policy(chunk=_UNCALIBRATED_CHUNK, note_tokens=task.note_tokens[0])
        policy = ONE_AGENT if depth <= _CHUNKS_RUN * _UNCALIBRATED_CHUNK else chain
    if policy == EXPLICIT_STATE and task.episode(0, task.depth).step_at is not None:
        return ProbeContext(policy=policy, steps=1)
    if task.independent or policy.branches:
        return ProbeContext(policy=policy, steps=depth)
    wanted = max(_CHUNKS_RUN * policy.chunk, _SHORTEST_RUN) if policy.chunk else _LONGEST_RUN
    return ProbeContext(policy=policy, steps=min(depth, wanted))


def stored_probes(study: Study, config: str) -> tuple[Probe, ...]:
    bodies = study.all(f"{config}/probe").values()
    if any(body["version"] > PROBE_VERSION for body in bodies):
        raise BadInput(f"The probes in {study.folder} need a newer handofftax.", "newer_format")
    return tuple(msgspec.convert(body, Probe) for body in bodies)


def stored_setting(study: Study, config: str) -> ProbeContext | None:
    body = study.get(f"{config}/probing", "setting")
    return None if body is None else msgspec.convert(body, ProbeContext)
