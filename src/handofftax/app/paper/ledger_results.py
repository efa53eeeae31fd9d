"""What Section 10's analysis finds. Losses are nats, and every interval resamples whole ledgers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from handofftax.core.caveats import Caveat
from handofftax.core.estimates import Estimate

if TYPE_CHECKING:
    from rich.console import RenderableType


class Bin(Struct, frozen=True, kw_only=True):
    """One row of Table 5. A rate is None where the bin has no such step."""

    start: float
    load: float
    steps: int
    all_kinds: Estimate
    stationary: Estimate | None
    stop_only: Estimate | None
    output_tokens: float
    """A step's, reasoning included."""


class ChainBin(Struct, frozen=True, kw_only=True):
    """The chain's stationary steps, beside the single agent's curve at the same load."""

    load: float
    failure: Estimate
    single_failure: float


class Count(Struct, frozen=True):
    failed: int
    of: int


class Fees(Struct, frozen=True, kw_only=True):
    """The chain's fee steps, in the first ten transactions or after the fiftieth."""

    every: Count
    after_right_balance: Count
    after_wrong_balance: Count


class Tax(Struct, frozen=True, kw_only=True):
    note_tokens: int
    note_tokens_produced: float
    pairs: int
    scored_steps: float
    note_failure: float
    history_failure: float
    curve_term: float
    h_inc: Estimate
    h_inc_clipped: Estimate
    h_bal: Estimate
    total: Estimate
    h_joint: Estimate


class PairedSuccess(Struct, frozen=True, kw_only=True):
    """Success on the same ledgers, with the exact McNemar test."""

    pairs: int
    single: Estimate
    chain: Estimate
    gain: Estimate
    p_value: float


class PredictedSuccess(Struct, frozen=True, kw_only=True):
    single: Estimate
    chain: Estimate
    chain_by_h_joint: Estimate


class LedgerTokens(Struct, frozen=True, kw_only=True):
    """One system's tokens for a ledger, on average, and the share of its steps that were cut off."""

    prompt_tokens: float
    step_output_tokens: float
    note_tokens: float
    capped: float


class Depth(Struct, frozen=True, kw_only=True):
    """One row of Table 6."""

    depth: int
    scored_steps: float
    predicted: PredictedSuccess
    stationary: PairedSuccess
    final: PairedSuccess
    final_untruncated: PairedSuccess | None
    """On the ledgers where no call of either system was cut off."""
    single_usage: LedgerTokens
    chain_usage: LedgerTokens


class LedgerAnalysis(Struct, frozen=True, kw_only=True):
    base_tokens: float
    step_tokens: float
    curve: list[Bin]
    chain_curve: list[ChainBin]
    early_fees: Fees
    late_fees: Fees
    taxes: list[Tax]
    depths: list[Depth]
    crossover: Estimate | None
    """Predicted, for chunks of five. None if the chain is never ahead within the deepest ledgers."""
    low_load_slope: float
    square_root_chunk: float | None
    """Theorem 4, from that slope and the total tax. None where the curve does not rise."""
    warnings: list[Caveat]

    def to_dict(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))

    def __rich__(self) -> RenderableType:
        from handofftax.app.paper.analysis_text import render_ledger

        return render_ledger(self)
