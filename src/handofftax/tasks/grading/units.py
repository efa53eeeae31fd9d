"""The units that an answer may leave out, but not change."""

import re

_SPELLINGS = """
$,us$,usd,dollar  €,eur,euro  £,gbp  ¥,jpy,yen  chf,franc  cent,¢  %  °,degree  unit
kg,kilogram,kilo  g,gram  mg,milligram  lb  pound  oz,ounce  ml,milliliter,millilitre  l,liter,litre  gallon
km,kilometer,kilometre  m,meter,metre  cm,centimeter,centimetre  mm,millimeter,millimetre
ft,foot,feet  inch,inches  yd,yard  mile  mph  km/h  m/s
s,sec,second  min,minute  h,hr,hour  day  week  month  year
"""
_NAMES = {each: group.split(",")[0] for group in _SPELLINGS.split() for each in group.split(",")}
_EITHER = {"pound": {"£", "lb"}}
_SPELLED = "|".join(re.escape(each) for each in sorted(_NAMES, key=len, reverse=True) if each not in "ghlms")
AFTER = rf"(?: ?(?:square |cubic )?({_SPELLED})s?| ([ghlms]))(?![a-z])(?: ?\^[23])?"
"""The pattern of a unit after a number. `5m` and `1990s` have none."""
BEFORE = r"(us\$|[$€£¥]|usd|eur|gbp|chf|jpy)? ?"


def named(*spellings: str) -> set[str]:
    return {name for each in spellings if each for name in _EITHER.get(each, {_NAMES[each]})}


def among(text: str) -> set[str]:
    """Return the units that stand beside the numbers of a text in lower case."""
    found = re.findall(rf"\d{AFTER}|([$€£¥]) ?\d", text)
    return named(*(each for spellings in found for each in spellings)) - {"unit"}


def asked_for(question: str) -> set[str]:
    """Return the units in which a question wants its answer, as in "How many minutes" or "in dollars"."""
    return named(*re.findall(rf"\b(?:how many|in) ({_SPELLED})s?\b", question.casefold())) - {"unit"}
