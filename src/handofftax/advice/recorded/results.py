"""What the bill of recorded runs is made of, as results show it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Generic, Literal, TypeVar

from msgspec import Struct, structs

from handofftax.core.estimates import Estimate

T = TypeVar("T")
LeverName = Literal["threshold", "cache_lifetime", "first_prompt", "subagent_model"]


class Threshold(Struct, frozen=True, kw_only=True):
    """The recorded runs, had they compacted at this size. Tokens and money are for all runs together."""

    compact_at_tokens: int | None
    """None means that the agent never compacts."""
    share_compacting: float
    handoffs: int
    prompt_tokens: int
    output_tokens: int
    usd: float | None
    saving: float
    """The saving against the runs as recorded: in money where it is known, and else in tokens."""
    saving_low: float = 0.0
    saving_high: float = 0.0
    too_low: bool = False
    """It leaves no room to work after a compaction, so no saving is claimed."""
    exposure: float = 0.0
    """The share of today's bill that doing runs again would cost, if every added compaction spoiled its run.
    """
    changed: Estimate | None = None
    """After a replay: the actions that its handoffs and loads change, in a mean run."""

    @property
    def estimate(self) -> Estimate:
        """The saving, with its interval."""
        return Estimate(self.saving, self.saving_low, self.saving_high)


class Restart(Struct, frozen=True, kw_only=True):
    """The cost of a compaction, in tokens."""

    tokens: int
    """The first load after one."""
    note_tokens: int
    reread_tokens: Estimate
    """What the next 20 steps fetch a second time, over what they would anyway."""
    regrowth_tokens: Estimate
    """All their extra growth, which is what is billed."""
    reread_steps: float = 0.0
    """The steps that it adds. Until enough compactions are seen, this leans on real experiments."""
    summary_hits_cache: float
    compactions: int
    """The number that were observed. With none, these figures are defaults."""


class CurrentSetting(Struct, frozen=True, kw_only=True):
    """The runs under today's setting as recorded, with the summary calls that the agent does not log."""

    compact_at_tokens: int | None
    compactions: int
    prompt_tokens: int
    output_tokens: int
    usd: float | None


class Lever(Struct, frozen=True, kw_only=True):
    """One change to an agent. Its saving is a share of that agent's bill, if it is the only change."""

    name: LeverName
    agent: str | None
    value: int | str | None
    """The threshold, the lifetime, the tokens taken out of the first prompt, or the model."""
    saving: Estimate
    usd: float | None
    advised: bool
    changes_work: bool = True
    """False only if the model sees and does exactly the same."""
    settings: dict[str, str] = {}
    """For the cache's lifetime, the keys to set. Main runs and sub-agents have one each."""


class CombinedSaving(Struct, frozen=True):
    """The saving from all of one agent's advised levers together."""

    saving: Estimate
    usd: float | None


class Delegations(Struct, frozen=True, kw_only=True):
    """The runs of sub-agents: all of them, or those of one agent, type and model."""

    agent: str | None = None
    type: str | None = None
    model: str | None = None
    runs: int
    usd: float | None
    share: float
    """Their share of the whole bill."""
    against_inline: Estimate | None
    """Their cost as a multiple of the same work in the parent's context. None if no parent was found."""
    compactions_spared: int | None
    """The further compactions that the parents would have needed, with the work in their own contexts."""
    kinds: list[Delegations] = []

    def of_kind(self, agent: str | None, type: str | None, model: str | None) -> Delegations:
        return structs.replace(self, agent=agent, type=type, model=model)

    def with_kinds(self, kinds: Iterable[Delegations]) -> Delegations:
        return structs.replace(self, kinds=list(kinds))


class ForecastAndSeen(Struct, Generic[T], frozen=True):
    forecast: T
    seen: T | None
    """None where the runs do not show it."""


class Change(Struct, frozen=True, kw_only=True):
    """The latest change of an agent's threshold or cache lifetime, and what came of it."""

    name: LeverName
    agent: str | None
    date: str
    before: int | str | None = None
    after: int | str | None = None
    runs: int
    usd: float | None
    """Both are of the runs that were made since."""
    usd_before: float | None
    """What those runs would have cost under the earlier setting."""
    saving: Estimate
    forecast: Estimate
    """The saving that the earlier runs promised."""
    keep: bool | None
    """Whether a finished job costs less than before. None if the runs cannot yet tell."""
    compactions: ForecastAndSeen[int] | None = None
    restart_tokens: ForecastAndSeen[int] | None = None
    reread_tokens: ForecastAndSeen[Estimate] | None = None


class BillShare(Struct, frozen=True, kw_only=True):
    """The part of the whole bill that falls to one agent, project or week, with its sub-agents."""

    name: str
    sessions: int
    tokens: int
    usd: float | None
    share: float


class LoadHistory(Struct, frozen=True, kw_only=True):
    steps: list[int]
    recorded: list[int]
    advised: list[int]
