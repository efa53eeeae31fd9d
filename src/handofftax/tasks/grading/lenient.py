"""An answer's meaning apart from its form: a number however written, a date, an option, or plain words."""

import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from datetime import datetime
from fractions import Fraction
from functools import lru_cache
from string import ascii_uppercase

from handofftax.core.numbers import DecimalMark, plain, ungrouped
from handofftax.tasks.grading.replies import boxed

_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_TYPOGRAPHY = str.maketrans(
    {"⁄": "/", "–": "-", "‐": "-", "。": ".", "“": '"', "”": '"', "‘": "'", "π": "\\pi ", "√": "\\sqrt "}
)
_LATEX = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\(?:text|textbf|mathrm|mathbf|mbox|operatorname)\s*\{([^{}]*)\}", r" \1 "),
        (r"\\(?:left|right|displaystyle)\b|\\[!()\[\]]|\^\s*\{?\\circ\}?", ""),
        (r"\\[,;: ]", " "),
        (r"\\([%$])", r"\1"),
        (r"\{,\}", ","),
        (r"\\[dt]frac", r"\\frac"),
        (r"\\frac\s*(\w)", r"\\frac{\1}"),
        (r"(\\frac\{[^{}]*\})\s*(\w)", r"\1{\2}"),
        (r"\\sqrt\s*(\d+|\w)", r"\\sqrt{\1}"),
        (r"\\frac\s*\{\s*(-?[\w.]+|\\pi\s*)\}\s*\{\s*([\w.]+)\}", r" \1/\2"),
        (r"\^\{(-?\w+)\}", r"^\1"),
    )
]
_WRAPPED = re.compile(
    r"(\*{1,2}|__|`{1,3}|\"|'|\${1,2})(.+)\1|[<「『《](.+)[>」』》]|\(([^\W\d]{2}[\w ]*)\)", re.DOTALL
)
_MONEY = r"(?:us\$|r\$|[$€£¥₹₩₽]|usd|eur|gbp|chf|jpy)"
_DIGITS = r"(?:\d+(?:[.,_']\d+| \d{3}(?!\d))*|\.\d+)(?:e[-+]?\d{1,3})?"
_NUMBER = re.compile(
    rf"(?P<sign>[-+]?) ?{_MONEY}? ?(?P<inner>-?)(?:(?P<whole>\d+) +(?=\d+/))?(?P<digits>{_DIGITS})"
    rf"(?: ?/ ?(?P<under>\d+))? ?(?P<scale>thousand|million|billion|trillion)? ?(?:{_MONEY}|%|°)?",
    re.ASCII,
)
_AMONG_WORDS = re.compile(
    rf"(?<![\w.,^/\\{{(+*-])-?{_MONEY}?{_DIGITS}(?:/\d+)?(?: (?:thousand|million|billion|trillion))?%?"
    r"(?![\w^/}]|[.,]\d| ?[\\(+*!]\S)",
    re.ASCII,
)
_SCALES = {None: 1, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_TEENS = "sixteen seventeen eighteen nineteen twenty"
_IN_WORDS = {word: Fraction(value) for value, word in enumerate(f"{_SMALL} {_TEENS}".split())}
_UNIT = re.compile(r"(?<=\d)(?: ?(?:[kcm]m|[km]g|ml|ft|lbs?|oz|mph|km/h|m/s|min|hrs?)| [mgs])(?:\^[23])?$")
_YES, _NO = ("true", "y", "wahr", "vrai"), ("false", "n", "falsch", "faux")
_YES_OR_NO = dict.fromkeys(_YES, "yes") | dict.fromkeys(_NO, "no")
_HEDGE = re.compile(r"\b(?:or|not|no|never|than|least|most|between|minus|negative)\b|n't|[<>≤≥≠±]")
_DATES = (
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y-%m-%d 00:00:00",
    "%d.%m.%Y",
    "%d %B %Y",
    "%d %b %Y",
    "%B %d %Y",
    "%b %d %Y",
)
_EXPLAINED = re.compile(r"\s*\n|(?:(?<=[^\W\d]{4})[.!] |,? because | - | ?— ?)(?=\S+ \S+ \S)| \([^()]{3,}\)$")
_INTRODUCED = re.compile(
    r"(?:the [\w' ]{1,60}?|it|this|that|i think it)(?: is| was| are|'s):? (.+)"
    r"|(?:\w+:|i(?: would|'d)? (?:choose|pick|say)) (.+)"
)
_DESCRIBED = re.compile(r"([\w' ]{1,60}?) (?:is|was) the (?!wrong|worst|opposite)[\w' ]+")
_OPTION = re.compile(
    r"(?:(?:option|choice|选项) ?)?[(\[]?([a-z])(?:[)\].:,、]\W*(.*)| - (.*)| (\(.*))?", re.DOTALL
)


@lru_cache(maxsize=4096)
def bare(text: str) -> str:
    """In lower case, without typography, LaTeX's layout, or the quotes and stops around it."""
    if not text.isascii():
        text = re.sub("[⁰¹²³⁴-⁹⁻]+", lambda power: f"^{power[0].translate(_RAISED)}", text)
        text = plain(re.sub("(?=[¼-¾⅐-⅞])", " ", text)).translate(_TYPOGRAPHY)
    text = text.casefold()
    if "\\" in text or "{" in text:
        text = boxed(text) or text
        for pattern, replacement in _LATEX:
            text = pattern.sub(replacement, text)
    text = re.sub(r"[ \t]+", " ", text)
    for _ in range(4):
        # After a digit, `!` is a factorial.
        text = re.sub(r"(?<=[^\s.])(?:\.|(?<=\D\D)!{1,3})$", "", text.strip())
        if not (wrapped := _WRAPPED.fullmatch(text)):
            break
        text = wrapped[2] or wrapped[3] or wrapped[4]
    return text.strip()


@lru_cache(maxsize=4096)
def number(text: str, mark: DecimalMark = ".") -> Fraction | None:
    """Of `bare` text that is one number. `mark` settles only what could be read either way, as `1,234`."""
    if len(text) > 100 or not (found := _NUMBER.fullmatch(text)):
        return _IN_WORDS.get(text)
    digits, _, power = found["digits"].partition("e")
    read = ungrouped(digits, mark) or ungrouped(digits, "," if mark == "." else ".")
    if read is None or not (under := int(found["under"] or 1)):
        return None
    size = int(found["whole"] or 0) + Fraction(f"{read}e{power or 0}") / under
    return size * _SCALES[found["scale"]] * (-1 if "-" in found["sign"] + found["inner"] else 1)


def number_among_words(text: str, *, marked: bool) -> str:
    """The number that `6 jars` or `x = 6` states; else the text. An answer that hedges states none.

    Where nothing `marked` the answer, the text is a working, and its last number is taken.
    """
    sentences = [each for each in re.split(r"\n|(?<=[^\W\d][.!]) ", text) if marked or re.search(r"\d", each)]
    last = _UNIT.sub("", sentences[0 if marked else -1]) if sentences else ""
    before, _, rest = last.rpartition("=")
    found = _AMONG_WORDS.findall(rest.replace("**", " ").replace("$", ""))
    if not found or _HEDGE.search(last):
        return text
    if marked and (
        len(re.findall(_DIGITS, rest)) > 1 or "=" in before or re.search(r"\\|\d!|[+×÷^]| [-*/] ", rest)
    ):
        return text
    return str(found[-1])


@lru_cache(maxsize=4096)
def meaning(text: str, mark: DecimalMark = ".") -> Hashable:
    """Of `bare` text. Two that a reader would call the same are equal."""
    if (value := number(text, mark)) is not None:
        return value
    if len(text) < 30 and re.search(r"\d{4}", text):
        day = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b|,| of\b", "", text)
        for form in _DATES:
            with suppress(ValueError):
                return datetime.strptime(day, form).date()
    words = re.sub(r"^(?:the|an?) (?=[^\W\d]{3})", "", text)
    words = re.sub(r"(?<=[^\W\d]{2})[-,.](?=[^\W\d]{2})|(?<=[^\W\d]{2}),|(?<=[^\W\d])\.(?= )", " ", words)
    words = re.sub(r"(?<=[^\W\d])['.](?=[^\W\d])|\*\*|[\"$]", "", words)
    # Only between two words, or two numbers, does a space mean anything.
    words = re.sub(r"(?<=\W) | (?=\W)|(?<=\d) (?=\D)", "", " ".join(words.split()))
    return _YES_OR_NO.get(words, words) or text


def gist(text: str) -> str:
    """Of `bare` text: without the words that lead up to the answer, or that explain it."""
    head = bare(_EXPLAINED.split(text, maxsplit=1)[0])
    if re.search(r"\b(?:or|but|actually|however)\b", text.removeprefix(head)[:40]):
        return text
    if verdict := re.match(r"(yes|no|true|false)[,.] (?!(?:yes|no|true|false)\b)", head):
        return verdict[1]
    if introduced := _INTRODUCED.fullmatch(head):
        return bare(introduced[1] or introduced[2])
    subject = None if _HEDGE.search(head) else _DESCRIBED.fullmatch(head)
    return subject[1] if subject else head


def without_dressing(target: str) -> str:
    """Of a `bare` target such as `x = 5` or `5 kg`, the number, which is answer enough."""
    return _UNIT.sub("", re.sub(r"^[a-z] ?= ?", "", target))


def option_chosen(text: str, options: Sequence[str], mark: DecimalMark = ".") -> str | None:
    """Of `bare` text: the letter of the option that it names, by letter or in full; or several letters."""
    letters = ascii_uppercase[: len(options) or None]
    meanings = [meaning(bare(option), mark) for option in options]
    for said in (text, gist(text), bare(text.rpartition("\n")[2])):
        said = said.replace("**", "")
        named = [
            letter for letter, each in zip(letters, meanings, strict=False) if each == meaning(said, mark)
        ]
        if len(said) > 1 and len(named) == 1:
            return named[0]
        parts = re.split(r"\band\b|[\s,、()\[\]\"']", said)
        # Letters that are run together may be a word, so they must be in order.
        listed = "".join(sorted(parts) if max(map(len, parts)) == 1 else parts).upper()
        if listed and listed == "".join(letter for letter in letters if letter in listed):
            return listed
        if (found := _OPTION.fullmatch(said)) and (letter := found[1].upper()) in letters:
            rest = found[2] or found[3] or found[4] or ""
            hedged = re.match(r"(?:or|and) \W?[a-z]\b|[a-z]\W*$", rest) and bare(rest) not in map(
                bare, options
            )
            return None if hedged else letter
        if len(named) == 1:
            return named[0]
        if said[1:2] == " " and (said[0].upper(), meaning(said[2:], mark)) in zip(
            letters, meanings, strict=False
        ):
            return said[0].upper()
    return None
