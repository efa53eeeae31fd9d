"""What a study of transcripts gives a tuning: today's policy, a short list, and what a run will cost."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from handofftax.advice.choose import choose
from handofftax.advice.recorded.bills import AgentBill
from handofftax.advice.recorded.results import Restart
from handofftax.core.calls import Spent
from handofftax.core.policy import DEFAULT_NOTE_TOKENS, ONE_AGENT, Policy
from handofftax.core.prices import Prices
from handofftax.integrations.settings import AGENTS
from handofftax.options.shared import PlanOptions
from handofftax.routes import evidence_in
from handofftax.study.store import Study

_SHARES_OF_THE_SAVING = (0.75, 0.4)
"""Beside the advised threshold, the highest that save so much of what it does. They lose less history."""
_WHERE_NONE_SAVES = 2


@dataclass(frozen=True)
class StartingPoint:
    bill: AgentBill
    advised: int | None
    """The threshold that the bill alone would choose."""
    prices: Prices | None
    best_way: Policy | None
    """The best way of handing off, where the transcripts were replayed."""

    @classmethod
    def in_study(cls, folder: Path, agent: str | None) -> StartingPoint | None:
        if not Study.exists(folder):
            return None
        with Study.open(folder) as study:
            evidence = evidence_in(study, PlanOptions(), before="agent")
        if evidence.recorded is None or evidence.bills is None:
            return None
        bills, advice = evidence.recorded.agents, choose(evidence.bills, evidence.bills.goal)
        own = next((each for each in bills if agent and each.agent == agent), bills[0])
        advised = (own.agent and advice.details.for_agent(own.agent)) or advice
        return cls(own, advised.policy.compact_at_tokens, evidence.recorded.main_prices, evidence.handoff)

    @property
    def restart(self) -> Restart:
        return self.bill.restart_under(self.advised)

    def baseline(self, agent: str | None) -> Policy:
        size = self.bill.today.compact_at_tokens
        return Policy(compact_at_tokens=size, note_tokens=self._note_tokens(agent)) if size else ONE_AGENT

    def thresholds(self, agent: str | None) -> list[int]:
        bill, lowest = self.bill, AGENTS[agent].lowest if agent else 1
        savings = {
            size: row.saving
            for row in bill.thresholds
            if (size := row.compact_at_tokens) and lowest <= size <= bill.highest and not row.too_low
            if size != bill.today.compact_at_tokens
        }
        advised = self.advised
        if advised is None or advised not in savings:
            return sorted(sorted(savings, key=savings.__getitem__, reverse=True)[:_WHERE_NONE_SAVES])
        gentler = (
            max((size for size in savings if savings[size] >= share * savings[advised]), default=advised)
            for share in _SHARES_OF_THE_SAVING
        )
        return sorted({advised, *gentler})

    def short_list(self, agent: str | None) -> tuple[Policy, ...]:
        """Return today's way of handing off at each threshold, and the replay's best way at the lowest."""
        sizes = self.thresholds(agent)
        found = [Policy(compact_at_tokens=size, note_tokens=self._note_tokens(agent)) for size in sizes]
        if sizes and self.best_way:
            best = replace(self.best_way, chunk=None, compact_at_tokens=sizes[0])
            found += [best] if not agent or not AGENTS[agent].unapplied(best) else []
        return tuple(dict.fromkeys(found))

    def _note_tokens(self, agent: str | None) -> int:
        """Return the length of note to ask for.

        A coding agent cannot be told a length, so it gets the default.
        """
        return DEFAULT_NOTE_TOKENS if agent else self.restart.note_tokens or DEFAULT_NOTE_TOKENS

    @property
    def spent(self) -> tuple[Spent, int]:
        """The amount that the recorded runs spent, and how many they were."""
        bill, today = self.bill, self.bill.today
        tokens = {"prompt_tokens": today.prompt_tokens, "output_tokens": today.output_tokens}
        return Spent(calls=bill.calls + today.compactions, **tokens, usd=today.usd), bill.runs
