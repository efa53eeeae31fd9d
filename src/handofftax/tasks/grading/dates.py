"""A day, a time of day, or both, however they are written."""

import re
from contextlib import suppress
from datetime import date, datetime, time

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_ORDINAL = r"\d\d?(?:st|nd|rd|th)?"
_DAY = (
    r"\d{4}[-/年]\d\d?[-/月]\d\d?日?|\d\d?[-/.]\d\d?[-/.]\d{4}"
    rf"|{_ORDINAL}(?: of |\.? |-){_MONTH}(?:,? |-)\d{{4}}|{_MONTH} {_ORDINAL},? \d{{4}}"
    rf"|\d\d?-{_MONTH}-\d\d"
)
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d))?(?: ?(?P<half>[ap])\.?m\b)?"
MOMENT = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?<![\d:])(?=\w)(?P<day>{_DAY})?"
    rf"(?:(?(day)(?:t|,? at |,? )){_CLOCK}|(?(day)|(?!)))(?![\d:])"
)


def moment(text: str) -> date | time | None:
    """Read `bare` text as a date or a time. `03/04/2025` gives None, since it could be either of two days."""
    if len(text) > 60 or not (found := MOMENT.fullmatch(text)):
        return None
    with suppress(ValueError):
        hour = int(found["hour"] or 0)
        if found["half"]:
            hour = hour % 12 + 12 * (found["half"] == "p")
        clock = time(hour, int(found["minute"] or 0), int(found["second"] or 0))
        if not found["day"]:
            return clock
        return _day(found["day"]) if clock == time() else datetime.combine(_day(found["day"]), clock)
    return None


def year_of(digits: str) -> int:
    """Return a year, reading two digits as spreadsheets read them."""
    return int(digits) + (0 if len(digits) > 2 else 2000 if digits < "30" else 1900)


def _day(text: str) -> date:
    numbers = [int(each) for each in re.findall(r"\d+", text)]
    if month := re.search(_MONTH, text):
        return date(
            year_of(re.findall(r"\d+", text)[1]), datetime.strptime(month[0][:3], "%b").month, numbers[0]
        )
    if text[:4].isdigit():
        return date(*numbers)
    first, second, year = numbers
    if "." in text or first > 12 or first == second:
        return date(year, second, first)
    if second > 12:
        return date(year, first, second)
    raise ValueError(text)
