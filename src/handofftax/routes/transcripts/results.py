"""What the advice on transcripts holds for each agent."""

from typing import Any, Self

from msgspec import Struct

from handofftax.advice.recorded.bills import AgentBill
from handofftax.advice.recorded.results import CombinedSaving, CurrentSetting, Restart, Threshold
from handofftax.advice.results import Option
from handofftax.core.estimates import Estimate, as_json
from handofftax.core.policy import Policy


class BilledOption(Option, frozen=True, kw_only=True):
    """A threshold on the recorded runs. Its job is all of those runs together."""

    success: Estimate | None = None  # type: ignore[assignment]
    step_accuracy: Estimate | None = None  # type: ignore[assignment]
    """Both are None unless the study also holds a curve."""
    changes: bool = True
    """False for today's setting."""
    changed: Estimate | None = None
    too_low: bool = False
    break_even: float | None = None
    """The share of the added compactions that would have to spoil their run for the saving to vanish."""
    added_seconds: int = 0
    """The waiting that the added compactions bring, over all the runs."""

    @classmethod
    def of(
        cls,
        bill: AgentBill,
        policy: Policy,
        totals: Threshold | CurrentSetting,
        *,
        handoffs: int,
        **rest: Any,
    ) -> Self:
        return cls(
            policy=policy,
            chunk=round(bill.calls / (handoffs + bill.runs)),
            note_tokens_produced=policy.note_tokens,
            calls=bill.calls + handoffs,
            prompt_tokens=totals.prompt_tokens,
            output_tokens=totals.output_tokens,
            usd=totals.usd,
            handoffs=handoffs,
            peak_load=policy.compact_at_tokens or 0,
            **rest,
        )

    @property
    def as_told(self) -> Policy:
        """The policy as an agent is told it. The length of its own summaries was only observed."""
        policy = self.policy
        return policy if policy.note_prompt else Policy(compact_at_tokens=policy.compact_at_tokens)


class AgentSetting(Struct, frozen=True, kw_only=True):
    agent: str
    text: str
    place: str


class AgentAdvice(Struct, frozen=True, kw_only=True):
    """The advice for one agent's runs: all of them, or those of one model.

    `TranscriptDetails` describes the fields.
    """

    agent: str | None
    model: str | None
    runs: int
    calls: int
    window: int | None
    highest: int
    today: CurrentSetting
    choice: BilledOption
    restart: Restart
    thresholds: list[Threshold]
    setting: AgentSetting | None
    combined: CombinedSaving | None = None
    """None for the runs of one model among several."""

    def to_dict(self) -> dict[str, Any]:
        return {**as_json(self), "choice": self.choice.to_dict()}
