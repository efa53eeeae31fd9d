"""Which option of a multiple-choice question a reply chooses."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from handofftax.core.numbers import DecimalMark
from handofftax.tasks.grading.lenient import HEDGE, bare, gist, meaning, units_differ

_OPTION = re.compile(
    r"(?:(?:option|choice|选项) ?)?[(\[]?([a-z])(?:[)\].:,、]\W*(.*)| - (.*)| (\(.*)"
    r"| (?:is (?:the )?(?:correct|right|best|answer)|because|as|since)\b.*)?",
    re.DOTALL,
)
_LED_UP_TO = re.compile(
    r"(?:\b(?:is|be|with|choose|pick|select|so|thus|hence|therefore|option|choice|ist|es|est)[,:]? "
    r"|[选選是为]择?)(\(?[a-z](?:\)|[).:] .+)?)$"
)
_ITEM = r"[-* ]*\(?[a-z][).:] .+"
_ONE_BY_ONE = re.compile(r"[-* ]*\(?a[).:] (.+\n+)[-* ]*\(?b[).:] ")
_TAKEN_BACK = re.compile(r"[a-z]\W*$|\W*(?:(?:or|and) \W?[a-z]\b|is (?:wrong|incorrect))")


def option_chosen(text: str, options: Sequence[str], mark: DecimalMark = ".") -> str | None:
    """Return the letter of the option that `bare` text names, by letter or in full, or several letters."""
    letters = ascii_uppercase[: len(options) or None]
    texts = dict(zip(letters, map(bare, options), strict=False))

    def named_by(said: str) -> list[str]:
        same = [each for each in texts if meaning(texts[each], mark) == meaning(said, mark)]
        alike = [each for each in same if not units_differ(said, texts[each], mark)]
        return [each for each in same if texts[each] == said] or alike

    for said in _places(text.replace("**", ""), texts.get("A")):
        named = named_by(said)
        if len(said) > 1 and len(named) == 1:
            return named[0]
        parts = re.split(r"\band\b|[\s,、()\[\]\"']", said)
        # Letters that are run together may be a word, so they must be in order.
        listed = "".join(sorted(parts) if max(map(len, parts)) == 1 else parts).upper()
        if listed and listed == "".join(letter for letter in letters if letter in listed):
            return listed
        if (found := _OPTION.fullmatch(said)) and (letter := found[1].upper()) in letters:
            rest = bare((found[2] or found[3] or found[4] or "").partition("\n")[0])
            if also := named_by(rest):
                return letter if letter in also else None
            return None if _TAKEN_BACK.match(rest.removeprefix(texts.get(letter, ""))) else letter
        if len(named) == 1:
            return named[0]
        if said[1:2] == " " and said[0].upper() in named_by(said[2:]):
            return said[0].upper()
    return None


def _places(text: str, first: str | None) -> list[str]:
    """Return the places where a choice may stand, with the likeliest first.

    A reply that goes through the options ends in it.
    """
    last = bare(text.rpartition("\n")[2])
    led = _LED_UP_TO.search(last)
    is_sure = led and not HEDGE.search(last[: led.start(1)].rpartition(". ")[2])
    ending = [last, *([led[1]] if led and is_sure else [])]
    if (begun := _ONE_BY_ONE.match(text)) and begun[1] != f"{first}\n\n":
        return [] if re.search(rf"(?:^|\n){_ITEM}\n{_ITEM}\Z", text) else ending
    return [text, gist(text), *ending]
