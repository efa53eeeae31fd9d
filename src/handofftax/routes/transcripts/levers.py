"""The levers of every agent in some transcripts: ranked, added to its setting, and put into words."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from handofftax.advice.recorded.bills import RecordedBills
from handofftax.advice.recorded.delegation import Delegations
from handofftax.advice.recorded.levers import Lever, combined_saving, other_levers
from handofftax.core.blocks import Block, Paragraph, ResultTable
from handofftax.core.estimates import Estimate
from handofftax.integrations.settings import AGENTS, with_keys
from handofftax.reporting.numbers import counted, money, saving
from handofftax.routes.transcripts.results import AgentAdvice

_SHOWN = 5
_NOTHING = Estimate(0.0, 0.0, 0.0)
_SHRINKING = {
    "claude-code": "claudeMdExcludes or skillListingBudgetFraction",
    "codex": "project_doc_max_bytes",
}


def levers_of(recorded: RecordedBills, agents: Sequence[AgentAdvice]) -> list[Lever]:
    """Advised levers come first, led by those that cannot change the work, and then the largest."""
    levers = [lever for each in recorded.by_agent for lever in other_levers(each.recording, recorded.seed)]
    for advice in {each.agent: each for each in reversed(agents)}.values():
        if advice.choice.changes and advice.choice.saving:
            usd = advice.today.usd and advice.today.usd - (advice.choice.usd or 0)
            size = advice.choice.policy.compact_at_tokens
            levers.append(
                Lever(
                    name="threshold",
                    agent=advice.agent,
                    value=size,
                    saving=advice.choice.saving,
                    usd=usd,
                    advised=True,
                )
            )
    return sorted(
        levers,
        key=lambda each: (
            not each.advised,
            each.advised and each.changes_work,
            -(each.usd or each.saving.value),
        ),
    )


def combined(recorded: RecordedBills, levers: Sequence[Lever]) -> Estimate:
    """Return what the advised levers save together, for the agent that spent most."""
    own = {each.name: each for each in levers if each.advised and each.agent == recorded.agents[0].agent}
    if len(own) > 1 and isinstance(size := own["threshold"].value, int):
        return combined_saving(
            recorded.by_agent[0].recording, size, str(own["cache_lifetime"].value), recorded.seed
        )
    return next((each.saving for each in own.values()), _NOTHING)


def more_settings(levers: Sequence[Lever], agent: str | None) -> dict[str, object]:
    """Return the keys that carry out an agent's advised levers, beside its threshold."""
    own = (each for each in levers if each.advised and each.agent == agent and each.name == "cache_lifetime")
    return {key: each.value for each in own for key in ("promptCacheTtl", "subagentPromptCacheTtl")}


def with_levers(advice: AgentAdvice, levers: Sequence[Lever]) -> AgentAdvice:
    if advice.setting is None or not (more := more_settings(levers, advice.agent)):
        return advice
    text = with_keys(advice.setting.text if advice.choice.changes else "{}", more)
    return structs.replace(advice, setting=structs.replace(advice.setting, text=text))


def lever_blocks(levers: Sequence[Lever], total_usd: float | None, together: Estimate) -> Iterator[Block]:
    shown = [each for each in levers if each.saving.value >= 0.005][:_SHOWN]
    words = [] if total_usd is None else [f"All that was read cost {money(total_usd)}."]
    if sum(each.advised and each.agent == shown[0].agent for each in shown) > 1:
        words.append(f"Together, the advised changes save {saving(together)}.")
    if any(each.name != "threshold" or each.agent != shown[0].agent for each in shown):
        yield Paragraph(
            " ".join(
                [*words, "Each of these savings is for that change alone, as a share of its agent's bill."]
            )
        )
        rows = [
            (
                f"{_lever_name(each)} ({'advised' if each.advised else 'a what-if'})",
                money(each.usd) if each.usd else "",
                saving(each.saving),
            )
            for each in shown
        ]
        yield ResultTable(("Change", "Saves", "Share"), rows)


def _lever_name(lever: Lever) -> str:
    agent = AGENTS[lever.agent].title if lever.agent else "The agent"
    if lever.name == "threshold":
        return f"{agent}: compact at {lever.value:,} tokens" if lever.value else f"{agent}: never compact"
    if lever.name == "cache_lifetime":
        return f"{agent}: keep the cache for {'an hour' if lever.value == '1h' else 'five minutes'}"
    if lever.name == "subagent_model":
        return f"{agent}: run sub-agents on {lever.value}"
    how = f", by {_SHRINKING[lever.agent]}" if lever.agent in _SHRINKING else ""
    return f"{agent}: {lever.value:,} fewer tokens of first prompt{how}"


def delegation_words(found: Delegations) -> str:
    words = f"{counted(found.runs, 'run')} of sub-agents" + (
        f" cost {money(found.usd)}." if found.usd else " were read."
    )
    if ratio := found.against_inline:
        words += (
            f" That is {ratio.value:.2f} times ({ratio.low:.2f} to {ratio.high:.2f}) what the same steps "
            "would have cost in their parents' contexts, on the parents' models and with any compactions "
            "that this forces."
        )
    return words
