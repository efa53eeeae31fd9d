"""The two protocols' analyses, for the terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.console import Group, RenderableType

from handofftax.app.report.console import amount, table, text, warning_lines
from handofftax.core.estimates import Estimate

if TYPE_CHECKING:
    from handofftax.app.paper.ledger_results import Count, LedgerAnalysis, PairedSuccess
    from handofftax.app.paper.pilot_analysis import Definition, PilotAnalysis


def heading(words: str) -> RenderableType:
    return text(f"\n{words}", "bold")


def _with_interval(estimate: Estimate | None, form: str = ".3f") -> str:
    if estimate is None:
        return "-"
    low, high = ("unbounded" if end is None else format(end, form) for end in (estimate.low, estimate.high))
    return f"{estimate.value:{form}} [{low}, {high}]"


def render_pilot(pilot: PilotAnalysis) -> RenderableType:
    names, hinge, top = list(pilot.definitions), pilot.hinge, pilot.levels[-1]
    rates = [
        (
            f"{level.load:,.0f}",
            level.calls,
            *(_with_interval(pilot.definitions[name].failure[at]) for name in names),
        )
        for at, level in enumerate(pilot.levels)
    ]
    crossovers = [
        (f"{case.step_tokens:,}", case.assumed_tax, case.crossover or "none") for case in pilot.crossovers
    ]
    return Group(
        heading(f"Failure against load (Table 4), with 95% intervals over {pilot.problems:,} problems"),
        table(("Load", "Calls", *names), [[str(cell).replace("0.", ".") for cell in row] for row in rates]),
        text(
            f"At the top load, {top.right_but_unformatted:,} replies were right with no answer line, "
            f"and {top.capped:,} were cut off."
        ),
        heading("The top load against the others, paired by problem"),
        table(
            ("Failure", "Points", "Error", "t", "Failed 0, 1, ... times", "Nats per 1M tokens"),
            [(name, *_contrast(definition)) for name, definition in pilot.definitions.items()],
        ),
        heading("Weighted hinge fit of the strict curve"),
        text(f"The knee is at {_with_interval(hinge.knee, ',.0f')} tokens."),
        text(f"Before it, a step loses {_with_interval(hinge.g0, 'z.3f')} nats."),
        text(f"Past it, the slope is {_with_interval(hinge.slope, '.2g')} nats a token."),
        heading("Where single-step agents would first win on that fit, at assumed taxes"),
        table(("Tokens a step", "Tax", "Depth"), crossovers),
        *warning_lines(pilot.warnings),
    )


def _contrast(definition: Definition) -> tuple[str, ...]:
    rise, slope = definition.top_against_rest, definition.slope
    tested: tuple[str, ...] = ("-",) * 3
    if rise is not None:
        t = "-" if rise.t is None else f"{rise.t:.2f}"
        tested = (f"{100 * rise.difference:+.1f}", f"{100 * rise.standard_error:.1f}", t)
    per_million = Estimate(*(1e6 * (each or 0) for each in (slope.value, slope.low, slope.high)))
    return (*tested, ", ".join(map(str, definition.problems_by_failures)), _with_interval(per_million, ".2f"))


def render_ledger(ledger: LedgerAnalysis) -> RenderableType:
    return Group(
        *_curves(ledger),
        *_taxes(ledger),
        *_outcomes(ledger),
        *_usage(ledger),
        *warning_lines(ledger.warnings),
    )


def _curves(ledger: LedgerAnalysis) -> list[RenderableType]:
    def of(count: Count) -> str:
        return f"{count.failed:,} of {count.of:,}"

    return [
        heading("One agent's failure against load (Table 5), with 95% intervals over ledgers"),
        table(
            ("From load", "Steps", "All kinds", "Stationary", "Stop-only", "Output tokens"),
            [
                (
                    amount(row.start),
                    f"{row.steps:,}",
                    _with_interval(row.all_kinds),
                    _with_interval(row.stationary),
                    "-" if row.stop_only is None else f"{row.stop_only.value:.3f}",
                    f"{row.output_tokens:,.0f}",
                )
                for row in ledger.curve
            ],
        ),
        text(f"Step t has a load of {ledger.base_tokens:,.0f} + {ledger.step_tokens:,.0f} t tokens."),
        *(
            text(
                f"At {row.load:,.0f} tokens the chain fails at {_with_interval(row.failure)}, "
                f"and one agent at {row.single_failure:.3f}."
            )
            for row in ledger.chain_curve
        ),
        heading("The chain's fee steps that failed"),
        table(
            ("Transactions", "All", "After a right balance", "After a wrong one"),
            [
                (when, of(fees.every), of(fees.after_right_balance), of(fees.after_wrong_balance))
                for when, fees in (("1 to 10", ledger.early_fees), ("51 on", ledger.late_fees))
            ],
        ),
    ]


def _taxes(ledger: LedgerAnalysis) -> list[RenderableType]:
    columns = [
        {
            "Tokens produced": f"{tax.note_tokens_produced:,.0f}",
            "Pairs": f"{tax.pairs:,}",
            "Failure from note": f"{tax.note_failure:.3f}",
            "Failure from history": f"{tax.history_failure:.3f}",
            "Curve term": f"{tax.curve_term:.3f}",
            "h_inc": _with_interval(tax.h_inc),
            "h_inc, clipped": _with_interval(tax.h_inc_clipped),
            "h_bal": _with_interval(tax.h_bal),
            "h_inc + h_bal": _with_interval(tax.total),
            "h_joint": _with_interval(tax.h_joint),
        }
        for tax in ledger.taxes
    ]
    chunk = ledger.square_root_chunk
    return [
        heading("The handoff tax (Definition 1), in nats"),
        _by_columns("Note allowance", [tax.note_tokens for tax in ledger.taxes], columns),
        text(
            "The curve does not rise at low loads, so Theorem 4 gives no chunk."
            if chunk is None
            else f"At the low-load slope, {ledger.low_load_slope:.2g}, Theorem 4's chunk is {chunk:.1f}."
        ),
    ]


def _outcomes(ledger: LedgerAnalysis) -> list[RenderableType]:
    def compared(name: str, pair: PairedSuccess | None) -> dict[str, str]:
        cells: tuple[str, ...] = ("-",) * 3
        if pair is not None:
            rates = f"{pair.single.value:.2f}, {pair.chain.value:.2f} of {pair.pairs:,}"
            cells = (rates, _with_interval(pair.gain, ".2f"), f"{pair.p_value:.2g}")
        return dict(
            zip((f"{name}: one agent, chain", f"{name}: gain", f"{name}: McNemar p"), cells, strict=True)
        )

    columns = [
        {
            "Scored steps": f"{row.scored_steps:.1f}",
            "Predicted: one agent": _with_interval(row.predicted.single, ".2f"),
            "Predicted: chain": _with_interval(row.predicted.chain, ".2f"),
            "Predicted: chain, by h_joint": _with_interval(row.predicted.chain_by_h_joint, ".2f"),
            **compared("Stationary", row.stationary),
            **compared("Final balance", row.final),
            **compared("Final, none cut off", row.final_untruncated),
        }
        for row in ledger.depths
    ]
    return [
        heading("Predicted and observed success (Table 6)"),
        _by_columns("Depth", [row.depth for row in ledger.depths], columns),
        text(
            f"The chain is not predicted to win by depth {ledger.depths[-1].depth}."
            if ledger.crossover is None
            else f"The chain is predicted to win first at depth {_with_interval(ledger.crossover, '.0f')}."
        ),
    ]


def _usage(ledger: LedgerAnalysis) -> list[RenderableType]:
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
        heading("Tokens a ledger"),
        table(("System", "Prompt", "Steps' output", "Notes", "Steps cut off"), rows),
    ]


def _by_columns(corner: str, headers: list[int], columns: list[dict[str, str]]) -> RenderableType:
    return table(
        (corner, *map(str, headers)), [(name, *(column[name] for column in columns)) for name in columns[0]]
    )
