"""The total, the levers, the sub-agents and a past change of setting, in words and tables."""

from collections.abc import Iterator, Mapping, Sequence

from handofftax.advice.recorded.results import BillShare, Change, Delegations, ForecastAndSeen, Lever
from handofftax.advice.recorded.spending import TOOL
from handofftax.core.blocks import Aside, Block, Paragraph, ResultTable
from handofftax.core.estimates import Estimate
from handofftax.integrations.settings import AGENTS
from handofftax.reporting.numbers import amount, counted, money, saving
from handofftax.routes.transcripts.results import AgentAdvice

_BEST = 3
_WORTH_SHOWING = 0.005
_MOST_KINDS = 8
_LIFETIMES = {"5m": "five minutes", "1h": "an hour"}
_PARTS = {
    "first_prompt": "the first prompt",
    "own_words": "the model's own words",
    "expired_caches": "expired caches",
    "summaries": "summaries",
    "subagents": "sub-agents",
    "other": "other input",
    # These are the parts that earlier releases stored.
    "cached_history": "history from the cache",
    "uncached_history": "history that missed the cache",
    "new_input": "new input",
    "output": "output",
}


def title(agent: str | None) -> str:
    return AGENTS[agent].title if agent else "the agent"


def sentence_case(words: str) -> str:
    """Return the words with a capital, unless they begin with the name of an agent that has none."""
    is_name = any(
        words.startswith((f"{each.title} ", f"{each.title}'", f"{each.title}:")) for each in AGENTS.values()
    )
    return words if is_name else words[:1].upper() + words[1:]


def _joined(parts: Sequence[str]) -> str:
    return " and ".join(parts) if len(parts) < 3 else f"{', '.join(parts[:-1])} and {parts[-1]}"


def headline(agents: Sequence[AgentAdvice], levers: Sequence[Lever], first_threshold: str) -> str:
    """Return the headline.

    `first_threshold` names the first agent's choice, which may come with a way of writing its summary.
    """
    to_do, kept = [], []
    for advice in agents:
        own = [each for each in levers if each.advised and each.agent == advice.agent]
        actions = [
            first_threshold if advice is agents[0] and each.name == "threshold" else _action(each, brief=True)
            for each in sorted(own, key=lambda each: each.name != "threshold")
        ]
        if actions:
            to_do.append(f"Have {title(advice.agent)} {' and '.join(actions)}.")
        else:
            kept.append(title(advice.agent))
    leave = f"Leave {_joined(kept)} as {'they are' if len(kept) > 1 else 'it is'}"
    if not to_do:
        return f"{leave}: no other threshold clearly lowers the cost of a finished job."
    return " ".join([*to_do, f"{leave}."] if kept else to_do)


def _action(lever: Lever, *, brief: bool = False) -> str:
    if lever.name == "threshold":
        return f"compact at {lever.value:,} tokens" if lever.value else "run without compacting"
    main, side = (lever.settings.get(key) for key in AGENTS[lever.agent or ""].lifetime_keys)
    if main and side and main != side and not brief:
        return f"keep its cache for {_LIFETIMES[main]}, but its sub-agents' for {_LIFETIMES[side]}"
    whose = "its" if main else "its sub-agents'"
    return f"keep {whose} cache for {_LIFETIMES[str(lever.value)]}"


def total_words(by_agent: Sequence[BillShare], total_usd: float | None, subagents: Delegations | None) -> str:
    unit = "session" if all(each.name for each in by_agent) else "run"
    sessions, delegated = sum(each.sessions for each in by_agent), subagents.runs if subagents else 0
    counts = [counted(n, noun) for n, noun in ((sessions, unit), (delegated, "sub-agent")) if n]
    read = f"Your {_joined(counts) or 'runs'}"
    each = [f"{money(own.usd)} in {_owner(own.name)}" for own in by_agent if own.usd]
    if total_usd is not None:
        return f"{read} cost {money(total_usd)}{f': {_joined(each)}' if len(by_agent) > 1 else ''}."
    tokens = amount(sum(own.tokens for own in by_agent))
    return f"{read} took {tokens} tokens" + (f", and cost {_joined(each)}." if each else ".")


def _owner(agent: str | None) -> str:
    return title(agent) if agent else "other agents"


def saving_words(agents: Sequence[AgentAdvice], changes: Sequence[Change]) -> str:
    """Return what the advised levers save together. It is of the runs since a change of threshold."""
    dates = {each.agent: each.date for each in changes if each.name == "threshold"}
    parts, dollars = [], []
    for advice in agents:
        if (together := advice.combined) and together.saving.value:
            bill = f"{title(advice.agent)}'s bill" if len(agents) > 1 else "the bill"
            since = f" since {dates[advice.agent]}" if advice.agent in dates else ""
            parts.append(f"{saving(together.saving)} of {bill}{since}")
            dollars.append(together.usd)
    if not parts:
        return ""
    usd = None if None in dollars else sum(filter(None, dollars))
    return f"The advice would have saved {f'{money(usd)}: ' if usd and usd > 0 else ''}{_joined(parts)}."


def best_and_rest(levers: Sequence[Lever]) -> tuple[list[Lever], list[Lever]]:
    """Return the levers for the first screen, which has every advised one, and the others worth showing."""
    shown = [each for each in levers if each.advised or each.saving.value >= _WORTH_SHOWING]
    count = max(_BEST, sum(each.advised for each in shown))
    return shown[:count], shown[count:]


def lever_table(levers: Sequence[Lever], header: str) -> ResultTable:
    rows = [
        (
            sentence_case(_lever_name(each)),
            money(each.usd) if each.usd and each.usd > 0 else "",
            saving(each.saving),
        )
        for each in levers
    ]
    if any(row[1] for row in rows):
        return ResultTable((header, "Saves alone", "Of its bill"), rows)
    return ResultTable((header, "Saves alone"), [(name, share) for name, _, share in rows])


def _lever_name(lever: Lever) -> str:
    agent = title(lever.agent)
    if lever.name == "first_prompt":
        return f"What if {agent}'s first prompt were {lever.value:,} tokens smaller"
    if lever.name == "subagent_model":
        return f"What if {agent}'s sub-agents ran on {lever.value}"
    if not lever.advised:
        return f"{agent}: {_action(lever)} (not advised)"
    return f"{agent}: {_action(lever)}{'' if lever.changes_work else ' (changes no work)'}"


def what_if_notes(levers: Sequence[Lever]) -> Iterator[Block]:
    """Yield the settings that would carry out each what-if."""
    notes = []
    for lever in levers:
        agent = AGENTS.get(lever.agent or "")
        if agent and lever.name == "first_prompt" and agent.first_prompt_settings:
            notes.append(f"To shrink {agent.title}'s first prompt, use {agent.first_prompt_settings}.")
        elif agent and lever.name == "subagent_model":
            notes.append(f"To move {agent.title}'s sub-agents, use {agent.subagent_model_setting}.")
    if any(each.name in ("first_prompt", "subagent_model") for each in levers):
        yield Paragraph(
            " ".join(["A what-if changes what the model sees or does, so it is not advised.", *notes])
        )


def part_name(name: str) -> str:
    return f"results of {name.removeprefix(TOOL)}" if name.startswith(TOOL) else _PARTS[name]


def spending_words(spending: Mapping[str, float], most: int) -> str:
    parts = sorted(spending.items(), key=lambda part: -part[1])
    largest = [f"{part_name(name)} ({share:.0%})" for name, share in parts[:most] if share >= 0.005]
    return f"The largest parts of the bill are {_joined(largest)}."


def subagent_finding(found: Delegations) -> str:
    cost = f"cost {money(found.usd)}, which is" if found.usd else "took"
    words = f"{counted(found.runs, 'sub-agent')} {cost} {found.share:.0%} of the bill."
    if (ratio := found.against_inline) is None:
        return words
    if (ratio.low or 0) > 1:
        verdict = "They do not pay for themselves"
    else:
        verdict = "They pay for themselves" if (ratio.high or 1) < 1 else "They about break even"
    return (
        f"{words} {verdict}: they cost {_multiple(ratio)} times what the same steps would in their parents."
    )


def subagent_blocks(found: Delegations, from_them: float | None) -> Iterator[Block]:
    """Say whether the sub-agents pay. `from_them` is their share of what the advised thresholds save."""
    if from_them is not None and from_them >= 0.05:
        yield Paragraph(f"{min(from_them, 1):.0%} of what the advised threshold saves is in their runs.")
    several = len({each.agent for each in found.kinds}) > 1
    rows = [
        (
            ", ".join(
                filter(
                    None, (_owner(each.agent) if several else "", each.type, each.model or "no model named")
                )
            ),
            f"{each.runs:,}",
            money(each.usd) if each.usd else "",
            _multiple(each.against_inline) if each.against_inline else "",
        )
        for each in found.kinds[:_MOST_KINDS]
    ]
    yield ResultTable(("Type and model", "Runs", "Cost", "Times the inline cost"), rows)
    if found.against_inline is None:
        yield Aside("They could not be set against their parents, whose runs were not found.")
        return
    spared = found.compactions_spared or 0
    yield Aside(
        "The comparison assumes that the parent would have taken the same steps, on its own model and with "
        "no pause, and that a sub-agent's work is as good. The parent then carries all that the steps added"
        + (f", which would have forced {counted(spared, 'more compaction')}." if spared > 0 else ".")
    )


def _multiple(ratio: Estimate) -> str:
    return (
        f"{ratio.value:.2f} ({ratio.low:.2f} {'or more' if ratio.high is None else f'to {ratio.high:.2f}'})"
    )


def change_finding(change: Change) -> str:
    if change.name == "threshold":
        before, after = (
            f"{size:,} tokens" if size else "one that no run reached"
            for size in (change.before, change.after)
        )
        what = f"threshold changed from {before} to {after}"
    else:
        what = (
            f"cache lifetime changed from {_LIFETIMES[str(change.before)]} to {_LIFETIMES[str(change.after)]}"
        )
    share = change.saving
    if share.value >= 0:
        outcome = f"saved {saving(share)}"
    else:
        outcome = f"added {saving(Estimate(-share.value, -(share.high or 0), -(share.low or 0)))} to the bill"
    bills = ""
    if change.usd and change.usd_before:
        bills = f", which cost {money(change.usd)} in place of {money(change.usd_before)}"
    verdict = {
        True: "Keep the change.",
        False: "The earlier setting was better"
        + (", because added compactions are expected to spoil some runs." if share.value > 0 else "."),
        None: "It is close, so keep the change for now and look again after more runs.",
    }[change.keep]
    return (
        f"On {change.date}, {title(change.agent)}'s {what}. That {outcome} on the "
        f"{counted(change.runs, 'run')} since{bills}. {verdict}"
    )


def change_table(change: Change) -> ResultTable:
    rows = [("Saving", saving(change.forecast), saving(change.saving))]
    seen: dict[str, ForecastAndSeen[int] | ForecastAndSeen[Estimate] | None] = {
        "Compactions": change.compactions,
        "First prompt after one, in tokens": change.restart_tokens,
        "Tokens read again after one": change.reread_tokens,
    }
    rows += [(name, _count(own.forecast), _count(own.seen)) for name, own in seen.items() if own]
    name = f"{title(change.agent)}'s new {change.name.replace('_', ' ')}"
    return ResultTable((sentence_case(name), "Forecast", "Seen"), rows)


def _count(size: int | Estimate | None) -> str:
    if not isinstance(size, Estimate):
        return "not shown" if size is None else f"{size:,}"
    return f"{size.value:,.0f}" + ("" if size.low == size.high else f" ({size.low:,.0f} to {size.high:,.0f})")


CHANGE_METHOD = (
    "The later runs are replayed under the earlier setting, so the same work is compared. The forecast is "
    "what the earlier runs alone promised."
)
