"""What the advice on transcripts says beside its choice: today's bill, the setting, and each agent's own."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from handofftax.advice.recorded.results import LoadHistory, Restart, Threshold, Today
from handofftax.advice.results import Advice, AgentPolicy, Details, NextStep, Option
from handofftax.core.blocks import Aside, Block, ResultTable, spaced
from handofftax.core.estimates import as_json
from handofftax.core.policy import Policy
from handofftax.integrations.settings import AGENTS
from handofftax.measuring.next_steps import to_use_it
from handofftax.models.address import PROVIDERS
from handofftax.options.shared import PlanOptions
from handofftax.reporting.numbers import cost, counted, saving
from handofftax.reporting.words.recorded import compaction
from handofftax.routes.transcripts.replay import words as replay_words
from handofftax.routes.transcripts.replay.findings import ReplayFindings
from handofftax.routes.transcripts.results import AgentAdvice, AgentSetting, BilledOption

_FAMILIES = {"claude": "anthropic", "gemini": "gemini"}


@dataclass(frozen=True, kw_only=True)
class TranscriptDetails(Details):
    """The details of the advice for the agent that spent most.

    Attributes:
        replay: With a model: `cuts`, `noise`, `handoffs` and `loads`, as docs/replay.md describes.
        setting: The `agent`, the `text` to paste, and its `place`. None where the agent is unknown.
        today: The runs as recorded, with unlogged summary calls: `compact_at_tokens`, `compactions`, `usd`.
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
        if not self.choice.changes:
            return [
                "Only cost was compared."
                if self.replay is None
                else "The replay is counted in that comparison."
            ]
        if self.choice.saving and self.choice.saving.value < 0:
            return ["Today's setting does not fit the window."]
        more = self.choice.handoffs - self.today.compactions
        compactions = f"{counted(self.choice.handoffs, 'compaction')} in place of {self.today.compactions:,}"
        if self.replay and self.choice.changed:
            actions = replay_words.actions(self.choice.changed)
            return [f"That takes {compactions}, and by the replay it changes {actions} actions in a run."]
        unmeasured = next(each.message for each in advice.warnings if each.code in ("cost_only", "proxy"))
        return [f"That takes {compactions}.", *[unmeasured] * (more > 0)]

    def to_paste(self, advice: Advice) -> list[tuple[str, str]]:
        firsts = {each.agent: each for each in reversed(self.agents)}
        return [
            _to_paste(each, each.setting)
            for each in reversed(firsts.values())
            if each.setting and each.choice.changes
        ]

    def cells(self, option: Option) -> dict[str, str]:
        assert isinstance(option, BilledOption)
        changed = replay_words.actions(option.changed) if option.changed else ""
        return {"Compactions": f"{option.handoffs:,}", "Actions changed": changed}

    def blocks(self, advice: Advice) -> list[Block]:
        return spaced(
            replay_words.blocks(self.replay, advice.policy) if self.replay else (),
            self.by_model(),
            [Aside(compaction(self.restart))],
        )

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
        return AgentPolicy(policy, own[0].window, next((each.model for each in own if each.model), None))


def _to_paste(advice: AgentAdvice, setting: AgentSetting) -> tuple[str, str]:
    agent = AGENTS[setting.agent]
    if not advice.choice.policy.hands_off:
        return f"For {agent.title}, take any threshold out of {setting.place}", ""
    remark = f" ({agent.remark})" if agent.remark else ""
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
    if details.choice.changes:
        yield to_use_it(folder, advice, options, to=details.agent if details.setting else None)


def quality_command(advice: TranscriptDetails) -> str:
    named = [each.model for each in advice.agents if each.agent == advice.agent and each.model]
    model = named[0] if named else "openai/NAME"
    if model.partition("/")[0] not in PROVIDERS or "/" not in model:
        name = model.rpartition("/")[2]
        model = f"{next((by for family, by in _FAMILIES.items() if family in name), 'openai')}/{name}"
    return shlex.join(
        ["handofftax", "advise", *(advice.paths or ["PATH"]), "--model", model, "--budget", "5usd"]
    )
