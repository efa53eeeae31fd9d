"""The forecast from transcripts: each threshold's bill, less the steps that a replay says it would waste."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import structs

from handofftax.advice.candidates import Candidates
from handofftax.advice.choose import Forecast, pick
from handofftax.advice.evidence import Evidence
from handofftax.advice.goal import Goal
from handofftax.advice.profile import Floats
from handofftax.advice.recorded import spending
from handofftax.advice.recorded.bills import AgentBill, RecordedBills, bills_of
from handofftax.advice.recorded.changes import changes_of
from handofftax.advice.recorded.delegation import delegations_of
from handofftax.advice.recorded.experiments import SPOILED_SHARE, finished_saving
from handofftax.advice.recorded.levers import AgentLevers
from handofftax.advice.recorded.results import CombinedSaving, Threshold
from handofftax.advice.recorded.savings import COST
from handofftax.advice.results import Advice, WorkWording
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.estimates import Estimate
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.integrations.settings import AGENTS, setting
from handofftax.options.shared import PlanOptions
from handofftax.reporting.numbers import counted
from handofftax.routes.transcripts.details import TranscriptDetails
from handofftax.routes.transcripts.levers import whole_agents, with_levers
from handofftax.routes.transcripts.replay.findings import ReplayFindings
from handofftax.routes.transcripts.replay.quality import ActionTax
from handofftax.routes.transcripts.replay.words import way_name
from handofftax.routes.transcripts.results import AgentAdvice, AgentSetting, BilledOption
from handofftax.study.store import Study
from handofftax.study.upgrades.bills import earlier_bills, earlier_replay

REPLAY = "replay", "findings"
"""The kind and the name of the document that holds what a replay found."""
EQUALLY_CHEAP = 0.02
"""Of thresholds within this share of the cheapest bill, the highest is advised. It loses least history."""
_COST_ONLY = Caveat(
    "cost_only",
    "Quality was not measured, so the saving holds only if the work does not suffer.",
)


class _Candidate(NamedTuple):
    option: BilledOption
    allowed: bool
    saving: float
    saving_draws: Floats
    """Both are net of the steps that would be wasted, and the first also of the runs that would be spoiled.
    """


def add_bills(study: Study, options: PlanOptions, earlier: Evidence) -> Evidence:
    """Add the bills of recorded runs.

    Naming a configuration asks for its measurements alone, so it leaves them out.
    """
    if options.config and len(study.evidence()) > 1:
        return earlier
    if (recorded := _recorded(study, options)) is None:
        return earlier
    found = msgspec.convert(study.get(*REPLAY) or earlier_replay(study), ReplayFindings | None)
    handoff = found.handoffs[0].policy if found and found.handoffs else None
    return replace(earlier, recorded=recorded, bills=forecast_of(recorded, found), handoff=handoff)


def _recorded(study: Study, options: PlanOptions) -> RecordedBills | None:
    if workload := study.workload():
        stated = workload.stated
        stated = structs.replace(
            stated, prices=options.prices or stated.prices, window=options.window or stated.window
        )
        return bills_of(replace(workload, stated=stated))
    options.refuse(
        ["prices"],
        "This study kept only the bill of its runs, so it takes no {}. Run `handofftax advise` on them "
        "again.",
    )
    recorded = earlier_bills(study)
    if recorded and (window := options.window):
        fitting = [_within(each, window) for each in recorded.agents]
        return replace(recorded, agents=fitting)
    return recorded


def _within(bill: AgentBill, window: int) -> AgentBill:
    fits = [(row.compact_at_tokens or bill.highest) <= window for row in bill.thresholds]
    today_fits = bill.today_fits and (bill.today.compact_at_tokens or bill.highest) <= window
    return replace(bill, window=window, allowed=bill.allowed & fits, today_fits=today_fits)


def forecast_of(recorded: RecordedBills, found: ReplayFindings | None) -> Forecast:
    """Return the forecast for the agent that spent most. The advice for the others is among its details."""
    main, *others = recorded.agents
    seed, recordings = recorded.seed, [each.whole for each in recorded.by_agent]
    of_agent = {each.recording.agent or None: AgentLevers(each.recording, seed) for each in recorded.by_agent}
    needless = _needless_thresholds(recorded, of_agent)
    forecast = _agent_forecast(main, found, seed, needless.get(main.agent, ()))
    options = [forecast.option(place) for place in range(len(forecast.allowed))]

    def explain(advice: Advice, place: int) -> Advice:
        agents = [_agent_advice(main, forecast, place)]
        for bill in others:
            own = _agent_forecast(bill, found, seed, needless.get(bill.agent, ()))
            agents.append(_agent_advice(bill, own, pick(own, own.goal)))
        agents, levers = with_levers(agents, of_agent)
        threshold = next(each for each in levers if (each.name, each.agent) == ("threshold", main.agent))
        together = agents[0].combined or CombinedSaving(threshold.saving, threshold.usd)
        changes = [change for each in recorded.by_agent for change in changes_of(each, seed)]
        changes.sort(key=lambda each: each.date, reverse=True)
        limits = [_COST_ONLY]
        if found and found.handoffs:
            applied = advice.policy.note_prompt is not None
            limits = list(ActionTax.of_own_summaries(found).caveats(main.agent, applied=applied))
        details = TranscriptDetails(
            **structs.asdict(structs.replace(agents[0], combined=together)),
            replay=found,
            total_usd=recorded.total_usd,
            levers=levers,
            subagents=delegations_of(recordings, seed),
            saved_in_subagents=_saved_in_subagents(recorded, whole_agents(agents)),
            change=next((each for each in changes if each.name == "threshold"), None),
            changes=changes,
            by_agent=spending.by_agent(recordings) if recordings else [],
            by_project=spending.by_project(recordings) if recordings else [],
            by_week=spending.by_week(recordings) if recordings else [],
            smaller_windows=main.smaller_windows,
            is_harmful=bool(
                found and found.handoffs and ActionTax.of_own_summaries(found).is_clearly_harmful
            ),
            agents=agents,
            spending=recorded.spending,
            typical_run=recorded.typical_run(advice.policy.compact_at_tokens),
            prices=recorded.prices,
            paths=list(recorded.paths),
        )
        # Today's bill is the one that was recorded, so a replay of today's threshold is not a second option.
        listed = [each for each in options[:-1] if each.policy != options[-1].policy] + options[-1:]
        settable = {
            row.compact_at_tokens
            for row, allowed in zip(main.thresholds, main.allowed, strict=True)
            if allowed
        }
        worth_showing = [each for each in options if each.policy.compact_at_tokens in settable]
        same_note = [each for each in worth_showing if each.policy.note_prompt == advice.policy.note_prompt]
        return replace(
            advice,
            options=tuple(listed),
            shown=tuple(each for each in listed if each in (*same_note, options[place], options[-1])),
            single=next(each for each in reversed(options) if not each.policy.hands_off),
            details=details,
            warnings=(*limits, *(found.warnings if found else ()), *recorded.warnings),
        )

    return replace(forecast, explain=explain)


def _needless_thresholds(
    recorded: RecordedBills, of_agent: Mapping[str | None, AgentLevers]
) -> dict[str | None, list[int | None]]:
    """Return, for each agent, the thresholds that save only what a better cache lifetime saves anyway."""
    needless: dict[str | None, list[int | None]] = {}
    for bill in recorded.agents:
        if bill.agent in of_agent and bill.agent not in needless:
            saving = [row.compact_at_tokens for row in bill.thresholds if row.saving > 0]
            needless[bill.agent] = of_agent[bill.agent].thresholds_not_worth_it(saving)
    return needless


def _saved_in_subagents(recorded: RecordedBills, agents: Sequence[AgentAdvice]) -> float | None:
    """Return the share of the advised thresholds' saving that falls in sub-agents' runs."""
    saved = np.zeros(2)
    for own, advice in zip(recorded.by_agent, agents, strict=False):
        if advice.choice.changes:
            place = own.bills.sizes.index(advice.choice.policy.compact_at_tokens)
            by_run = own.bills.today[COST] - own.bills.usual[COST, place]
            saved += by_run[own.recording.steps.delegated].sum(), by_run.sum()
    return float(saved[0] / saved[1]) if saved[1] > 0 else None


def _agent_forecast(
    bill: AgentBill, found: ReplayFindings | None, seed: int, needless: Sequence[int | None]
) -> Forecast:
    """Forecast one agent's thresholds.

    Today's setting is the last candidate. No `needless` threshold is advised for its saving.
    """
    own = ActionTax.of_own_summaries(found) if found and found.handoffs else None
    note = Policy(note_tokens=bill.restart_under(None).note_tokens)
    every = _thresholds(bill, note, own, own, seed)
    names = {each.option.policy: _name(each.option.policy) for each in every}
    if found and own and (best := ActionTax.of_best_note(found, bill.agent)):
        way = best.effect.policy
        noted = [
            each
            for each in _thresholds(bill.with_note(way.note_tokens), way, best, own, seed)
            if each.option.policy.hands_off
        ]
        names |= {
            each.option.policy: f"{_name(each.option.policy)}, with a {way_name(way, found)}"
            for each in noted
        }
        every += noted
    every.append(_today(bill, note))
    names[every[-1].option.policy] = _name(every[-1].option.policy)
    allowed = np.array([each.allowed for each in every])
    if not allowed.any():
        raise BadInput(f"No threshold leaves these runs room in a window of {bill.window:,} tokens.")
    # Of equals, today's setting is kept. Then comes the highest threshold, with the note that was replayed.
    sizes = [each.option.policy.compact_at_tokens or np.inf for each in every[:-1]]
    preference = -np.append(np.argsort(np.argsort(sizes, kind="stable")), len(every)).astype(float)
    return Forecast(
        basis="replay" if found else "cost",
        goal=Goal(depth=max(round(bill.calls / bill.runs), 1), window=bill.window),
        candidates=Candidates(
            log_rate=np.zeros((1, len(every))),
            cost=np.array([1 - each.saving for each in every]),
            per_cost=True,
            slack=EQUALLY_CHEAP,
            preference=preference,
        ),
        option=lambda place: every[place].option,
        allowed=allowed,
        baseline=len(every) - 1,
        saving_draws=np.column_stack(
            [each.saving_draws * (each.option.policy.compact_at_tokens not in needless) for each in every]
        ),
        terms=WorkWording(
            job=f"for your {counted(bill.runs, 'run')}",
            baseline="today's setting",
            is_todays=True,
            names=names,
            agent=AGENTS[bill.agent].title if bill.agent else "the agent",
        ),
        spent=found.spent if found else Spent(),
        label="your transcripts",
    )


def _name(policy: Policy) -> str:
    size = policy.compact_at_tokens
    return f"compact at {size:,} tokens" if size else "run without compacting"


def _thresholds(
    bill: AgentBill, way: Policy, tax: ActionTax | None, todays: ActionTax | None, seed: int
) -> list[_Candidate]:
    rows, saving, draws = (
        bill.thresholds,
        np.array([row.saving for row in bill.thresholds]),
        bill.saving_draws,
    )
    if tax and todays:
        rows, wasted = _with_actions(bill, tax, todays, seed)
        saving, draws = saving - wasted[0] / bill.calls, draws - wasted[1:] / bill.calls
    exposure = [row.exposure for row in rows]
    saving = finished_saving(saving, exposure, tax.spoiled_share if tax else SPOILED_SHARE)
    allowed = bill.allowed
    if tax and tax.is_clearly_harmful and bill.today_fits:
        allowed = allowed & [row.handoffs <= bill.today.compactions for row in rows]
    options = (
        BilledOption.of(
            bill,
            structs.replace(way, compact_at_tokens=row.compact_at_tokens)
            if row.compact_at_tokens
            else ONE_AGENT,
            row,
            handoffs=row.handoffs,
            saving=row.estimate,
            changed=row.changed,
            too_low=row.too_low,
            break_even=min(row.saving / row.exposure, 1.0) if min(row.saving, row.exposure) > 0 else None,
            added_seconds=round((row.handoffs - bill.today.compactions) * bill.seconds),
        )
        for row in rows
    )
    return [*map(_Candidate, options, allowed, saving, draws.T)]


def _today(bill: AgentBill, note: Policy) -> _Candidate:
    today, size = bill.today, bill.today.compact_at_tokens
    policy = structs.replace(note, compact_at_tokens=size) if size else ONE_AGENT
    option = BilledOption.of(
        bill, policy, today, handoffs=today.compactions, saving=Estimate(0.0, 0.0, 0.0), changes=False
    )
    return _Candidate(option, bill.today_fits, 0.0, np.zeros(len(bill.saving_draws)))


def _with_actions(
    bill: AgentBill, tax: ActionTax, todays: ActionTax, seed: int
) -> tuple[list[Threshold], Floats]:
    """Return the rows with the actions that each changes, and the steps that each wastes beyond today's.

    The waste is at the price that a step would then have. Its first row is as measured, and the rest are
    draws.
    """
    rows, today = bill.thresholds, bill.today
    deviations = np.random.default_rng([seed % 2**64, 1]).standard_normal((len(bill.saving_draws) + 1, 2))
    deviations[0] = 0
    handoffs, tokens = np.array([(row.handoffs, row.prompt_tokens) for row in rows], dtype=float).T
    changed = tax.changed(handoffs, tokens, deviations)
    now = todays.changed(np.array([today.compactions]), np.array([today.prompt_tokens]), deviations)
    low, high = np.quantile(changed / bill.runs, [0.025, 0.975], axis=0).tolist()
    shown = zip(rows, (changed[0] / bill.runs).tolist(), low, high, strict=True)
    with_them = [structs.replace(row, changed=Estimate(*ends)) for row, *ends in shown]
    # The bill already holds the steps that a compaction is expected to add.
    billed = min(max(bill.restart_under(None).reread_steps, 0), max(tax.effect.changed.value, 0))
    return with_them, (changed - billed * handoffs) * [1 - row.saving for row in rows] - (
        now - billed * today.compactions
    )


def _agent_advice(bill: AgentBill, forecast: Forecast, place: int) -> AgentAdvice:
    choice, own = forecast.option(place), map(forecast.option, range(len(bill.thresholds)))
    assert isinstance(choice, BilledOption)
    rows = [
        structs.replace(row, changed=getattr(option, "changed", None))
        for row, option in zip(bill.thresholds, own, strict=True)
    ]
    return AgentAdvice(
        agent=bill.agent,
        model=bill.model,
        runs=bill.runs,
        calls=bill.calls,
        window=bill.window,
        highest=bill.highest,
        today=bill.today,
        choice=choice,
        restart=bill.restart_under(
            choice.policy.compact_at_tokens
            or min(filter(None, (row.compact_at_tokens for row in rows)), default=None)
        ),
        thresholds=rows,
        setting=_setting(bill, choice),
    )


def _setting(bill: AgentBill, choice: BilledOption) -> AgentSetting | None:
    if bill.agent is None or not (agent := AGENTS[bill.agent]).can_set(bill.window, bill.main_model):
        return None
    lowest, highest = agent.limits(bill.window)
    size = choice.policy.compact_at_tokens
    if size and not lowest <= size <= (highest or size):  # Today's threshold is not one that a setting gives.
        return None
    text = setting(bill.agent, choice.as_told, bill.window, bill.main_model).text
    return AgentSetting(agent=bill.agent, text=text, place=agent.place)
