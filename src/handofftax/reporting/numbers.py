"""One way to write each kind of number."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from handofftax.core.estimates import Estimate

if TYPE_CHECKING:
    from handofftax.advice.results import Option
    from handofftax.core.calls import Spent


def amount(count: float) -> str:
    """Write a count as 1,234 or 12.3k or 1.23M."""
    for size, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= max(0.9995 * size, 9_999.5):
            return f"{count / size:.3g}{unit}" if count < 999.5 * size else f"{count / size:,.0f}{unit}"
    return f"{count:,.0f}"


def money(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 0.1 or not usd else f"${usd:.2g}" if usd >= 1e-4 else "under $0.0001"


def spending(spent: Spent) -> str:
    parts = [f"{spent.calls:,} calls", f"{amount(spent.tokens)} tokens"]
    if spent.usd is not None:
        parts.append(money(spent.usd))
    if spent.faults:
        parts.append(f"{spent.faults:,} faults")
    return ", ".join(parts)


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if round(number) == 1 else 's'}"


def cost(option: Option, successes: float = 1.0) -> str:
    return money(option.usd / successes) if option.usd else f"{amount(option.cost / successes)} tokens"


def share(rate: float) -> str:
    """Write a rate so that it never rounds to a certainty that it does not have."""
    if 0.9995 <= rate < 1:
        return ">99.9%"
    return "<0.1%" if rate < 0.0005 else f"{rate:.1%}"


def percent(estimate: Estimate) -> str:
    """Write a rate that was counted, and so may well be 0 or 1, as 32.2% (23 to 42)."""
    return f"{estimate.value:.1%} ({100 * (estimate.low or 0):.0f} to {100 * (estimate.high or 0):.0f})"


def rate_words(rate: Estimate, *, brief: bool = False) -> str:
    """Write a rate that was forecast or fitted, as 32.2% (23.0 to 42.1), or for a table as 32.2% (23-42)."""
    return (
        f"{share(rate.value)} ({spread})"
        if (spread := interval_words(rate, brief=brief))
        else share(rate.value)
    )


def interval_words(rate: Estimate, *, brief: bool = False) -> str:
    low, high = (100 * (rate.value if end is None else end) for end in (rate.low, rate.high))
    digits, to = 0 if brief and high - low >= 5 else 1, "-" if brief else " to "
    return "" if high - low < 0.05 else f"{low:.{digits}f}{to}{high:.{digits}f}"


def small_rate(estimate: Estimate | Mapping[str, Any] | None) -> str:
    """Write a small probability with two figures, since a long job turns on them."""
    if estimate is None:
        return "unknown"
    known = msgspec.convert(estimate, Estimate)
    return f"{_percent(known.value)}% ({_percent(known.low or 0)} to {_percent(known.high or 0)})"


def _percent(share: float) -> str:
    if 0 < share < 1e-6:
        return "<0.0001"
    return f"{100 * share:.1f}" if share >= 0.01 else f"{100 * share:.2g}"


def points(gain: Estimate, sign: int = 1) -> str:
    low, high = sorted(100 * sign * (end or 0) for end in (gain.low, gain.high))
    words = f"{100 * sign * gain.value:+z.1f} points"
    return words if high - low < 0.05 else f"{words} ({low:z.1f} to {high:z.1f})"


def probability(chance: float) -> str:
    """Write a chance rounded down, so that 94.8% never reads as the 95% that a verdict needs."""
    if not 0.01 <= chance <= 0.99:
        return "over 99%" if chance > 0.99 else "under 1%"
    return f"{math.floor(100 * chance + 1e-9)}%"


def nats(tax: Estimate, unit: str = "") -> str:
    spread = "" if tax.low == tax.high else f" ({tax.low:z.3f} to {tax.high:z.3f})"
    return f"{tax.value:z.3f}{unit}{spread}"


def crossover_words(depth: Estimate) -> str:
    until = "or more" if depth.high is None else f"to {depth.high:,}"
    return f"{depth.value:,} steps" + ("" if depth.low == depth.high else f" ({depth.low:,} {until})")


def bracketed(estimate: Estimate | None, form: str = ".3f") -> str:
    """Write an estimate as the paper's tables do: 0.322 [0.230, 0.421]."""
    if estimate is None:
        return "-"
    low, high = ("unbounded" if end is None else format(end, form) for end in (estimate.low, estimate.high))
    return f"{estimate.value:{form}} [{low}, {high}]"


def saving(saved: Estimate) -> str:
    """Return a share of a bill with its interval, as in 9% (6 to 13)."""
    low, high = (100 * (end or 0) for end in (saved.low, saved.high))
    digits = int(max(abs(low), abs(high)) < 10)
    ends = f"{low:z.{digits}f}", f"{high:z.{digits}f}"
    spread = "" if ends[0] == ends[1] else f" ({ends[0]} to {ends[1]})"
    return f"{100 * saved.value:z.{digits}f}%{spread}"


def saved(share: float) -> str:
    return "over 99%" if share > 0.99 else f"{share:.0%}"


def score_words(score: Estimate, width: float) -> str:
    """Return a score with its interval, to about a thousandth of the range."""
    digits = 3 if width <= 1 else 2 if width <= 10 else 1
    return f"{score.value:.{digits}f} ({score.low or 0:.{digits}f} to {score.high or 0:.{digits}f})"
