"""Numbers and yes-or-no values as people type them."""

import math
import re
import unicodedata
from typing import Literal

from handofftax.core.errors import BadInput

DecimalMark = Literal[".", ","]

_POWERS = {"": 0, "k": 3, "m": 6, "b": 9, "g": 9, "%": -2}
_SPELLED = re.compile(
    r"(?P<sign>[-+]?)\$?(?P<digits>[\d.,][\d.,_' ]*?)(?:e(?P<exponent>[-+]?\d{1,3}))?"
    r" ?(?P<suffix>[kmbg%]?) ?(?:tokens?|toks?|usd|\$)?",
    re.ASCII,
)
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,_' ])\d{3}(?:\1\d{3})*|[1-9]\d?(?:,\d\d)+,\d{3}", re.ASCII)
_YES = "true yes y t pass passed correct c right success succeeded ok solved resolved wahr vrai ✓ ✅"
_NO = "false no n f fail failed failure incorrect i wrong refusal unsolved unresolved falsch faux ✗ ❌"
_FLAGS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)
_MISSING = frozenset(["", "na", "n/a", "nan", "null", "none", "nil", "-", "--", "—", "#n/a", "<na>", "\\n"])


def plain(text: str) -> str:
    """Return the text without outer spaces, letter case or typographic forms."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'")
    return text.strip().casefold()


def is_missing(value: object) -> bool:
    if isinstance(value, str):
        return plain(value) in _MISSING
    return value is None or (isinstance(value, float) and math.isnan(value))


def parse_number(text: str, decimal_mark: DecimalMark | None = None) -> float:
    """Read a number such as `32k`, `10M`, `12,000`, `1 234,5`, `0,02`, `5%` or `5e-6`.

    With no `decimal_mark`, a lone point is a decimal point, and a lone comma is one only where it cannot be
    separating thousands.
    """
    number = try_number(text, decimal_mark)
    if number is None:
        raise BadInput(f"{text[:60]!r} is not a number. Write it like 12000, 12,000, 32k or 0.02.")
    return number


def try_number(text: str, decimal_mark: DecimalMark | None = None) -> float | None:
    if text.isdigit() and text.isascii() and len(text) < 30:
        return float(text)
    match = _SPELLED.fullmatch(plain(text).removesuffix(".")) if len(text) < 80 else None
    if not match:
        return None
    digits = ungrouped(match["digits"], decimal_mark or _likely_mark(match["digits"]))
    if digits is None:
        return None
    power = int(match["exponent"] or 0) + _POWERS[match["suffix"]]
    number = float(f"{match['sign']}{digits}e{power}")
    return number if math.isfinite(number) else None


def ungrouped(digits: str, mark: DecimalMark) -> str | None:
    """Return digits as Python reads them, so that `1.234,5` gives `1234.50`.

    The result is None if the digits make no sense under this mark.
    """
    whole, _, fraction = digits.partition(mark)
    if not (whole.isdigit() or _GROUPED.fullmatch(whole) or (fraction and not whole)):
        return None
    if fraction and not fraction.isdigit():
        return None
    return f"{''.join(filter(str.isdigit, whole))}.{fraction}0"


def _likely_mark(digits: str) -> DecimalMark:
    if "," in digits and "." in digits:
        return "," if digits.rindex(",") > digits.rindex(".") else "."
    if "," in digits:
        return "." if _GROUPED.fullmatch(digits) else ","
    return "," if digits.count(".") > 1 else "."


def parse_flag(value: object) -> bool | None:
    """Read true, yes, PASS, 1.0 and their opposites, and return None for anything else."""
    if isinstance(value, str):
        word = plain(value).removesuffix(".").removesuffix(" answer")
        if word in _FLAGS:
            return _FLAGS[word]
        value = try_number(word)
    return bool(value) if isinstance(value, int | float) and value in (0, 1) else None
