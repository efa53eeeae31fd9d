"""One number of the paper's, beside ours."""

import operator
from collections.abc import Callable
from decimal import Decimal

from msgspec import Struct


class Check(Struct, frozen=True, kw_only=True):
    name: str
    paper: float
    ours: float | None
    """None for a depth that is never reached."""
    agrees: bool
    section: str = ""
    printed: str = ""
    """The paper's value with its own digits."""
    note: str = ""


def rounds_to(name: str, printed: str, ours: float | None, note: str = "", *, slack: float = 0.0) -> Check:
    """Return a check that agrees when our value, rounded to the printed digits, is the printed one.

    `slack` is how far ours could move within the rounding of the printed values that it comes from.
    """
    reach = (0.5 * 10.0 ** int(Decimal(printed).as_tuple().exponent) + slack) * (1 + 1e-9)
    if slack:
        note = f"From printed values, whose rounding can move it by {slack:.1g}."
    return _check(name, printed, "", ours, lambda value, paper: abs(value - paper) <= reach, note)


def at_most(name: str, printed: str, ours: float, note: str = "") -> Check:
    """Return a check of an upper bound that the paper claims."""
    return _check(name, printed, "<= ", ours, operator.le, note)


def _check(
    name: str, printed: str, sign: str, ours: float | None, agree: Callable[[float, float], bool], note: str
) -> Check:
    paper = int(printed) if printed.isdecimal() else float(printed)
    if ours is not None:
        ours = int(ours) if isinstance(paper, int) and float(ours).is_integer() else float(ours)
    agrees = ours is not None and bool(agree(ours, paper))
    return Check(name=name, paper=paper, ours=ours, agrees=agrees, printed=sign + printed, note=note)
