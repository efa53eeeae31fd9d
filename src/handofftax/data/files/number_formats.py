"""A workbook's cell as text. Its number format says whether it is a date, a percentage or a padded code."""

import re
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import Any

# These built-in formats are East Asian dates and times, which openpyxl takes for plain numbers.
_EAST_ASIAN_DATES = frozenset((*range(27, 37), *range(50, 59)))
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')


def text_of(cell: Any) -> str:
    """Return what an openpyxl cell shows.

    A format that only rounds or decorates is ignored, so no digit is lost.
    """
    from openpyxl.utils.datetime import from_excel
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, str):
        return str(unescape(value))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        if cell.style_array.numFmtId not in _EAST_ASIAN_DATES or value < 0:
            return _number(float(value), cell.number_format)
        value = from_excel(value, cell.parent.parent.epoch)
    return _moment(value)


def _number(value: float, code: str) -> str:
    if code == "General":
        return _digits(value)
    if "%" in _LITERAL.sub("", code).partition(";")[0]:
        return f"{_digits(100 * value)}%"
    mask = re.sub(r'[\\"]|;@$', "", code)
    return _padded(mask, value) if re.fullmatch(r"0[0 -]*0", mask) else _digits(value)


def _digits(value: float) -> str:
    """Return the fifteen digits that a spreadsheet keeps, so that 0.1 + 0.2 is 0.3."""
    return f"{Decimal(repr(value).removesuffix('.0') if value.is_integer() else f'{value:.15g}'):f}"


def _padded(mask: str, value: float) -> str:
    digits = _digits(value).zfill(places := mask.count("0"))
    return mask.replace("0", "{}").format(*digits) if digits.isdigit() and len(digits) == places else digits


def _moment(value: datetime | time | timedelta) -> str:
    if not isinstance(value, timedelta):
        return str(value).removesuffix(" 00:00:00")
    minutes, seconds = divmod(abs(value).total_seconds(), 60)
    clock = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    return f"-{clock}" if value < timedelta() else clock
