"""Reasons for a comparison to say that it cannot tell. All texts here are `bare`, unless a name says raw."""

import re
from collections.abc import Iterable, Iterator
from fractions import Fraction

from handofftax.core.numbers import DecimalMark
from handofftax.tasks.grading import lenient, units

LONGEST_PHRASE = 4
"""This is in words. A longer text can be reworded in too many ways for a difference to show an error."""

_WORD = re.compile(r"[^\W\d_]+")
_RETRACTS = re.compile(
    r"\b(?:wait|actually|correction|scratch that|on second thoughts?|i meant?|not sure|unsure|maybe|perhaps|"
    r"possibly|alternatively|my mistake|(?:that|this|which)(?: is|'s| was) (?:wrong|incorrect|not right))\b"
    r"|\(or |\bno, |\b(?:on reflection|take (?:that|it) back)\b"
)
_QUALIFIES = re.compile(
    r"\b(?:or|not|no|cannot|never|neither|unknown|unable|only|but|however|if|unless|except|might|may|could|"
    r"about|around|approx|max|maximum|minimum|approximately|roughly|nearly|almost|between|least|most|best|worst|wrong|incorrect)\b"
    r"|n't|[<>≤≥≠±~≈?]"
)
_CONCLUDES = re.compile(r"\b(?:so|thus|hence|therefore|total|altogether|answer|result)\b|=|\*\*")
_OTHER_AMOUNT = re.compile(
    r"\b(?:dozen|score|gross|pair|couple|half|halve|third|quarter|fourth|fifth|sixth|eighth|tenth|hundredth|"
    r"thousandth|hundred|thousand|million|billion|trillion|lakh|crore|grand|once|twice|double|"
    r"plu|minu|negative|les|top|time|squared|cubed|exceed|exceeded|surpasse|surpassed|mn|bn|k|m|b)s?\b"
)
_MONTH = re.compile(r"\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]* \d")
_IN_WORDS = lenient.IN_WORDS | dict.fromkeys(("none", "nil", "nought"), Fraction(0))
_ROMAN = re.compile(r"(?=..)m{0,3}(?:c[md]|d?c{0,3})(?:x[cl]|l?x{0,3})(?:i[xv]|v?i{0,3})")
_THOUSANDS = {Fraction(1000) ** power for power in (-4, -3, -2, -1, 1, 2, 3, 4)}
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_LEADS = """is are was were be been has have had got get made make took take need paid pay spent spend sold
bought left lost won cost ran ate read wrote went saw there it s you i we they he she a the total so thus
hence therefore altogether exactly for in at on after answer"""
_FOLLOWS = """in all total altogether overall exactly left remaining now ago old long a an the of for
on at to is are was were it them he she they you your his her their every respectively"""
_BEGINS_A_PHRASE = ("a", "at", "every", "for", "on")
_MEASURED = re.compile(
    r"(\S+(?: (?:thousand|million|billion|trillion))?) \(?([^\W\d_]+(?: [^\W\d_]+){0,2})\)?"
)
_IDENTIFIER = re.compile(r"[\w.+-]+@[\w.-]+|\w+://\S+|[\w./\\-]*\w\w\.[a-z]{2,4}|[.~]?/[\w./-]+")
_NAMES_A_PART = re.compile(r"^which\b|\b(?:version|release|section|clause|chapter|paragraph|code)\b", re.I)
_SYMBOLS = re.compile(
    r"(?:[A-Z][a-z]?\d*){1,2}|(?=.*\d)(?:[A-Z][a-z]?\d*)+|[\d., ]+[mM][A-Za-z]{1,2}|[\d., ]+\w[bB]"
)


def words_of(text: str) -> set[str]:
    """Return the words of a text in lower case, each without a final `s`."""
    return {word.removesuffix("s") or word for word in _WORD.findall(text.casefold())}


_LEADING, _FOLLOWING = words_of(_LEADS), words_of(_FOLLOWS)


def retracts(text: str) -> bool:
    return bool(_RETRACTS.search(text))


def is_prose(target: str) -> bool:
    return len(re.findall(r"(?<!\S)[^\W\d_]{2}", target)) > LONGEST_PHRASE


def is_identifier(target: str) -> bool:
    """Return whether the target is an address or a file's name, in which every mark counts."""
    return len(target) < 200 and bool(_IDENTIFIER.fullmatch(target))


def spelling_matters(raw_answer: str, raw_target: str, asked: str) -> bool:
    """Return whether two equal values may yet differ, as `Co` and `CO` do, or the versions 3.1 and 3.10."""
    said, wanted = (text.strip().rstrip(".") for text in (raw_answer, raw_target))
    if said == wanted or len(wanted) > 20:
        return False
    if re.fullmatch(r"\d+\.\d+", said) and re.fullmatch(r"\d+\.\d+", wanted):
        return int(said.partition(".")[2][:20]) != int(wanted.partition(".")[2]) and bool(
            _NAMES_A_PART.search(asked)
        )
    is_same_but_for_case = said.casefold().replace(" ", "") == wanted.casefold().replace(" ", "")
    if not is_same_but_for_case or said.replace(" ", "") == wanted.replace(" ", ""):
        return False
    is_word = wanted.casefold() in ("no", "ok", "up", "on") or len(wanted) == 1
    return not is_word and bool(_SYMBOLS.fullmatch(said) and _SYMBOLS.fullmatch(wanted))


def amount_of(target: str, mark: DecimalMark) -> str | None:
    """Return the number of a target such as `5`, `x = 5`, `5 kg` or `14 (pears)`. None for any other."""
    if lenient.number(plain := lenient.without_dressing(target), mark) is not None:
        return plain
    found = _MEASURED.fullmatch(target[:100])
    if (
        not found
        or _OTHER_AMOUNT.search(found[2].removesuffix("times"))
        or found[2] in ("am", "pm", "bc", "bce")
    ):
        return None
    return found[1] if lenient.number(found[1], mark) is not None else None


def in_digits(text: str) -> str:
    """Write small numbers in digits, so that `four stamps` reads as `4 stamps`."""
    return re.sub(r"[a-z]+(?:-[a-z]+)?", lambda word: str(_IN_WORDS.get(word[0], word[0])), text)


def numbers_in(text: str, mark: DecimalMark) -> Iterator[Fraction]:
    for digits in set(re.findall(lenient.DIGITS, text, re.ASCII)):
        yield from (value for each in (mark, ".") if (value := lenient.number(digits, each)) is not None)


def without_scale(stated: str, asked: str) -> str:
    """Return `2,418` for `2,418 million`, if the question asks for an amount in millions."""
    digits, _, scale = stated.rpartition(" ")
    return (
        digits if scale in _SCALES and re.search(rf"\bin (?:\S+ )?{scale}s\b", asked.casefold()) else stated
    )


def is_nearly(said: Fraction, wanted: Fraction) -> bool:
    """Return whether one number could be the other when rounded to two digits or more."""
    return any(
        short.denominator > 1 and abs(short) * 10**places >= 10 and round(long, places) == short
        for short, long in ((said, wanted), (wanted, said))
        for places in range(1, 9)
    )


def may_be_converted(text: str, target: str) -> bool:
    """Return whether the text could give the target's amount in another unit, in words or as a formula."""
    own, wanted = units.among(text), units.among(target)
    is_other_unit = bool(own and wanted and not own & wanted)
    return is_other_unit or bool(
        _OTHER_AMOUNT.search(text.replace("times", ""))
        or re.search(r"[\\^+*×÷]", text)
        or _ROMAN.fullmatch(text)
    )


def may_be_rescaled(text: str, numbers: Iterable[Fraction], wanted: Fraction, asked: str) -> bool:
    """Return whether a unit, or the question, may make up for a number that is off by thousands."""
    has_scale = re.search(r"\d ?[a-zμ]", text) or words_of(asked) & _SCALES.keys()
    return bool(has_scale and wanted) and any(each / wanted in _THOUSANDS for each in numbers)


def stands_alone(text: str, stated: str, asked: str, target: str, *, marked: bool) -> bool:
    """Return whether the number `stated` is the text's one answer, with no word around it that is unknown.

    A known word is one of the question or the target, or one that cannot change an amount.
    """
    sentences, stated = lenient.sentences_of(text), stated.lstrip("$")
    number = re.compile(rf"(?<![\d.,]){re.escape(stated)}(?![.,]?\d)")
    if lenient.number(lenient.bare(sentences[0])) is not None and number.search(sentences[0]):
        return True
    places = [place for place, each in enumerate(sentences) if number.search(each.replace("$", ""))]
    if not places:
        return False
    place = places[0 if marked else -1]
    sentence, given = sentences[place].replace("$", ""), set(re.findall(lenient.DIGITS, asked))
    if len(sentence) > 500 or _QUALIFIES.search(" ".join(sentences[place : place + 1 if marked else None])):
        return False
    known = words_of(asked) | words_of(target)
    earlier = set(re.findall(lenient.DIGITS, " ".join(sentences[:place]))) - given - {stated}
    is_conclusion = _CONCLUDES.search(sentence) or "=" in "".join(sentences[place - 1 : place])
    if earlier and not is_conclusion and len(words_of(sentence) & known - _FOLLOWING) < 2:
        return False
    *_, found = number.finditer(sentence)
    lead, trail = sentence[: found.start()].rpartition("=")[2], sentence[found.end() :]
    is_bold = lead.count("**") % 2 and "**" in trail
    if (
        not is_bold
        and set(re.findall(lenient.DIGITS, re.sub(r"\^[23]|step \d+", "", f"{lead} {trail}"))) - given
    ):
        return False
    if re.search(r"\d (?:to|of|out of|in) \**$", lead) or re.match(r"\** ?(?:to|out of) \d", trail):
        return lead.strip() == "" and trail.startswith(" out of")
    own, wanted = units.among(f"1{trail}"), units.among(target) or units.asked_for(asked)
    if own and wanted and not own & wanted:
        return False
    return _is_plain_lead(lead.rstrip("* €£¥"), known) and _is_plain_trail(trail, known, asked, target)


def _is_plain_lead(lead: str, known: set[str]) -> bool:
    if not lead or lead[-1] in ":,-—" or lead.endswith("total of"):
        return True
    last = lead.rpartition(" ")[2].rpartition("'")[2]
    if not last.isalpha() or _OTHER_AMOUNT.fullmatch(last):
        return False
    bounds = ("to", "than", "over", "under", "above", "below", "within", "from", "by", "of", "past", "beyond")
    stems = {last.removesuffix(ending) for ending in ("s", "es", "d", "ed")}
    return last not in bounds and bool((words_of(last) | stems) & (_LEADING | known))


def _is_plain_trail(trail: str, known: set[str], asked: str, target: str) -> bool:
    if re.match(r"[-+/(\[]", trail):
        return False
    rest = re.sub(rf"^{units.AFTER}", "", trail.replace("**", ""))
    words = _WORD.findall(rest)
    # What follows "for" or "at" says what the amount is about, and changes it only by naming another.
    end = next((place for place, word in enumerate(words) if word in _BEGINS_A_PHRASE), len(words))
    counted = [*words[:end], *filter(_OTHER_AMOUNT.fullmatch, words[end:])]
    unknown = [word for word in counted if not words_of(word) <= known | _FOLLOWING]
    if not unknown:
        return not words or not _OTHER_AMOUNT.fullmatch(words[0]) or words_of(words[0]) <= known
    # Where neither the question nor the target says what is counted, the reply may name it.
    names_it = (
        re.search(r"[^\d\s.,+-]", target)
        or re.search(r"how many", asked, re.IGNORECASE)
        or units.asked_for(asked)
    )
    is_plural = unknown == words[:1] and len(words[0]) > 3 and words[0].endswith("s")
    return is_plural and not names_it and not _OTHER_AMOUNT.fullmatch(words[0])


def may_mean_the_same(said: str, wanted: str) -> bool:
    """Return whether two texts that differ in form are too long or too alike to call different."""
    if is_prose(wanted) or is_prose(said):
        return True
    own, other = (re.findall(r"\w+", text) for text in (said, wanted))
    short, long = sorted((own, other), key=len)
    is_part = bool(short) and len(short) < len(long) and set(short) <= set(long)
    is_initials = _abbreviates(said, wanted) or _abbreviates(wanted, said)
    is_reordered = own != other and sorted(own) == sorted(other)
    # A formula may be written with other signs, worked out as a decimal, or given in degrees.
    is_formula = re.search(r"[\\^]|\d:\d", wanted) and (
        set(own) == set(other) or re.search(r"\d\.\d|°|\^\W?\d/", said)
    )
    if is_part or is_initials or is_reordered or is_formula:
        return True
    digits, wanted_digits = (re.findall(r"\d+", in_digits(text)) for text in (said, wanted))
    if digits == wanted_digits and said[:1].isdigit() and wanted[:1].isdigit() and own != other:
        return True  # The same amount, with its unit written in another way.
    if (
        digits
        and (_OTHER_AMOUNT.search(wanted) or _MONTH.search(wanted))
        and words_of(said) != words_of(wanted)
    ):
        return True
    shared = {word for word in words_of(said) & words_of(wanted) - _FOLLOWING if len(word) > 2}
    return bool(shared) and digits == wanted_digits


def _abbreviates(short: str, long: str) -> bool:
    """Return whether a few letters begin with the initials of a name, as `the U.S.A.` does."""
    letters = short.removeprefix("the ").replace(".", "")
    initials = "".join(word[0] for word in re.findall(r"\w+", long.removeprefix("the ")))
    return len(initials) > 1 and letters.startswith(initials) and len(letters) <= len(initials) + 1
