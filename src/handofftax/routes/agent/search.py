"""What a user is looking for, and the policies worth trying for it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from msgspec import Struct, structs

from handofftax.advice.scores import ScoreRange
from handofftax.core import prices
from handofftax.core.errors import BadInput
from handofftax.core.handoff import NOTE_PROMPTS
from handofftax.core.policy import DEFAULT_NOTE_TOKENS, ONE_AGENT, Policy, Strategy
from handofftax.integrations.settings import AGENTS
from handofftax.routes.agent.estimate.costs import AgentPrices
from handofftax.routes.agent.estimate.runs import AgentRun, ObservedRun, results_by_slot, results_of
from handofftax.routes.agent.estimate.scores import graded
from handofftax.routes.agent.estimate.typical import TypicalRun
from handofftax.routes.agent.obedience import fields_applied

RUNS_FOR_PROMPTS = 200
"""With fewer runs than this, the default note prompts are not tried. Under a margin, half are the
baseline's."""
MOST_POLICIES = 100
_THRESHOLDS = 12
_THRESHOLDS_OF_MANY_SHAPES = 6
_THRESHOLDS_BESIDE_DESIGNS = 4
_LONG_NOTE = 3 * DEFAULT_NOTE_TOKENS
_SHAPE_FIELDS = ("note_tokens", "strategy", "note_prompt")
_FEWEST_STEPS = 4
_USUAL_SHARE_OF_WINDOW = 0.85


class Search(Struct, frozen=True, kw_only=True, omit_defaults=True):
    baseline: Policy = ONE_AGENT
    margin: float | None = None
    """With a margin, in points, the choice is the cheapest policy that is surely within it of the
    baseline."""
    objective: Literal["success", "cost-per-success", "score"] = "success"
    policies: tuple[Policy, ...] = ()
    """The policies to try beside the baseline. If any is the user's own design, thresholds are searched
    too."""
    thresholds: tuple[int, ...] = ()
    chunks: tuple[int, ...] = ()
    note_tokens: tuple[int, ...] = ()
    strategies: tuple[Strategy, ...] = ()
    note_models: tuple[str, ...] = ()
    note_prompt: str | None = None
    more_prompts: tuple[str, ...] = ()
    keep_recent: int = 0
    window: int | None = None
    score_range: ScoreRange | None = None
    agent: str | None = None
    """The coding agent that is run, which limits what can be tried."""
    restart_tokens: int | None = None
    """Its first load after a compaction, as earlier transcripts showed."""

    def agent_of(self, results: Sequence[ObservedRun]) -> str | None:
        """Return the coding agent that was named, or that the runs' transcripts show."""
        return self.agent or next(filter(None, (result.outcome.agent for result in results)), None)

    def scores_of(self, results: Sequence[ObservedRun]) -> ScoreRange | None:
        """Return the range of scores, or None where the choice goes by success.

        An agent that reports only a score is judged by that.
        """
        ended = [result.outcome for result in results if not result.outcome.overflow]
        if self.objective != "score" and (not ended or any(each.success is not None for each in ended)):
            return None
        return self.score_range or ScoreRange.around([e.score for e in ended if e.score is not None])

    def evidence(self, runs: Sequence[AgentRun]) -> list[ObservedRun]:
        """Return the results that say what is being measured, with repeated crashes as failures."""
        return graded([*results_by_slot(runs).values()], self.scores_of(results_of(runs)))

    def workload(self, results: Sequence[ObservedRun]) -> TypicalRun:
        seen = TypicalRun.of(results, own_way=self.agent_of(results) is not None)
        return replace(seen, restart=seen.restart or self.restart_tokens)


def require_applicable(search: Search, name: str) -> None:
    """Refuse a policy that the agent cannot follow, since its runs would be credited to that policy."""
    agent, (lowest, highest) = AGENTS[name], AGENTS[name].limits(search.window)
    given = {
        "--chunk": search.chunks,
        "--strategy but note": set(search.strategies) - {"note"} or 0 in search.note_tokens,
        "--note-model": search.note_models,
        "--keep-recent": search.keep_recent,
        "--note-prompt": search.note_prompt and not agent.takes_prompt,
        "--note-tokens without a --note-prompt": search.note_tokens and not search.note_prompt,
    }
    lacking = [flag for flag, value in given.items() if value]
    lacking += [f"policy's {field}" for policy in search.policies for field in agent.unapplied(policy)]
    if lacking:
        raise BadInput(f"{agent.title} has no setting for any {lacking[0]}, so it cannot be tried.")
    for size in filter(None, (*search.thresholds, *(policy.compact_at_tokens for policy in search.policies))):
        if not lowest <= size <= (highest or size):
            way = f"earlier than {lowest:,}" if size < lowest else f"later than {highest:,}"
            raise BadInput(f"{agent.title} cannot compact {way} tokens, so {size:,} cannot be tried.")


def policies_to_try(search: Search, runs: Sequence[AgentRun], runs_in_all: int = 0) -> tuple[Policy, ...]:
    """Return the policies to try, with the baseline first.

    Thresholds that were tried stay, and more join them if runs prove longer.
    """
    results = results_of(runs)
    tried, agent = {run.slot.policy for run in runs} - {search.baseline}, search.agent_of(results)
    applied = fields_applied(results)
    if search.policies:
        listed = tuple(dict.fromkeys((search.baseline, *search.policies)))
        beside = (
            _beside_designs(search, results, tried - set(listed)) if "compact_at_tokens" in applied else []
        )
        return tuple(dict.fromkeys((*listed, *beside)))[: max(len(listed), MOST_POLICIES)]
    # A field is varied unasked only if the agent says that it applies it, or if those runs are already made.
    chains = [policy for policy in tried if policy.hands_off]
    applied |= {name for name in _SHAPE_FIELDS if len({getattr(each, name) for each in chains}) > 1}
    shapes = _shapes(search, agent, applied)
    count = _THRESHOLDS if len(shapes) <= 2 and not agent else _THRESHOLDS_OF_MANY_SHAPES
    given = [(None, tokens) for tokens in search.thresholds] + [(chunk, None) for chunk in search.chunks]
    workload = None if given else search.workload(results)
    times = (
        given
        if workload is None
        else [(None, size) for size in _spread(search, workload, tried, agent, count)]
    )

    def shaped(shapes: Sequence[dict[str, Any]]) -> list[Policy]:
        made = (
            Policy(chunk=chunk, compact_at_tokens=threshold, keep_recent=search.keep_recent, **shape)
            for chunk, threshold in times
            for shape in shapes
        )
        return [each for each in made if workload is None or each in tried or _has_room(each, workload)]

    found = shaped(shapes)
    takes_prompt = AGENTS[agent].takes_prompt if agent else "note_prompt" in applied
    if search.note_prompt is None and shapes[0]["note_tokens"] and takes_prompt:
        more = shaped([shapes[0] | {"note_prompt": prompt} for prompt in NOTE_PROMPTS.values()])
        least = RUNS_FOR_PROMPTS * (1 if search.margin is None else 2)
        affordable = runs_in_all >= least and len(found) + len(more) < MOST_POLICIES
        found += [each for each in more if affordable or each in tried]
    return tuple(dict.fromkeys((search.baseline, *found)))


def _beside_designs(search: Search, results: Sequence[ObservedRun], tried: set[Policy]) -> list[Policy]:
    """Return the baseline at a few thresholds, so that a design must also beat plain compaction.

    They keep the baseline's name and options, since an agent may go by those.
    """
    baseline = search.baseline
    own = [result for result in results if result.policy == baseline]
    if not own or not any(policy.is_own_design for policy in search.policies):
        return []
    shape = baseline if baseline.hands_off else structs.replace(baseline, note_tokens=DEFAULT_NOTE_TOKENS)

    def at(tokens: int | None) -> Policy:
        return structs.replace(shape, chunk=None, compact_at_tokens=tokens)

    workload = search.workload(own)
    tried = {policy for policy in tried if policy == at(policy.compact_at_tokens)}
    # Those that were tried stay, and no more join them: each takes runs from the designs.
    sizes = sorted(filter(None, (policy.compact_at_tokens for policy in tried)))
    if len(sizes) < _THRESHOLDS_BESIDE_DESIGNS:
        sizes = _spread(search, workload, tried, None, _THRESHOLDS_BESIDE_DESIGNS)
    return [each for each in map(at, sizes) if each in tried or _has_room(each, workload)]


def _shapes(search: Search, agent: str | None, applied: set[str]) -> list[dict[str, Any]]:
    masks = search.margin is not None and not agent and applied >= {"strategy", "note_tokens"}
    strategies = search.strategies or (("note", "mask") if masks else ("note",))
    varies_length = not agent and "note_tokens" in applied
    usual = search.baseline.note_tokens if search.baseline.hands_off and not agent else 0
    lengths = search.note_tokens or (
        (DEFAULT_NOTE_TOKENS, _LONG_NOTE) if varies_length else (usual or DEFAULT_NOTE_TOKENS,)
    )
    shapes: list[dict[str, Any]] = [
        {"note_tokens": length, "note_model": model, "note_prompt": prompt}
        for length in lengths
        for model in (None, *search.note_models)
        for prompt in (search.note_prompt, *search.more_prompts)
        if length and "note" in strategies
    ]
    if "reset" in strategies or 0 in lengths:
        shapes.append({"note_tokens": 0})
    if "mask" in strategies:
        shapes.append({"note_tokens": 0, "strategy": "mask"})
    return shapes


def _spread(
    search: Search, workload: TypicalRun, tried: set[Policy], agent: str | None, count: int
) -> list[int]:
    """Return the thresholds that were tried, and those that fill the gaps between them."""
    thresholds = sorted({policy.compact_at_tokens for policy in tried if policy.compact_at_tokens})
    step = 1 + 1.7 / count  # Any closer to one that is there, and a threshold adds nothing.
    lowest, highest = AGENTS[agent].limits(search.window) if agent else (1, None)
    for tokens in _thresholds(search, workload, count, lowest):
        growth = tokens - workload.first_load
        near = any(growth / step < other - workload.first_load < growth * step for other in thresholds)
        if not near and lowest <= tokens <= (highest or tokens):
            thresholds.append(tokens)
    return sorted(thresholds)


def _thresholds(search: Search, workload: TypicalRun, count: int, lowest: int) -> list[int]:
    """Return thresholds that are evenly spread in the log of the growth that they allow, up to where few runs
    would reach one.
    """
    note = min(search.note_tokens or (DEFAULT_NOTE_TOKENS,))
    restart = workload.restart_load(Policy(note_tokens=note, keep_recent=search.keep_recent), workload.depth)
    low = max(restart + (_FEWEST_STEPS - 1) * workload.step_tokens, lowest)
    high = workload.load_at(0.7 * workload.depths[-3])
    if search.window:
        high = min(high, _USUAL_SHARE_OF_WINDOW * search.window)
    growth = np.geomspace(low - workload.first_load, max(low, high) - workload.first_load, count)
    # Round figures, but fine enough to tell steps apart behind a long system prompt.
    units = [10 ** math.floor(math.log10(max(size / 5, 1))) for size in growth]
    rounded = (
        unit * math.ceil((workload.first_load + size) / unit)
        for size, unit in zip(growth, units, strict=True)
    )
    return sorted(set(rounded))


def _has_room(policy: Policy, workload: TypicalRun) -> bool:
    """Return whether a policy fires on a typical run, and then leaves a few steps before it fires again."""
    assert policy.compact_at_tokens is not None
    restart = workload.restart_load(policy, workload.depth)
    fires = policy.compact_at_tokens < workload.load_at(workload.depths[-1])
    return fires and policy.compact_at_tokens >= restart + (_FEWEST_STEPS - 1) * workload.step_tokens


def fault_prone(runs: Sequence[AgentRun]) -> set[Policy]:
    """Return the policies that crash far more than the rest. They get no more runs, and are not advised."""
    tallies: dict[Policy, list[bool]] = {}
    last_tries = {(run.round, run.place): run for run in runs if not run.void}
    for run in last_tries.values():
        tallies.setdefault(run.slot.policy, []).append(run.outcome is None)
    total, count = sum(map(sum, tallies.values())), sum(map(len, tallies.values()))
    prone = set()
    for policy, faults in tallies.items():
        own, rest = sum(faults) / len(faults), (total - sum(faults)) / max(count - len(faults), 1)
        error = math.sqrt(
            total / count * (1 - total / count) * (1 / len(faults) + 1 / max(count - len(faults), 1))
        )
        if sum(faults) >= 3 and own - rest > max(0.1, 3 * error) and len(tallies) > 1:
            prone.add(policy)
    return prone


def tariff_for(
    search: Search, stated: prices.Prices | None, model: str | None = None, usual: prices.Prices | None = None
) -> AgentPrices:
    """Return the prices of an agent's calls.

    Stated prices are for the model that does the work. Another that writes notes keeps its list price.
    """
    policies: tuple[Policy, ...] = (search.baseline, *search.policies)
    writers = {*search.note_models, *(policy.note_model for policy in policies if policy.note_model)}
    if model is not None and (usual := prices.lookup(model)) is None and stated is None:
        raise BadInput(f"No list price is known for {model!r}. Give it with --prices.")
    if stated and usual:
        stated = stated.with_cache_rates(usual)
    listed = {name: prices.lookup(name) for name in writers} if stated or usual else {}
    return AgentPrices(
        prices=stated, usual=usual, note_prices={name: found for name, found in listed.items() if found}
    )
