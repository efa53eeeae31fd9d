"""`tune`: the policy for a user's own agent; and the trial that confirms it."""

import json
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b
from os import PathLike
from pathlib import Path

from msgspec.structs import replace

from handofftax.advice.evidence import Evidence, advice_from
from handofftax.advice.scores import ScoreRange
from handofftax.advice.trial_results import TrialResult
from handofftax.core.budget import Budget
from handofftax.core.errors import BadInput, HandoffTaxError
from handofftax.core.handoff import NOTE_PROMPTS
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.core.secrets import hide_json
from handofftax.measuring.loop import run_sync
from handofftax.measuring.results import Measurement
from handofftax.options.shared import PlanOptions
from handofftax.reporting.progress import shown_progress
from handofftax.routes.agent import inputs, rerun, store, tuner
from handofftax.routes.agent import trial as trials
from handofftax.routes.agent.agents import Agent, CommandAgent, make_agent
from handofftax.routes.agent.estimate.costs import spent_on
from handofftax.routes.agent.options import AgentTrialOptions, TuneOptions
from handofftax.routes.agent.runner import Runner
from handofftax.routes.agent.search import MOST_POLICIES, Search, require_applicable, tariff_for
from handofftax.routes.agent.start import StartingPoint
from handofftax.study.dry_run import DryRun
from handofftax.study.store import Study

DEFAULT_CONCURRENCY = 4
DEFAULT_TIMEOUT = 1800.0

_SHAPING = ("threshold", "chunk", "note_tokens", "strategy", "note_model", "note_prompt", "keep_recent")


def tune_agent(options: TuneOptions) -> Measurement | DryRun:
    budget = options.budget or Budget()
    agent = make_agent(options.command)
    start = StartingPoint.in_study(options.study, options.agent) if options.study else None
    search = _search(options, start)
    left_out: list[str] = []
    setup = store.TuningSetup(
        agent=agent.name,
        command=isinstance(agent, CommandAgent),
        folder="",
        files=agent.fingerprint.digests,
        cases=inputs.read_cases(options.cases, left_out.append),
        seed=options.seed or 0,
        search=search,
        tariff=tariff_for(search, options.prices, options.model, start.prices if start else None),
        timeout=float(options.timeout or DEFAULT_TIMEOUT),
        concurrency=options.concurrency or DEFAULT_CONCURRENCY,
    )
    with shown_progress(options.progress) as progress:
        for sentence in left_out:
            progress.tell(sentence)
    if setup.command:
        inputs.require_passable(setup.cases)
    if options.episodes is None and budget == Budget():
        raise BadInput(
            "Runs of your agent may cost money, so give a limit: --episodes N, or a --budget. "
            "With --dry-run, either one shows what it can detect.",
            "no_budget",
        )
    folder = options.study or _usual_folder(setup, agent, options.cases)
    if options.dry_run:
        if not Study.exists(folder):
            return tuner.dry_run(setup, [], budget, options.episodes)
        with Study.open(folder) as study:
            setup, _ = store.continued(study, setup, agent)
            runs = store.Log(study, setup).runs
            return tuner.dry_run(setup, runs, budget, options.episodes, start.spent if start else None)

    with Study.open(folder, write=True) as study, shown_progress(options.progress) as progress:
        setup, changed = store.continued(study, setup, agent)
        if changed:
            progress.tell(f"{changed[0]} has changed, so the runs of the earlier agent are set aside.")
        setup = rerun.remember(
            study, setup, options.cases if isinstance(options.cases, str | PathLike) else None
        )
        log, watch = store.Log(study, setup), store.OutputWatch(study, agent.fingerprint)
        runner = Runner(log, setup, agent, budget, options.episodes, progress, after_run=watch)
        run_sync(tuner.run_rounds(runner, stop_when_settled=options.episodes is None))
        return Measurement.of_study(study.folder, spent_on(log.runs, setup.tariff), options.budget)


def trial_of_agent(study: Study, evidence: Evidence, options: AgentTrialOptions) -> TrialResult | DryRun:
    """Run the trial of a tuned study, with the agent that `command` or `task` names, or the stored one."""
    if options.command is not None:
        options.refuse(["task"], "--command already names the agent, so {} does not apply.")
    named = options.task if options.command is None else options.command
    plan, setup = advice_from(evidence, PlanOptions.of(options)), store.load_setup(study)
    setup = replace(
        setup,
        timeout=float(options.timeout or setup.timeout),
        concurrency=options.concurrency or setup.concurrency,
        tariff=setup.tariff if options.prices is None else tariff_for(setup.search, options.prices),
    )
    known = (setup.search.baseline, *setup.search.policies)
    first, *given = (
        None if each is None else _named(each, known) or inputs.read_policy(each)
        for each in (options.baseline, *options.policies)
    )
    agent = None
    if not options.dry_run:
        flags = options.changed(progress=None, task=None, command=None).words()
        again = shlex.join(["handofftax", "trial", str(options.study), *flags])
        agent = rerun.agent_to_run(study, setup, named, again)
        setup = replace(setup, cases=rerun.cases_to_run(study, setup, agent))
    forecast = trials.freeze(study, setup, plan, agent, first, [*filter(None, given)], gate=options.gate)
    episodes = options.episodes or trials.usual_episodes(setup, forecast)
    if agent is None:
        return trials.dry_run(forecast, episodes)
    with shown_progress(options.progress) as progress:
        progress.tell(f"Running {agent.name}")
        log, watch = (
            store.Log(study, setup, f"trial-{forecast.number}"),
            store.OutputWatch(study, agent.fingerprint),
        )
        budget, most_runs = options.budget or Budget(), episodes * len(forecast.policies)
        runner = Runner(log, setup, agent, budget, most_runs, progress, after_run=watch, retries_count=False)
        return run_sync(trials.run_trial(study, runner, forecast, episodes))


def _search(options: TuneOptions, start: StartingPoint | None) -> Search:
    listed = () if options.policies is None else inputs.read_policies(options.policies)
    agent = options.agent or (start.bill.agent if start else None)
    if listed:
        options.refuse(_SHAPING, "--policies names whole policies, so {} does not apply.")
    if options.baseline is not None:
        first = _named(options.baseline, listed) or inputs.read_policy(options.baseline)
    elif start and not listed:
        first = start.baseline(agent)
    else:
        first = ONE_AGENT if not listed or ONE_AGENT in listed else listed[0]
    if listed and not 2 <= len({first, *listed}) <= MOST_POLICIES:
        raise BadInput(
            f"--policies compares from 2 to {MOST_POLICIES} different policies, the baseline included."
        )
    if options.margin is not None and options.objective == "cost-per-success":
        raise BadInput("Give --margin or --objective cost-per-success: each is a whole rule for choosing.")
    thresholds = options.threshold or ()
    if start and not (listed or options.given.keys() & _SHAPING):
        listed = start.short_list(agent)
    elif start and not (listed or thresholds or options.chunk):
        thresholds = tuple(start.thresholds(agent))
    # What is not being varied stays as it is today.
    prompts = tuple(dict.fromkeys(NOTE_PROMPTS.get(each, each) for each in options.note_prompt))
    search = Search(
        baseline=first,
        margin=options.margin,
        objective=options.objective or ("score" if options.score_range else "success"),
        policies=listed,
        thresholds=thresholds,
        chunks=options.chunk or (),
        note_tokens=options.note_tokens or (),
        strategies=options.strategy,
        note_models=options.note_model,
        note_prompt=prompts[0] if prompts else first.note_prompt,
        more_prompts=prompts[1:],
        keep_recent=first.keep_recent if options.keep_recent is None else options.keep_recent,
        window=options.window or (start.bill.window if start else None),
        score_range=options.score_range and ScoreRange(*options.score_range),
        agent=agent,
        restart_tokens=start.restart.tokens if start and agent else None,
    )
    if agent:
        require_applicable(search, agent)
    return search


def _named(source: object, policies: Sequence[Policy]) -> Policy | None:
    """Return the design that has this name, since a design may be given by its name alone."""
    found = {policy for policy in policies if policy.name is not None and policy.name == source}
    if len(found) > 1:
        raise BadInput(f"{len(found)} policies are named {source!r}. Give the whole policy, as JSON.")
    return found.pop() if found else None


def _usual_folder(setup: store.TuningSetup, agent: Agent, cases: object) -> Path:
    """Return the study of this agent and these cases. Another agent, or other cases, get their own."""
    identity = json.dumps([setup.agent, hide_json(setup.cases), setup.seed])
    name = Path(cases).stem if isinstance(cases, str | PathLike) else "cases"
    stem = f"tune-{re.sub(r'[^A-Za-z0-9.-]+', '-', name)[:60].lower()}"
    folder = Path("studies") / f"{stem}-{blake2b(identity.encode(), digest_size=3).hexdigest()}"
    if not Study.exists(folder):
        # The name depends on which keys were hidden, and the rules for that grow.
        for other in sorted(folder.parent.glob(f"{stem}-??????")):
            with suppress(HandoffTaxError), Study.open(other) as study:
                if not store.differences(store.load_setup(study), setup, agent):
                    return other
    return folder
