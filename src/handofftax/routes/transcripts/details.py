"""What the advice on transcripts says beside its choice: today's bill, the setting, and each agent's own."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from handofftax.advice.recorded.delegation import Delegations
from handofftax.advice.recorded.levers import Lever
from handofftax.advice.recorded.results import Change, LoadHistory, Restart, Threshold, Today
from handofftax.advice.results import Advice, AgentPolicy, Details, NextStep, Option
from handofftax.core.blocks import Aside, Block, Paragraph, ResultTable, spaced
from handofftax.core.estimates import as_json
from handofftax.core.policy import Policy
from handofftax.core.prices import split_service
from handofftax.integrations.settings import AGENTS
from handofftax.measuring.next_steps import to_use_it
from handofftax.models.address import PROVIDERS
from handofftax.options.shared import PlanOptions
from handofftax.reporting.numbers import cost, counted, saving
from handofftax.reporting.words.recorded import compaction
from handofftax.routes.transcripts.levers import delegation_words, lever_blocks, more_settings
from handofftax.routes.transcripts.replay import words as replay_words
from handofftax.routes.transcripts.replay.budget import budget_to_answer
from handofftax.routes.transcripts.replay.findings import ReplayFindings
from handofftax.routes.transcripts.results import AgentAdvice, AgentSetting, BilledOption, Combined

_FAMILIES = {"claude": "anthropic", "gemini": "gemini"}


@dataclass(frozen=True, kw_only=True)
class TranscriptDetails(Details):
    """The details of the advice for the agent that spent most.

    Attributes:
        replay: With a model: `cuts`, `noise`, `handoffs` and `loads`, as docs/replay.md describes.
        total_usd: The bill of all that was read, for every agent. None unless nearly all of it has a price.
        levers: Every agent's, the best first. Each has a `name`, its `agent`, the `value` to set, its
            `saving` as a share of that agent's bill and in `usd`, and whether it is `advised` and
            `changes_work`.
        combined: The `saving` of this agent's advised levers together, from one replay.
        subagents: Their `runs`, their `usd`, and `against_inline`: their cost as a multiple of the same work
            in the parent's context. `kinds` has the same for each `model`. None where there are none.
        change: The latest change of threshold, if any: its `date`, the setting `before` and `after`, and the
            `saving` that the later runs made against a replay of them under the earlier one.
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
        agents: The `choice` and the keys from `setting` to here, for each agent and for each of its models.
        spending: The shares of today's bill, by what they pay for.
        typical_run: One run's loads at its `steps`, as `recorded` and as `advised`.
        prices: Where they came from.
        paths: What was read.
    """

    choice: BilledOption
    replay: ReplayFindings | None
    total_usd: float | None
    levers: list[Lever]
    combined: Combined
    subagents: Delegations | None
    change: Change | None
    smaller_windows: int
    is_harmful: bool
    setting: AgentSetting | None
    today: Today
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

    def risks(self, advice: Advice) -> list[str]:
        if advice.measures_quality:
            return []
        choice = self.choice
        if not choice.changes:
            if self.is_harmful:
                return [
                    "The replay shows that a compaction clearly harms this work, so no earlier one is "
                    "advised."
                ]
            return [
                "Each added compaction is charged the extra steps and the lost success that real "
                "experiments found."
            ]
        if choice.saving and choice.saving.value < 0 and choice.handoffs > self.today.compactions:
            return ["Today's setting does not fit the window."]
        words = [
            f"That takes {counted(choice.handoffs, 'compaction')} in place of {self.today.compactions:,}"
        ]
        if choice.added_seconds > 0:
            words.append(f"adds about {_duration(choice.added_seconds / self.runs)} of waiting to a run")
        if self.replay and choice.changed:
            words.append(f"by the replay changes {replay_words.actions(choice.changed)} actions in a run")
        sentences = [", and ".join(words) + "."]
        if choice.break_even:
            sentences += [each.message for each in advice.warnings if each.code in ("cost_only", "proxy")][:1]
            sentences.append(
                f"It vanishes if {choice.break_even:.0%} of the added compactions spoil their run."
            )
        return sentences

    def to_paste(self, advice: Advice) -> list[tuple[str, str]]:
        firsts = {each.agent: each for each in reversed(self.agents)}
        return [
            _to_paste(each, each.setting, has_more=bool(more_settings(self.levers, each.agent)))
            for each in reversed(firsts.values())
            if each.setting and (each.choice.changes or more_settings(self.levers, each.agent))
        ]

    def cells(self, option: Option) -> dict[str, str]:
        assert isinstance(option, BilledOption)
        changed = replay_words.actions(option.changed) if option.changed else ""
        return {"Compactions": f"{option.handoffs:,}", "Actions changed": changed}

    def blocks(self, advice: Advice) -> list[Block]:
        return spaced(
            self.other_changes(),
            replay_words.blocks(self.replay, advice.policy) if self.replay else (),
            self.by_model(),
            [Aside(compaction(self.restart))],
        )

    def other_changes(self) -> Iterator[Block]:
        yield from lever_blocks(self.levers, self.total_usd, self.combined.saving)
        if self.subagents:
            yield Paragraph(delegation_words(self.subagents))
        if self.change:
            yield Paragraph(_came_true(self.change))

    def by_model(self) -> Iterator[Block]:
        rows = [
            (
                f"{AGENTS[each.agent].title if each.agent else 'Any other agent'}, {_model(each)}",
                f"{each.runs:,}",
                _threshold(each.choice),
                cost(each.choice),
                saving(each.choice.saving) if each.choice.saving and each.choice.changes else "",
            )
            for each in self.agents
        ]
        if len(rows) > 1:
            yield ResultTable(("Agent and model", "Runs", "Best at", "Cost", "Saving"), rows)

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
            f"Today's setting {today}. The bills are for {counted(self.calls, 'step')}{priced}, and "
            "include the summaries' calls, logged or not. Of thresholds that are about equally cheap, "
            "the highest is advised."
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


def _came_true(change: Change) -> str:
    before, after = (
        f"{size:,} tokens" if size else "one that was never reached" for size in (change.before, change.after)
    )
    outcome = (
        f"saved {saving(change.saving)}"
        if change.saving.value >= 0
        else f"cost {-change.saving.value:.0%} more"
    )
    return (
        f"On {change.date} the threshold changed from {before} to {after}. The runs since then {outcome}, "
        "against a replay of them under the earlier one. The advice is for those runs alone."
    )


def _to_paste(advice: AgentAdvice, setting: AgentSetting, *, has_more: bool) -> tuple[str, str]:
    agent = AGENTS[setting.agent]
    if advice.choice.changes and not advice.choice.policy.hands_off and not has_more:
        return f"For {agent.title}, take any threshold out of {setting.place}", ""
    remark = f" ({agent.remark})" if agent.remark and advice.choice.changes else ""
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
    if details.choice.changes or more_settings(details.levers, details.agent):
        yield to_use_it(folder, advice, options, to=details.agent if details.setting else None)


def quality_command(advice: TranscriptDetails) -> str:
    named = [each.model for each in advice.agents if each.agent == advice.agent and each.model]
    model = split_service(named[0])[0] if named else "openai/NAME"
    if model.partition("/")[0] not in PROVIDERS or "/" not in model:
        name = model.rpartition("/")[2]
        model = f"{next((by for family, by in _FAMILIES.items() if family in name), 'openai')}/{name}"
    budget = budget_to_answer(model, advice.today.prompt_tokens / advice.calls)
    paths = advice.paths or ["PATH"]
    return shlex.join(["handofftax", "advise", *paths, "--model", model, "--budget", budget, "--dry-run"])
