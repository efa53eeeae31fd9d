"""The advice for some transcripts, in words."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from handofftax.integrations.settings import AGENTS
from handofftax.models.address import PROVIDERS
from handofftax.report.blocks import (
    Aside,
    Block,
    Headline,
    Paragraph,
    ResultTable,
    Verbatim,
    cautions,
    spaced,
)
from handofftax.report.numbers import amount, counted, money
from handofftax.routes.transcripts.replay import words as replay

if TYPE_CHECKING:
    from handofftax.core.estimates import Estimate
    from handofftax.routes.tables.results import (
        AgentAdvice,
        Restart,
        Threshold,
        ThresholdChoice,
        Today,
        TranscriptAdvice,
    )

_FAMILIES = {"claude": "anthropic", "gemini": "gemini"}


def blocks(advice: TranscriptAdvice) -> list[Block]:
    return spaced(
        [headline(advice)],
        [Paragraph(words) for words in reasons(advice)],
        _setting(advice),
        [thresholds(advice)] * (len(advice.thresholds) > 1),
        replay.blocks(advice.replay, advice.policy) if advice.replay else (),
        by_model(advice),
        *(_setting(each) for each in other_agents(advice)),
        [Aside(basis(advice))],
        cautions(warning for warning in advice.warnings if warning.code != "cost_only"),
    )


def other_agents(advice: TranscriptAdvice) -> list[AgentAdvice]:
    """For each agent but the leading one, the advice over all its models."""
    firsts = {each.agent: each for each in reversed(advice.agents) if each.agent != advice.agent}
    return list(reversed(firsts.values()))


def title(advice: AgentAdvice) -> str:
    return AGENTS[advice.agent].title if advice.agent else "the agent"


def headline(advice: AgentAdvice) -> Headline:
    choice, size = advice.choice, advice.choice.policy.compact_at_tokens
    if not choice.changes:
        better = "better" if any(row.changed for row in advice.thresholds) else "cheaper"
        return Headline(f"Leave {title(advice)} as it is: no other threshold is clearly {better}.")
    action = (
        f"Have {title(advice)} compact at {size:,} tokens"
        if size
        else f"Let {title(advice)} run without compacting"
    )
    if choice.saving.value < 0:
        return Headline(
            f"{action}: it costs {-choice.saving.value:.0%} more than today, and fits the window."
        )
    return Headline(f"{action}: it saves {saving(choice.saving)} of the bill.")


def reasons(advice: TranscriptAdvice) -> Iterator[str]:
    today, choice = advice.today, advice.choice
    now = (
        f"compacts near {today.compact_at_tokens:,}"
        if today.compact_at_tokens
        else "never reached its threshold"
    )
    spent = f"Your {counted(advice.runs, 'run')} cost {cost(today)} under today's setting, which {now}."
    if choice.changes:
        more = choice.handoffs - today.compactions
        spent += (
            f" At this one they come to {cost(choice)}, with {counted(choice.handoffs, 'compaction')} "
            f"in place of {today.compactions:,} ({abs(more):,} {'more' if more >= 0 else 'fewer'})."
        )
    yield spent
    if advice.replay and (policy := choice.policy).hands_off:
        row = next(
            (row for row in advice.thresholds if row.compact_at_tokens == policy.compact_at_tokens), None
        )
        way = f"a {replay.way_name(policy, advice.replay)}" if policy.note_prompt else "its own summaries"
        if row and row.changed:
            yield f"With {way}, that changes {replay.actions(row.changed)} actions in a run."
    yield tax(advice.restart)
    yield from (warning.message for warning in advice.warnings if warning.code == "cost_only")


def tax(restart: Restart) -> str:
    source = (
        f"After the {counted(restart.compactions, 'compaction')} seen"
        if restart.compactions
        else "By default"
    )
    words = f"{source}, a run restarts at {amount(restart.tokens)} tokens"
    words += f", with a summary of about {restart.note_tokens:,}."
    reread, regrowth = restart.reread_tokens, restart.regrowth_tokens
    if regrowth.value or reread.value:
        words += f" It then reads {_tokens(reread)} again"
        words += "." if reread == regrowth else f", and grows by {_tokens(regrowth)} more in all."
    if restart.reread_steps:
        words += f" That takes {restart.reread_steps:g} more steps."
    return words


def _tokens(size: Estimate) -> str:
    spread = "" if size.low == size.high else f" ({amount(size.low or 0)} to {amount(size.high or 0)})"
    return amount(size.value) + spread


def cost(bill: Today | ThresholdChoice | Threshold) -> str:
    return (
        f"{amount(bill.prompt_tokens + bill.output_tokens)} tokens" if bill.usd is None else money(bill.usd)
    )


def saving(share: Estimate) -> str:
    low, high = (100 * (end or 0) for end in (share.low, share.high))
    digits = int(max(abs(low), abs(high)) < 10)
    spread = "" if high - low < 0.05 else f" ({low:z.{digits}f} to {high:z.{digits}f})"
    return f"{100 * share.value:z.{digits}f}%{spread}"


def row_saving(row: Threshold) -> str:
    return "too low" if row.too_low else saving(row.estimate)


def remark(advice: AgentAdvice) -> str:
    words = AGENTS[advice.setting.agent].remark if advice.setting else ""
    return f" ({words})" if words and advice.choice.policy.hands_off else ""


def _setting(advice: AgentAdvice) -> Iterator[Block]:
    if advice.setting and advice.choice.changes and advice.choice.policy.hands_off:
        yield Paragraph(f"For {title(advice)}, put this in {advice.setting.place}{remark(advice)}:")
        yield Verbatim(advice.setting.text.rstrip())
    elif advice.setting and advice.choice.changes:
        yield Paragraph(f"For {title(advice)}, take any threshold out of {advice.setting.place}.")


def reachable(advice: AgentAdvice) -> list[Threshold]:
    """Never compacting is left out where the runs would pass the window."""
    at_highest = any(row.compact_at_tokens == advice.highest and row.handoffs for row in advice.thresholds)
    return [row for row in advice.thresholds if row.compact_at_tokens or not at_highest]


def thresholds(advice: AgentAdvice) -> ResultTable:
    shown, chosen = reachable(advice), advice.choice.policy.compact_at_tokens
    rows: list[tuple[str, ...]] = [
        (_size(row.compact_at_tokens), f"{row.handoffs:,}", cost(row), row_saving(row)) for row in shown
    ]
    rows.append(("as recorded", f"{advice.today.compactions:,}", cost(advice.today), ""))
    headers: tuple[str, ...] = ("Compacting at", "Compactions", "Bill", "Saving (95%)")
    if changed := [f"{row.changed.value:.1f}" for row in shown if row.changed]:
        headers += ("Actions changed a run",)
        rows = [(*row, count) for row, count in zip(rows, [*changed, ""], strict=True)]
    sizes = [row.compact_at_tokens for row in shown]
    marked = sizes.index(chosen) if advice.choice.changes and chosen in sizes else len(shown)
    return ResultTable(headers, rows, marked, pointer=True)


def by_model(advice: TranscriptAdvice) -> Iterator[Block]:
    rows = [
        (
            f"{title(each) if each.agent else 'Any other agent'}, {_model(each)}",
            f"{each.runs:,}",
            _size(each.choice.policy.compact_at_tokens) if each.choice.changes else "as today",
            f"{each.choice.handoffs - each.today.compactions:+,}",
            saving(each.choice.saving),
        )
        for each in advice.agents
    ]
    if len(rows) > 1:
        yield ResultTable(("Agent and model", "Runs", "Best at", "Compactions", "Saving (95%)"), rows)


def _model(advice: AgentAdvice) -> str:
    return "all models" if advice.model is None else advice.model or "no model named"


def basis(advice: TranscriptAdvice) -> str:
    priced = f", at {advice.prices}" if advice.prices else ""
    return (
        f"From {counted(advice.calls, 'step')}{priced}. Bills include the summaries' calls, logged or not. "
        "Brackets hold 95% intervals. Of thresholds that are about equally cheap, the highest is advised."
    )


def quality_command(advice: TranscriptAdvice) -> str:
    named = [each.model for each in advice.agents if each.agent == advice.agent and each.model]
    model = named[0] if named else "openai/NAME"
    if model.partition("/")[0] not in PROVIDERS or "/" not in model:
        name = model.rpartition("/")[2]
        model = f"{next((by for family, by in _FAMILIES.items() if family in name), 'openai')}/{name}"
    return shlex.join(
        ["handofftax", "advise", *(advice.paths or ["PATH"]), "--model", model, "--budget", "5usd"]
    )


def _size(tokens: int | None) -> str:
    return "never" if tokens is None else f"{tokens:,}"
