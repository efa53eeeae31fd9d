"""What the advice on transcripts says beside its choice: today's bill, the setting, and each agent's own."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from handofftax.advice.recorded.results import (
    BillShare,
    Change,
    CombinedSaving,
    CurrentSetting,
    Delegations,
    Lever,
    LoadHistory,
    Restart,
    Threshold,
)
from handofftax.advice.results import Advice, AgentPolicy, Details, NextStep, Option
from handofftax.core.blocks import GAP, Aside, Block, Headline, Paragraph, ResultTable, spaced
from handofftax.core.estimates import as_json
from handofftax.core.policy import Policy
from handofftax.core.prices import split_service
from handofftax.integrations.settings import AGENTS
from handofftax.measuring.next_steps import to_use_it
from handofftax.models.address import PROVIDERS
from handofftax.options.shared import PlanOptions
from handofftax.reporting.numbers import cost, counted, money, saving
from handofftax.reporting.words.recorded import compaction
from handofftax.routes.transcripts import words
from handofftax.routes.transcripts.levers import more_settings, whole_agents
from handofftax.routes.transcripts.replay import words as replay_words
from handofftax.routes.transcripts.replay.budget import budget_to_answer
from handofftax.routes.transcripts.replay.findings import ReplayFindings
from handofftax.routes.transcripts.results import AgentAdvice, AgentSetting, BilledOption
from handofftax.study.store import Study

_FAMILIES = {"claude": "anthropic", "gemini": "gemini"}


@dataclass(frozen=True, kw_only=True)
class TranscriptDetails(Details):
    """The details of the advice for the agent that spent most.

    Attributes:
        replay: With a model: `cuts`, `noise`, `handoffs` and `loads`, as docs/reference/replay.md describes.
        total_usd: The bill of all that was read, for every agent. None unless nearly all of it has a price.
        levers: Every agent's, the best first. Each has a `name`, its `agent`, the `value` to set, its
            `saving` as a share of that agent's bill and in `usd`, whether it is `advised` and
            `changes_work`, and any `settings` that it adds.
        combined: The `saving` and the `usd` of this agent's advised levers together, from one replay.
        subagents: Every agent's: their `runs`, `usd` and `share` of the bill, `against_inline` (their cost as
            a multiple of the same work in the parent's context) and `compactions_spared`. `kinds` has the
            same for each `agent`, `type` and `model`. None where there are none.
        saved_in_subagents: The share of the advised thresholds' saving that falls in sub-agents' runs.
        change: The latest change of any agent's threshold: its `agent` and `date`, the setting `before` and
            `after`, the `runs` since, their `usd` and `usd_before`, the `saving` that came true, its
            `forecast`, and whether to `keep` it (None if unclear). `compactions`, `restart_tokens` and
            `reread_tokens` each have a `forecast` and what was `seen`.
        changes: The same for each agent's threshold and cache lifetime, each with its `name`.
        by_agent: The whole bill by agent. Each has a `name`, `sessions`, `tokens`, `usd` and a `share`.
        by_project: The same by project, the largest first.
        by_week: The same by week, each named by its Monday.
        smaller_windows: The runs that compact below today's threshold. No higher threshold changes them.
        is_harmful: Whether a replay showed that a compaction clearly harms the work.
        setting: The `agent`, the `text` to paste, and its `place`. None where the agent is unknown.
        today: The runs under the latest setting, with unlogged summaries: `compact_at_tokens`, `compactions`,
            `usd`.
        restart: What a compaction costs: `tokens` (the first load after it), `note_tokens`, the estimates
            `reread_tokens` and `regrowth_tokens` (all extra growth), `reread_steps`, `summary_hits_cache`,
            and the `compactions` observed.
        thresholds: The runs, had they compacted at each size, as for `fit`.
        agent: Whose way of compacting was replayed. None for the library's own.
        model: None where there are several.
        runs: How many there are.
        calls: Their steps.
        window: The context window, if it is known.
        highest: The highest threshold that could be advised.
        agents: The `choice`, `combined` and the keys from `setting` to here, for each agent and for each of
            its models.
        spending: The shares of the whole bill that pay for the `first_prompt`, each tool's results (as
            `tool:NAME`), the model's `own_words`, `expired_caches`, `summaries`, `subagents` and `other`.
        typical_run: One run's loads at its `steps`, as `recorded` and as `advised`.
        prices: Where they came from.
        paths: What was read.
    """

    choice: BilledOption
    replay: ReplayFindings | None
    total_usd: float | None
    levers: list[Lever]
    combined: CombinedSaving
    subagents: Delegations | None
    saved_in_subagents: float | None
    change: Change | None
    changes: list[Change]
    by_agent: list[BillShare]
    by_project: list[BillShare]
    by_week: list[BillShare]
    smaller_windows: int
    is_harmful: bool
    setting: AgentSetting | None
    today: CurrentSetting
    restart: Restart
    thresholds: list[Threshold]
    agent: str | None
    model: str | None
    runs: int
    calls: int
    window: int | None
    highest: int
    agents: list[AgentAdvice]
    spending: dict[str, float]
    typical_run: LoadHistory
    prices: str | None
    paths: list[str]

    def to_dict(self) -> dict[str, Any]:
        content = {
            name: as_json(value)
            for name, value in vars(self).items()
            if name not in ("choice", "agents", "replay")
        }
        return content | {
            "agents": [each.to_dict() for each in self.agents],
            "replay": self.replay and self.replay.to_dict(),
        }

    def overview(self, advice: Advice) -> list[Block]:
        if advice.measures_quality or not self.by_agent:
            return []
        agents, (best, _) = whole_agents(self.agents), words.best_and_rest(self.levers)
        total = words.total_words(self.by_agent, self.total_usd, self.subagents)
        blocks: list[Block] = [
            Headline(words.headline(agents, self.levers, advice.terms.names[advice.policy])),
            Paragraph(f"{total} {words.saving_words(agents, self.changes)}".rstrip()),
        ]
        if best:
            blocks += [GAP, words.lever_table(best, "What to do"), GAP]
        for change in self.changes:
            scope = " The advice is for those runs alone." if change.name == "threshold" else ""
            blocks.append(Paragraph(words.change_finding(change) + scope))
        return blocks

    def risks(self, advice: Advice) -> list[str]:
        if advice.measures_quality:
            return []
        choice = self.choice
        if choice.saving and choice.saving.value < 0 and choice.handoffs > self.today.compactions:
            return ["Today's setting does not fit the window."]
        if not (changed := [each for each in whole_agents(self.agents) if each.choice.changes]):
            if self.is_harmful:
                return [
                    "The replay shows that a compaction clearly harms this work, so no earlier one is "
                    "advised."
                ]
            kept = ["No other threshold is advised."] if any(each.advised for each in self.levers) else []
            return [
                *kept,
                "Each added compaction is charged the extra steps and the lost success that real "
                "experiments found.",
            ]
        sentences = [_added_compactions(each, is_replayed=bool(self.replay)) for each in changed]
        if shares := [each.choice.break_even for each in changed if each.choice.break_even]:
            sentences += [each.message for each in advice.warnings if each.code in ("cost_only", "proxy")][:1]
            whose = "One threshold's saving" if len(shares) > 1 else "The threshold's saving"
            sentences.append(
                f"{whose} vanishes if {min(shares):.0%} of the added compactions spoil their run."
            )
        return sentences

    def to_paste(self, advice: Advice) -> list[tuple[str, str]]:
        return [
            _to_paste(each, each.setting, has_more=bool(more_settings(self.levers, each.agent)))
            for each in whole_agents(self.agents)
            if each.setting and (each.choice.changes or more_settings(self.levers, each.agent))
        ]

    def cells(self, option: Option) -> dict[str, str]:
        assert isinstance(option, BilledOption)
        changed = replay_words.actions(option.changed) if option.changed else ""
        return {"Compactions": f"{option.handoffs:,}", "Actions changed": changed}

    def blocks(self, advice: Advice) -> list[Block]:
        best, rest = words.best_and_rest(self.levers)
        rest = rest if self.overview(advice) else best + rest
        return spaced(
            [words.lever_table(rest, "Other changes")] if rest else (),
            words.what_if_notes(best + rest),
            [Paragraph(words.spending_words(self.spending, most=6))] if self.spending else (),
            [Paragraph(words.subagent_finding(self.subagents))] if self.subagents else (),
            words.subagent_blocks(self.subagents, self.saved_in_subagents) if self.subagents else (),
            *([words.change_table(each)] for each in self.changes),
            [Aside(words.CHANGE_METHOD)] if self.changes else (),
            replay_words.blocks(self.replay, advice.policy) if self.replay else (),
            self.by_model(),
            [Aside(compaction(each.restart, words.title(each.agent))) for each in whole_agents(self.agents)],
        )

    def by_model(self) -> Iterator[Block]:
        rows = [
            (
                f"{AGENTS[each.agent].title if each.agent else 'Any other agent'}, {_model(each)}",
                f"{each.runs:,}",
                money(each.today.usd) if each.today.usd else "",
                _threshold(each.choice),
                cost(each.choice),
                saving(each.choice.saving) if each.choice.saving and each.choice.changes else "",
            )
            for each in self.agents
        ]
        if len(rows) > 1:
            yield ResultTable(("Agent and model", "Runs", "Today", "Best at", "Cost", "Saving"), rows)

    def basis(self, advice: Advice) -> str:
        priced = f", at {self.prices}" if self.prices else ""
        size = self.today.compact_at_tokens
        today = f"compacts near {size:,} tokens" if size else "never reached its threshold"
        today += (
            f", and {counted(self.smaller_windows, 'run')} had a smaller window"
            if self.smaller_windows
            else ""
        )
        return (
            f"Today {words.title(self.agent)} {today}. Its bills are for {counted(self.calls, 'step')}"
            f"{priced}, and include the summaries' calls, logged or not. Of thresholds that are about "
            "equally cheap, the highest is advised."
        )

    def for_agent(self, agent: str) -> AgentPolicy | None:
        own = [each for each in self.agents if each.agent == agent]
        if not own:
            return None
        policy = own[0].choice.as_told
        if (size := policy.compact_at_tokens) and not own[0].choice.changes:
            # An agent compacts once it has passed its limit, so today's threshold may lie just beyond that.
            policy = Policy(compact_at_tokens=min(size, own[0].highest))
        model = next((each.model for each in own if each.model), None)
        return AgentPolicy(policy, own[0].window, model, more_settings(self.levers, agent))


def _duration(seconds: float) -> str:
    return counted(seconds / 60, "minute") if seconds >= 90 else counted(max(seconds, 1), "second")


def _added_compactions(advice: AgentAdvice, *, is_replayed: bool) -> str:
    choice = advice.choice
    parts = [f"would make {counted(choice.handoffs, 'compaction')} in place of {advice.today.compactions:,}"]
    if choice.added_seconds > 0:
        parts.append(f"add about {_duration(choice.added_seconds / advice.runs)} of waiting to a run")
    if is_replayed and choice.changed:
        parts.append(f"by the replay change {replay_words.actions(choice.changed)} actions in a run")
    return words.sentence_case(f"{words.title(advice.agent)} {', and '.join(parts)}.")


def _to_paste(advice: AgentAdvice, setting: AgentSetting, *, has_more: bool) -> tuple[str, str]:
    agent, size = AGENTS[setting.agent], advice.choice.policy.compact_at_tokens
    if advice.choice.changes and not size:
        removing = f"For {agent.title}, take any threshold out of {setting.place}"
        return (f"{removing}, and put this in", setting.text.rstrip()) if has_more else (removing, "")
    is_unexpected = agent.remark and advice.choice.changes
    remark = f" to compact at about {size:,} ({agent.remark})" if is_unexpected else ""
    return f"For {agent.title}, put this in {setting.place}{remark}", setting.text.rstrip()


def _model(advice: AgentAdvice) -> str:
    return "all models" if advice.model is None else advice.model or "no model named"


def _threshold(choice: BilledOption) -> str:
    size = choice.policy.compact_at_tokens
    return "as today" if not choice.changes else f"{size:,}" if size else "never"


def next_steps(folder: Path, advice: Advice, options: PlanOptions) -> Iterator[NextStep]:
    details = advice.details
    assert isinstance(details, TranscriptDetails)
    if advice.basis == "cost":
        yield NextStep("To measure quality", quality_command(details))
    for each in whole_agents(details.agents):
        is_advised = each.choice.changes or more_settings(details.levers, each.agent)
        if is_advised and (each.setting or each is details.agents[0]):
            yield to_use_it(folder, advice, options, to=each.agent if each.setting else None)


def quality_command(advice: TranscriptDetails) -> str:
    named = [each.model for each in advice.agents if each.agent == advice.agent and each.model]
    model = split_service(named[0])[0] if named else "openai/NAME"
    if model.partition("/")[0] not in PROVIDERS or "/" not in model:
        name = model.rpartition("/")[2]
        model = f"{next((by for family, by in _FAMILIES.items() if family in name), 'openai')}/{name}"
    budget = budget_to_answer(model, advice.today.prompt_tokens / advice.calls)
    # A study that was pooled holds no text, so it cannot be replayed.
    paths = [path for path in advice.paths if not Study.exists(path)] or ["PATH"]
    return shlex.join(["handofftax", "advise", *paths, "--model", model, "--budget", budget, "--dry-run"])
