"""An answer's meaning apart from its form: a number however written, a date, or plain words."""

import re
from collections.abc import Hashable
from fractions import Fraction
from functools import lru_cache

from handofftax.core.numbers import DecimalMark, plain, ungrouped
from handofftax.tasks.grading import dates, units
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
        (r"([_^])\{(-?\w+)\}", r"\1\2"),
        (r"\\times\b", "×"),
    )
]
_WRAPPED = re.compile(
    r"(\*{1,2}|__|`{1,3}|\"|'|\${1,2})(.+)\1|[<「『《](.+)[>」』》]|\(([^\W\d]{2}[\w ]*)\)", re.DOTALL
)
_MONEY = r"(?:us\$|r\$|[$€£¥₹₩₽]|usd|eur|gbp|chf|jpy)"
DIGITS = r"(?:\d+(?:[.,_']\d+| \d{3}(?!\d))*|\.\d+)(?:e[-+]?\d{1,3})?"
_NUMBER = re.compile(
    rf"(?P<sign>[-+]?) ?{_MONEY}? ?(?P<inner>-?)(?:(?P<whole>\d+) +(?=\d+/))?(?P<digits>{DIGITS})"
    rf"(?: ?/ ?(?P<under>\d+))? ?(?P<scale>thousand|million|billion|trillion)? ?(?:{_MONEY}|%|°)?",
    re.ASCII,
)
_AMONG_WORDS = re.compile(
    rf"(?<![\w.,^/\\{{(+*-])-?{_MONEY}?{DIGITS}(?:/\d+)?(?: (?:thousand|million|billion|trillion))?%?"
    r"(?![\w^/}]|[.,]\d| ?[\\(+*!]\S)",
    re.ASCII,
)
_CHANGED_BEFORE = re.compile(
    r"(?:\b(?:than|over|under|least|most|minus|negative|half of|twice|sqrt|root of|log)|\\[a-z]+"
    r"|[+×÷]|(?:[\d)]|\b[a-z]) [-*/]) $"
)
_NOT_ALONE = re.compile(r"(?:\b(?:before|after)|\d(?:,| and(?: [a-z] ?=)?)) -?[\d.]+\W*$")
_CHANGED_AFTER = re.compile(r" (?:(?:pi|squared|cubed|hundred|bce?|and a half)\b|[-+*/×÷] )")
_QUANTITY = re.compile(rf"{units.BEFORE}({DIGITS})(?:{units.AFTER})?", re.ASCII)
_CODE = re.compile(r"0\d{3,}", re.ASCII)
_SCALES = {None: 1, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_TEENS = "sixteen seventeen eighteen nineteen twenty"
IN_WORDS = {word: Fraction(value) for value, word in enumerate(f"{_SMALL} {_TEENS}".split())}
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
IN_WORDS |= {
    f"{tens}-{word}".removesuffix("-zero"): Fraction(10 * ten + one)
    for ten, tens in enumerate(_TENS.split(), 2)
    for one, word in enumerate(_SMALL.split()[:10])
}
_UNIT = re.compile(rf"(?<=\d)(?! ?%){units.AFTER}$")
_YES, _NO = ("true", "y", "wahr", "vrai", "ja", "oui"), ("false", "n", "falsch", "faux", "nein", "non")
_YES_OR_NO = dict.fromkeys(_YES, "yes") | dict.fromkeys(_NO, "no")
HEDGE = re.compile(r"\b(?:or|not|cannot|no|never|neither|doubt|between|wrong|incorrect)\b|n't|[<>≤≥≠±]")
_EXPLAINED = re.compile(
    r"(?<!\s)\s*\n|(?:(?<=[^\W\d]{4})[.!] |,? because | - | ?— ?)(?=\S+ \S+ \S)| \([^()]{3,}\)$"
)
_INTRODUCED = re.compile(
    r"(?:(?:the|this|that) (?!wrong|incorrect)[\w' ]{1,60}?|it|this|that|i think it)"
    r"(?: w(?:as|ere) (?:\w+e[dn]|sung|made|built|won) by| is| was| are| would be|'s):? (.+)"
    r"|(?:\w+:|i(?: would|'d)? (?:choose|pick|say|(?:classify|label) [\w ]{1,20} as)) (.+)"
)
_DESCRIBED = re.compile(r"([\w' ]{1,60}?) (?:is|was) the (?!wrong|worst|opposite)[\w' ]+")
_JOINING = (
    "the a an is was are were has had have been be by to in on at of for from as it its s went called named"
)


@lru_cache(maxsize=4096)
def bare(text: str) -> str:
    """Return the text in lower case, without typography, LaTeX's layout, or outer quotes and stops."""
    if not text.isascii():
        text = re.sub("[⁰¹²³⁴-⁹⁻]+", lambda power: f"^{power[0].translate(_RAISED)}", text)
        text = re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text)
        text = plain(re.sub("(?=[¼-¾⅐-⅞])", " ", text)).translate(_TYPOGRAPHY)
    text = text.casefold()
    if "\\" in text or "{" in text:
        text = boxed(text) or text
        for pattern, replacement in _LATEX:
            text = pattern.sub(replacement, text)
    text = re.sub(r"(?<=\d) ?per ?cent\b", "%", re.sub(r"[ \t]+", " ", text))
    text = re.sub(r"(?<=\d) ?[×*] ?10\^(?=-?\d)", "e", text) if "10^" in text else text
    for _ in range(4):
        # After a digit, `!` is a factorial.
        text = re.sub(r"(?<=[^\s.])(?:\.|(?<=\D\D)!{1,3})$", "", text.strip())
        if not (wrapped := _WRAPPED.fullmatch(text)):
            break
        text = wrapped[2] or wrapped[3] or wrapped[4]
    return text.strip()


@lru_cache(maxsize=4096)
def number(text: str, mark: DecimalMark = ".") -> Fraction | None:
    """Read `bare` text that is one number. `mark` settles only what could be read either way, as `1,234`."""
    if len(text) > 100 or not (found := _NUMBER.fullmatch(text)):
        return IN_WORDS.get(text)
    digits, _, power = found["digits"].partition("e")
    read = ungrouped(digits, mark) or ungrouped(digits, "," if mark == "." else ".")
    if read is None or not (under := int(found["under"] or 1)):
        return None
    size = int(found["whole"] or 0) + Fraction(f"{read}e{power or 0}") / under
    return size * _SCALES[found["scale"]] * (-1 if "-" in found["sign"] + found["inner"] else 1)


def sentences_of(text: str) -> list[str]:
    return re.split(r"\n|(?<=[^\W\d][.!]) |(?<=\d[.!]) (?=[^\W\d])", text)


def number_among_words(text: str, asked: str, *, marked: bool) -> str:
    """Return the number that `6 jars` or `x = 6` states, or else the text. An answer that hedges states none.

    Where nothing `marked` the answer, the text is a working. Of its last sentence's numbers, the one in bold
    is taken, or else the last that was not given in what was `asked`.
    """
    sentences = sentences_of(text)
    if not marked and number(bare(sentences[0])) is not None and text[len(sentences[0]) :][:2] == "\n\n":
        return bare(sentences[0])
    if not marked:
        sentences = [each for each in sentences if re.search(r"\d", each)][-1:] or sentences[-1:]
    word, _, thing = (last := sentences[0]).partition(" ")
    if word in IN_WORDS and thing.isalpha() and (thing in asked or _UNIT.search(f"1 {thing}")):
        last = f"{IN_WORDS[word]} {thing}"
    last = _UNIT.sub("", last).replace("$", "")
    before, equals, rest = last.rpartition("=")
    start, line = len(before + equals), last.replace("**", "\0\0")
    found = list(_AMONG_WORDS.finditer(line, start))
    if not found or HEDGE.search(last):
        return text
    if marked and (
        len(re.findall(DIGITS, rest)) > 1 or "=" in before or re.search(r"\\|\d!|[+×÷^]| [-*/] ", rest)
    ):
        return text
    given = set(re.findall(DIGITS, asked)) if len(found) > 1 else set()
    spans = [each.span() for each in re.finditer("\0\0.*?\0\0", line) if "step" not in each[0]]
    bold = [each for each in found[-9:] if any(begin < each.start() < end for begin, end in spans)]
    stated = (bold or [each for each in found if each[0] not in given] or found)[-1]
    lead, trail = (part.replace("\0", "") for part in (line[: stated.start()], line[stated.end() :]))
    changed = _CHANGED_BEFORE.search(lead[-30:]) or _CHANGED_AFTER.match(trail)
    return text if changed or _NOT_ALONE.search(sentences[0][-60:]) else stated[0]


def units_differ(said: str, wanted: str, mark: DecimalMark = ".") -> bool:
    """Return whether two `bare` texts both give a unit with the wanted number, and not the same one."""
    if not (own := _QUANTITY.fullmatch(wanted.removeprefix("-"))) or not (
        unit := units.named(own[1], own[3], own[4])
    ):
        return False
    given = [
        units.named(before, after, short)
        for before, digits, after, short in _QUANTITY.findall(said)
        if number(own[2], mark) in (number(digits, mark), number(digits))
    ]
    return any(given) and not any(unit & each for each in given)


def is_code(text: str) -> bool:
    """Return whether the text is a code, such as the postcode `02134`, whose zeros count.

    A contest's answer `025` is only a number.
    """
    return bool(_CODE.fullmatch(text))


@lru_cache(maxsize=4096)
def meaning(text: str, mark: DecimalMark = ".") -> Hashable:
    """Return the meaning of `bare` text, which is equal for two that a reader would call the same."""
    if is_code(text):
        return text
    if (value := number(text, mark)) is not None:
        return value
    if (when := dates.moment(text)) is not None:
        return when
    words = re.sub(r"^(?:the|an?) (?=[^\W\d]{3})", "", text).replace(" & ", " and ")
    words = re.sub(r"(?<=[^\W\d]{2})[-,._](?=[^\W\d]{2})|(?<=[^\W\d]{2}),|(?<=[^\W\d])\.(?= )", " ", words)
    words = re.sub(r"(?<=[^\W\d])['.](?=[^\W\d])|\*\*|[\"$]", "", words)
    # Only between two words, or two numbers, does a space mean anything.
    words = re.sub(r"(?<=\W) | (?=\W)|(?<=\d) (?=\D)", "", " ".join(words.split()))
    return _YES_OR_NO.get(words, words) or text


def gist(text: str, asked: str = "") -> str:
    """Return `bare` text less words that lead up to the answer, explain it or repeat the question."""
    head = bare(_EXPLAINED.split(text, maxsplit=1)[0])
    if re.search(r"\b(?:or|but|actually|however)\b", text.removeprefix(head)[:40]):
        return text
    verdict = r"(yes|no|true|false)(?:[,.!:;] | ?— ?| - | (?=it |they ))(?!(?:yes|no|true|false)\b)"
    if found := re.match(verdict, head.replace("**", "")):
        return found[1]
    head = re.sub(r"^\*\*(\w+:)\*\*", r"\1", head)
    if introduced := _INTRODUCED.fullmatch(head):
        return bare(introduced[1] or introduced[2])
    if HEDGE.search(head):
        return head
    if len(parts := head.split("**")) == 3 and not parts[2]:
        return bare(parts[1])
    return subject[1] if (subject := _DESCRIBED.fullmatch(head)) else _beyond(head, asked)


def is_explained(text: str) -> bool:
    """Return whether `gist` would drop the end of this `bare` text as an explanation."""
    return bool(_EXPLAINED.search(text))


def _beyond(sentence: str, asked: str) -> str:
    """Return what a sentence that restates the question adds to it."""
    question = re.split(r"[.!?] |\n", (asked.rpartition("?")[0] or asked.rstrip(". \n"))[-300:])[-1]
    joining, own = set(_JOINING.split()), re.findall(r"\w+", question.casefold())
    known, words = {*joining, *own}, sentence.split()
    new = [place for place, word in enumerate(words) if not set(re.findall(r"\w+", word) or "?") <= known]
    if not new or len(repeated := words[: new[0]] + words[new[-1] + 1 :]) < 3:
        return sentence
    # In another order, the same words may say the opposite.
    order = [own.index(word) for word in re.findall(r"\w+", " ".join(repeated)) if word not in joining]
    return bare(" ".join(words[new[0] : new[-1] + 1])) if order and order == sorted(order) else sentence


def moment_among_words(text: str) -> str:
    """Return the one date or time that a sentence gives, or else the text."""
    found = [each[0] for each in dates.MOMENT.finditer(text[:300])]
    is_bound = re.search(r"\b(?:before|after|than)\b", text)
    return found[0] if len(found) == 1 and not is_bound and not HEDGE.search(text) else text


def without_dressing(target: str) -> str:
    """Return the number in a `bare` target such as `x = 5` or `5 kg`, which is answer enough."""
    return _UNIT.sub("", re.sub(r"^[a-z] ?(?:=|\\in\b) ?", "", target))
