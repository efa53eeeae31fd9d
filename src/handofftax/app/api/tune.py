"""`tune`: the policy for a user's own agent; and the trial that confirms it."""

import json
import re
from hashlib import blake2b
from os import PathLike
from pathlib import Path

from msgspec.structs import replace

from handofftax.app.api.arguments import public
from handofftax.app.api.loop import run_sync
from handofftax.app.api.options import PlanOptions, SpendOptions, TrialOptions, TuneOptions
from handofftax.app.api.sources import TunedAdvice, advice_of
from handofftax.app.report.progress import shown_progress
from handofftax.core import prices
from handofftax.core.errors import BadInput
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.inference.estimate.outcomes.costs import AgentPrices
from handofftax.jobs.budget import Budget
from handofftax.jobs.results import DryRun, TrialResult
from handofftax.jobs.study import Study
from handofftax.jobs.tune import confirm as trials
from handofftax.jobs.tune import inputs, store, tuner
from handofftax.jobs.tune.agents import Command, make_agent
from handofftax.jobs.tune.runner import Runner
from handofftax.jobs.tune.search import MOST_POLICIES, Search
from handofftax.models.secrets import HIDDEN

DEFAULT_CONCURRENCY = 4
DEFAULT_TIMEOUT = 1800.0

_SHAPING = ("threshold", "chunk", "note_tokens", "strategy", "note_model", "note_prompt", "keep_recent")
_FOR_TRIALS = ("study", "task", "baseline", "policies", "episodes", "concurrency", "timeout")


def tune_with(options: TuneOptions) -> TunedAdvice | DryRun:
    """Run an agent on `cases` under policies assigned at random, in rounds, and plan from the outcomes.

    `command` is a command line, a list of its words, or a function `agent(case, policy)`, sync or async, that
    returns `{"success": ..., "loads": [...], "handoffs": ...}`. `episodes` limits the runs in all. With a
    `margin` in points, the choice is the cheapest policy that is surely within it of `baseline`.
    """
    budget = options.budget or Budget()
    agent = make_agent(options.command)
    search = _search(options)
    setup = store.TuningSetup(
        agent=agent.name,
        command=isinstance(agent, Command),
        folder=str(Path.cwd()),
        cases=inputs.read_cases(options.cases),
        seed=options.seed or 0,
        search=search,
        tariff=_tariff(search, options.prices, options.model),
        timeout=float(options.timeout or DEFAULT_TIMEOUT),
        concurrency=options.concurrency or DEFAULT_CONCURRENCY,
    )
    if setup.command:
        inputs.require_passable(setup.cases)
    if options.episodes is None and budget == Budget():
        raise BadInput(
            "Runs of your agent may cost money, so give a limit: --episodes N, or a --budget. "
            "With --dry-run, either one shows what it can detect.",
            "no_budget",
        )
    folder = options.study or _usual_folder(setup, options.cases)
    if options.dry_run:
        if not Study.exists(folder):
            return tuner.dry_run(setup, [], budget, options.episodes)
        with Study.open(folder) as study:
            setup = store.continued(study, setup)
            return tuner.dry_run(setup, store.Log(study, setup).runs, budget, options.episodes)

    with Study.open(folder, write=True) as study, shown_progress(options.progress) as progress:
        setup = store.continued(study, setup)
        study.put(store.KIND, "setup", setup)
        runner = Runner(store.Log(study, setup), setup, agent, budget, options.episodes, progress)
        run_sync(tuner.run_rounds(runner, stop_when_settled=options.episodes is None))
        return advice_of(study, PlanOptions())


tune = public(TuneOptions, tune_with)


def confirm(options: TrialOptions) -> TrialResult | DryRun:
    """`trial` on a tuned study. `task` is needed where the study's agent was a Python function."""
    unused = [name for name in options.given if name not in (*_FOR_TRIALS, *SpendOptions.declared)]
    options.refuse(unused, "This study runs your own agent, so {} does not apply.")
    agent, baseline = options.task, options.baseline
    budget = options.budget or Budget()
    first = None if baseline is None else inputs.read_policy(baseline)
    with Study.open(options.study, write=not options.dry_run) as opened:
        setup = store.load_setup(opened)
        setup = replace(
            setup,
            timeout=float(options.timeout or setup.timeout),
            concurrency=options.concurrency or setup.concurrency,
            tariff=_tariff(setup.search, options.prices) if options.prices is not None else setup.tariff,
        )
        forecast = trials.freeze(opened, setup, first, [*map(inputs.read_policy, options.policies)])
        episodes = options.episodes or trials.usual_episodes(setup)
        if options.dry_run:
            return trials.dry_run(forecast, episodes)
        if agent is None and (not setup.command or HIDDEN in setup.agent):
            why = "holds a key, which was not stored" if setup.command else "is a Python function"
            raise BadInput(f"This study's agent {why}. Pass it again: handofftax.trial(study, task=agent).")
        runs = make_agent(agent or setup.agent, setup.folder)
        with shown_progress(options.progress) as progress:
            progress.tell(f"Running {runs.name}")
            log = store.Log(opened, setup, forecast.job)
            runner = Runner(log, setup, runs, budget, episodes * len(forecast.policies), progress)
            return run_sync(trials.run_trial(opened, runner, forecast, episodes))


def _search(options: TuneOptions) -> Search:
    listed = () if options.policies is None else inputs.read_policies(options.policies)
    if listed:
        options.refuse(_SHAPING, "--policies names whole policies, so {} does not apply.")
    if options.baseline is not None:
        first = inputs.read_policy(options.baseline)
    else:
        first = ONE_AGENT if not listed or ONE_AGENT in listed else listed[0]
    if listed and not 2 <= len({first, *listed}) <= MOST_POLICIES:
        raise BadInput(
            f"--policies compares from 2 to {MOST_POLICIES} different policies, the baseline included."
        )
    if options.margin is not None and options.objective == "cost-per-success":
        raise BadInput("Give --margin or --objective cost-per-success: each is a whole rule for choosing.")
    return Search(
        baseline=first,
        margin=options.margin,
        objective=options.objective or "success",
        policies=listed,
        thresholds=options.threshold or (),
        chunks=options.chunk or (),
        note_tokens=options.note_tokens or (),
        strategies=options.strategy,
        note_models=options.note_model,
        # What is not being varied stays as it is today.
        note_prompt=first.note_prompt if options.note_prompt is None else options.note_prompt,
        keep_recent=first.keep_recent if options.keep_recent is None else options.keep_recent,
        window=options.window,
    )


def _tariff(search: Search, stated: prices.Prices | None, model: str | None = None) -> AgentPrices:
    policies: tuple[Policy, ...] = (search.baseline, *search.policies)
    writers = {*search.note_models, *(policy.note_model for policy in policies if policy.note_model)}
    own = stated or (prices.lookup(model) if model else None)
    if model is not None and own is None:
        raise BadInput(f"No list price is known for {model!r}. Give it with --prices.")
    listed = {name: prices.lookup(name) for name in writers} if own else {}
    return AgentPrices(prices=own, note_prices={name: found for name, found in listed.items() if found})


def _usual_folder(setup: store.TuningSetup, cases: object) -> Path:
    """Another agent, or other cases, get a study of their own."""
    mark = blake2b(json.dumps([setup.agent, setup.cases, setup.seed]).encode(), digest_size=3).hexdigest()
    name = Path(cases).stem if isinstance(cases, str | PathLike) else "cases"
    return Path("studies") / f"tune-{re.sub(r'[^A-Za-z0-9.-]+', '-', name)[:60].lower()}-{mark}"
