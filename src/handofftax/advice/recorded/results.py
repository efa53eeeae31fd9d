"""What the bill of recorded runs is made of, as results show it."""

from msgspec import Struct

from handofftax.core.estimates import Estimate


class Threshold(Struct, frozen=True, kw_only=True):
    """The recorded runs, had they compacted at this size. Tokens and money are for all runs together."""

    compact_at_tokens: int | None
    """None for never."""
    share_compacting: float
    handoffs: int
    prompt_tokens: int
    output_tokens: int
    usd: float | None
    saving: float
    """Against the runs as recorded: in money where it is known, and else in tokens."""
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
    """What a compaction costs, in tokens."""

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
    """Those observed. With none, these are defaults."""


class Today(Struct, frozen=True, kw_only=True):
    """The runs under today's setting as recorded, with the summary calls that the agent does not log."""

    compact_at_tokens: int | None
    compactions: int
    prompt_tokens: int
    output_tokens: int
    usd: float | None


class Change(Struct, frozen=True, kw_only=True):
    """The latest change of threshold."""

    date: str
    before: int | None
    after: int | None
    saving: Estimate
    """What the later runs saved, against a replay of them under the earlier threshold."""


class LoadHistory(Struct, frozen=True, kw_only=True):
    steps: list[int]
    recorded: list[int]
    advised: list[int]
