"""`tune`: the policy for a user's own agent; and the trial that confirms it."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from os import PathLike
from pathlib import Path
from typing import Any, Unpack, cast

from msgspec.structs import replace

from handofftax.app.api.loop import run_sync
from handofftax.app.api.options import checked, count, counts, texts
from handofftax.app.api.tune_options import TuneOptions
from handofftax.app.api.tune_results import TunedAdvice, advice_of
from handofftax.app.report.progress import shown_progress
from handofftax.core import prices
from handofftax.core.errors import BadInput
from handofftax.core.policy import ONE_AGENT, Policy, Strategy
from handofftax.inference.estimate.outcomes.costs import AgentPrices
from handofftax.integrations.policies import PolicySource
from handofftax.jobs.budget import Budget, parse_budget
from handofftax.jobs.results import DryRun, TrialResult
from handofftax.jobs.study import Study
from handofftax.jobs.tune import confirm as trials
from handofftax.jobs.tune import inputs, store, tuner
from handofftax.jobs.tune.agents import AgentSource, Command, make_agent
from handofftax.jobs.tune.runner import Runner
from handofftax.jobs.tune.search import MOST_POLICIES, Search
from handofftax.models.secrets import HIDDEN

DEFAULT_CONCURRENCY = 4
DEFAULT_TIMEOUT = 1800.0

_SHAPING = ("threshold", "chunk", "note_tokens", "strategy", "note_model", "note_prompt", "keep_recent")
_TRIAL_OPTIONS = ("budget", "dry_run", "progress", "prices", "concurrency", "timeout")


def tune(
    command: AgentSource,
    cases: inputs.FilePath | Iterable[Any],
    *,
    episodes: int | None = None,
    policies: inputs.FilePath | Iterable[PolicySource] | None = None,
    baseline: PolicySource = None,
    margin: float | None = None,
    **options: Unpack[TuneOptions],
) -> TunedAdvice | DryRun:
    """Run an agent on `cases` under policies assigned at random, in rounds, and plan from the outcomes.

    `command` is a command line, a list of its words, or a function `agent(case, policy)`, sync or async, that
    returns `{"success": ..., "loads": [...], "handoffs": ...}`. `episodes` limits the runs in all. With a
    `margin` in points, the choice is the cheapest policy that is surely within it of `baseline`.
    """
    given = checked(options, TuneOptions.__annotations__, episodes=episodes)
    budget = parse_budget(given["budget"]) if "budget" in given else Budget()
    agent = make_agent(command)
    search = _search(given, policies, baseline, margin)
    setup = store.TuningSetup(
        agent=agent.name,
        command=isinstance(agent, Command),
        folder=str(Path.cwd()),
        cases=inputs.read_cases(cases),
        seed=given.get("seed", 0),
        search=search,
        tariff=_tariff(given, search),
        timeout=_timeout(given.get("timeout", DEFAULT_TIMEOUT)),
        concurrency=given.get("concurrency", DEFAULT_CONCURRENCY),
    )
    if setup.command:
        inputs.require_passable(setup.cases)
    if episodes is None and budget == Budget():
        raise BadInput(
            "Runs of your agent may cost money, so give a limit: --episodes N, or a --budget. "
            "With --dry-run, either one shows what it can detect.",
            "no_budget",
        )
    folder = Path(given["study"]) if "study" in given else _usual_folder(setup, cases)
    if given.get("dry_run"):
        if not Study.exists(folder):
            return tuner.dry_run(setup, [], budget, given.get("episodes"))
        with Study.open(folder) as study:
            setup = store.continued(study, setup)
            return tuner.dry_run(setup, store.Log(study, setup).runs, budget, given.get("episodes"))

    with Study.open(folder, write=True) as study, shown_progress(given.get("progress", False)) as progress:
        setup = store.continued(study, setup)
        study.put(store.KIND, "setup", setup)
        runner = Runner(store.Log(study, setup), setup, agent, budget, given.get("episodes"), progress)
        run_sync(tuner.run_rounds(runner, stop_when_settled=episodes is None))
        return advice_of(study, {})


def confirm(
    study: str | Path,
    *,
    baseline: PolicySource = None,
    policies: Sequence[PolicySource] = (),
    episodes: int | None = None,
    agent: AgentSource | None = None,
    **options: Any,
) -> TrialResult | DryRun:
    """`trial` on a tuned study. `agent` is needed where the study's was a Python function."""
    if unused := [
        name for name, value in options.items() if value is not None and name not in _TRIAL_OPTIONS
    ]:
        raise BadInput(f"This study runs your own agent, so --{unused[0].replace('_', '-')} does not apply.")
    given = checked(options, _TRIAL_OPTIONS, episodes=episodes)
    budget = parse_budget(given["budget"]) if "budget" in given else Budget()
    first = None if baseline is None else inputs.read_policy(baseline)
    with Study.open(study, write=not given.get("dry_run")) as opened:
        setup = store.load_setup(opened)
        setup = replace(
            setup,
            timeout=_timeout(given.get("timeout", setup.timeout)),
            concurrency=given.get("concurrency", setup.concurrency),
            tariff=_tariff(given, setup.search) if "prices" in given else setup.tariff,
        )
        forecast = trials.freeze(opened, setup, first, [*map(inputs.read_policy, policies)])
        episodes = given.get("episodes") or trials.usual_episodes(setup)
        if given.get("dry_run"):
            return trials.dry_run(forecast, episodes)
        if agent is None and (not setup.command or HIDDEN in setup.agent):
            why = "holds a key, which was not stored" if setup.command else "is a Python function"
            raise BadInput(f"This study's agent {why}. Pass it again: handofftax.trial(study, task=agent).")
        runs = make_agent(agent or setup.agent, setup.folder)
        with shown_progress(given.get("progress", False)) as progress:
            progress.tell(f"Running {runs.name}")
            log = store.Log(opened, setup, forecast.job)
            runner = Runner(log, setup, runs, budget, episodes * len(forecast.policies), progress)
            return run_sync(trials.run_trial(opened, runner, forecast, episodes))


def _search(
    given: Mapping[str, Any],
    policies: inputs.FilePath | Iterable[PolicySource] | None,
    baseline: PolicySource,
    margin: float | None,
) -> Search:
    listed = () if policies is None else inputs.read_policies(policies)
    if listed and (shaping := [name for name in _SHAPING if name in given]):
        raise BadInput(
            f"--policies names whole policies, so --{shaping[0].replace('_', '-')} does not apply."
        )
    if baseline is not None:
        first = inputs.read_policy(baseline)
    else:
        first = ONE_AGENT if not listed or ONE_AGENT in listed else listed[0]
    if listed and not 2 <= len({first, *listed}) <= MOST_POLICIES:
        raise BadInput(
            f"--policies compares from 2 to {MOST_POLICIES} different policies, the baseline included."
        )
    if margin is not None and not (isinstance(margin, int | float) and 0 <= margin <= 100):
        raise BadInput(f"margin is in points, from 0 to 100, not {margin!r}.")
    if given.get("objective") == "step-accuracy":
        raise BadInput("An agent's steps are not graded: the objective is success or cost-per-success.")
    if margin is not None and given.get("objective") == "cost-per-success":
        raise BadInput("Give --margin or --objective cost-per-success: each is a whole rule for choosing.")
    strategies = tuple(
        name.strip().lower() for names in texts(given.get("strategy")) for name in names.split(",")
    )
    if unknown := set(strategies) - {"note", "mask", "reset"}:
        raise BadInput(f"A strategy is note, mask or reset, not {unknown.pop()!r}.")
    return Search(
        baseline=first,
        margin=margin,
        objective=given.get("objective", "success"),
        policies=listed,
        thresholds=_thresholds(given.get("threshold")),
        chunks=counts("chunk", given.get("chunk"), 1) or (),
        note_tokens=counts("note_tokens", given.get("note_tokens"), 0) or (),
        strategies=cast("tuple[Strategy, ...]", strategies),
        note_models=texts(given.get("note_model")),
        # What is not being varied stays as it is today.
        note_prompt=given.get("note_prompt", first.note_prompt),
        keep_recent=given.get("keep_recent", first.keep_recent),
        window=count("window", given["window"], 1) if "window" in given else None,
    )


def _thresholds(given: Any) -> tuple[int, ...]:
    if isinstance(given, str) and re.search(r",0\d\d\b", given):
        raise BadInput(f"Commas part thresholds, so write {given!r} without grouping, as in 8000,16k.")
    return counts("threshold", given, 1) or ()


def _tariff(given: Mapping[str, Any], search: Search) -> AgentPrices:
    policies: tuple[Policy, ...] = (search.baseline, *search.policies)
    writers = {*search.note_models, *(policy.note_model for policy in policies if policy.note_model)}
    own = prices.lookup(given["model"]) if "model" in given else None
    if "prices" in given:
        own = prices.parse(given["prices"])
    elif "model" in given and own is None:
        raise BadInput(f"No list price is known for {given['model']!r}. Give it with --prices.")
    listed = {name: prices.lookup(name) for name in writers} if own else {}
    return AgentPrices(prices=own, note_prices={name: found for name, found in listed.items() if found})


def _timeout(seconds: object) -> float:
    if not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise BadInput(f"timeout is a number of seconds above 0, not {seconds!r}.")
    return float(seconds)


def _usual_folder(setup: store.TuningSetup, cases: object) -> Path:
    """Another agent, or other cases, get a study of their own."""
    mark = blake2b(json.dumps([setup.agent, setup.cases, setup.seed]).encode(), digest_size=3).hexdigest()
    name = Path(cases).stem if isinstance(cases, str | PathLike) else "cases"
    return Path("studies") / f"tune-{re.sub(r'[^A-Za-z0-9.-]+', '-', name)[:60].lower()}-{mark}"
