"""What Section 10's analysis finds. Losses are nats, and every interval resamples whole ledgers."""

from typing import Any

import msgspec
from msgspec import Struct

from handofftax.core.blocks import Block, Heading, Paragraph, ResultTable, cautions
from handofftax.core.caveats import Caveat
from handofftax.core.display import Displayable
from handofftax.core.estimates import Estimate
from handofftax.reporting.numbers import amount, bracketed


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
    """The success of two designs on the same ledgers, with the exact McNemar test."""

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
    """The result on the ledgers where no call of either system was cut off."""
    single_usage: LedgerTokens
    chain_usage: LedgerTokens


class LedgerAnalysis(Struct, Displayable, frozen=True, kw_only=True):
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

    def blocks(self) -> list[Block]:
        return [*_curves(self), *_taxes(self), *_outcomes(self), *_usage(self), *cautions(self.warnings)]


def _curves(ledger: LedgerAnalysis) -> list[Block]:
    def of(count: Count) -> str:
        return f"{count.failed:,} of {count.of:,}"

    return [
        Heading("One agent's failure against load (Table 5), with 95% intervals over ledgers"),
        ResultTable(
            ("From load", "Steps", "All kinds", "Stationary", "Stop-only", "Output tokens"),
            [
                (
                    amount(row.start),
                    f"{row.steps:,}",
                    bracketed(row.all_kinds),
                    bracketed(row.stationary),
                    "-" if row.stop_only is None else f"{row.stop_only.value:.3f}",
                    f"{row.output_tokens:,.0f}",
                )
                for row in ledger.curve
            ],
        ),
        Paragraph(f"Step t has a load of {ledger.base_tokens:,.0f} + {ledger.step_tokens:,.0f} t tokens."),
        *(
            Paragraph(
                f"At {row.load:,.0f} tokens the chain fails at {bracketed(row.failure)}, "
                f"and one agent at {row.single_failure:.3f}."
            )
            for row in ledger.chain_curve
        ),
        Heading("The chain's fee steps that failed"),
        ResultTable(
            ("Transactions", "All", "After a right balance", "After a wrong one"),
            [
                (when, of(fees.every), of(fees.after_right_balance), of(fees.after_wrong_balance))
                for when, fees in (("1 to 10", ledger.early_fees), ("51 on", ledger.late_fees))
            ],
        ),
    ]


def _taxes(ledger: LedgerAnalysis) -> list[Block]:
    columns = [
        {
            "Tokens produced": f"{tax.note_tokens_produced:,.0f}",
            "Pairs": f"{tax.pairs:,}",
            "Failure from note": f"{tax.note_failure:.3f}",
            "Failure from history": f"{tax.history_failure:.3f}",
            "Curve term": f"{tax.curve_term:.3f}",
            "h_inc": bracketed(tax.h_inc),
            "h_inc, clipped": bracketed(tax.h_inc_clipped),
            "h_bal": bracketed(tax.h_bal),
            "h_inc + h_bal": bracketed(tax.total),
            "h_joint": bracketed(tax.h_joint),
        }
        for tax in ledger.taxes
    ]
    chunk = ledger.square_root_chunk
    return [
        Heading("The handoff tax (Definition 1), in nats"),
        _by_columns("Note allowance", [tax.note_tokens for tax in ledger.taxes], columns),
        Paragraph(
            "The curve does not rise at low loads, so Theorem 4 gives no chunk."
            if chunk is None
            else f"At the low-load slope, {ledger.low_load_slope:.2g}, Theorem 4's chunk is {chunk:.1f}."
        ),
    ]


def _outcomes(ledger: LedgerAnalysis) -> list[Block]:
    def compared(name: str, pair: PairedSuccess | None) -> dict[str, str]:
        cells: tuple[str, ...] = ("-",) * 3
        if pair is not None:
            rates = f"{pair.single.value:.2f}, {pair.chain.value:.2f} of {pair.pairs:,}"
            cells = (rates, bracketed(pair.gain, ".2f"), f"{pair.p_value:.2g}")
        return dict(
            zip((f"{name}: one agent, chain", f"{name}: gain", f"{name}: McNemar p"), cells, strict=True)
        )

    columns = [
        {
            "Scored steps": f"{row.scored_steps:.1f}",
            "Predicted: one agent": bracketed(row.predicted.single, ".2f"),
            "Predicted: chain": bracketed(row.predicted.chain, ".2f"),
            "Predicted: chain, by h_joint": bracketed(row.predicted.chain_by_h_joint, ".2f"),
            **compared("Stationary", row.stationary),
            **compared("Final balance", row.final),
            **compared("Final, none cut off", row.final_untruncated),
        }
        for row in ledger.depths
    ]
    return [
        Heading("Predicted and observed success (Table 6)"),
        _by_columns("Depth", [row.depth for row in ledger.depths], columns),
        Paragraph(
            f"The chain is not predicted to win by depth {ledger.depths[-1].depth}."
            if ledger.crossover is None
            else f"The chain is predicted to win first at depth {bracketed(ledger.crossover, '.0f')}."
        ),
    ]


def _usage(ledger: LedgerAnalysis) -> list[Block]:
    rows = [
        (
            f"{system}, depth {row.depth}",
            *map(amount, (usage.prompt_tokens, usage.step_output_tokens, usage.note_tokens)),
            f"{usage.capped:.2%}",
        )
        for row in ledger.depths
        for system, usage in (("One agent", row.single_usage), ("Chain", row.chain_usage))
    ]
    return [
        Heading("Tokens a ledger"),
        ResultTable(("System", "Prompt", "Steps' output", "Notes", "Steps cut off"), rows),
    ]


def _by_columns(corner: str, headers: list[int], columns: list[dict[str, str]]) -> ResultTable:
    return ResultTable(
        (corner, *map(str, headers)), [(name, *(column[name] for column in columns)) for name in columns[0]]
    )
