"""A limit in tokens, money or time, and how it is typed."""

import math
import re
from dataclasses import dataclass

from handofftax.core.errors import BadInput
from handofftax.core.numbers import parse_number

_SECONDS = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600}
_AMOUNT = re.compile(
    r"(?P<dollar>\$?)\s*(?P<number>[\d.,_]+(?:e\d+)?\s*(?:[kmb](?![a-z]))?)\s*(?P<unit>[a-z$]*)"
)


@dataclass(frozen=True)
class Budget:
    """A ceiling on one of tokens in and out, dollars, or seconds of this invocation.

    With none, there is no ceiling.
    """

    tokens: int | None = None
    usd: float | None = None
    seconds: float | None = None

    def __str__(self) -> str:
        if self.usd is not None:
            return f"{self.usd:g}usd"
        if self.seconds is not None:
            return f"{self.seconds / 60:g}min" if self.seconds % 60 == 0 else f"{self.seconds:g}s"
        if self.tokens is None:
            return "none"
        size, unit = next(u for u in ((10**6, "M"), (10**3, "k"), (1, "")) if self.tokens % u[0] == 0)
        return f"{self.tokens // size}{unit}"


def parse_budget(given: str | int) -> Budget:
    """Read a budget such as `10M`, `500k`, `5usd`, `$5`, `5min`, `90s` or `2h`."""
    amount = _AMOUNT.fullmatch(str(given).strip().lower())
    try:
        number = parse_number(amount["number"].replace("_", "").upper()) if amount else 0
    except BadInput as error:
        raise BadInput(f"{given!r} is not a budget: {error.message}") from None
    if amount and number > 0 and math.isfinite(number):
        unit = amount["unit"] if amount["unit"] == "s" else amount["unit"].removesuffix("s")
        if unit in ("usd", "$", "dollar") or (amount["dollar"] and not unit):
            return Budget(usd=number)
        if unit in _SECONDS and not amount["dollar"]:
            return Budget(seconds=number * _SECONDS[unit])
        if unit in ("", "token") and number >= 1:
            return Budget(tokens=int(number))
    raise BadInput(f"{given!r} is not a budget. Give tokens (10M, 500k), money (5usd) or time (5min).")
