"""Whether a reply is a note at all, judged by what it repeats of the history that it would replace.

A refusal or an acknowledgement can be written without reading the history, and a note cannot. So no list
of phrases is needed, and the test works in any language. Exact values and names survive paraphrase and
translation, so a few of them are enough. Ordinary words match by chance, so many more of those are needed.
"""

import math
import re
import unicodedata
from collections.abc import Sequence

from handofftax.core.handoff.turns import Turn
from handofftax.core.messages import estimate_tokens

# Thai, Lao, Myanmar, Khmer, kana and Han have no spaces between words, and Hangul has none before endings.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_VOWEL_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0970-\u0dff"
_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(rf"(?:[^\W_]|[{_VOWEL_MARKS}])+")
_COMPOUND = re.compile(r"\b[^\W_]+(?:(?:_+|[./@]|[-:](?=\d))[^\W_]+)+")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_LABELLED_NUMBER = re.compile(r"\b([^\W\d_]{3,}) #?(\d+)\b")
_LIST_MARKER = re.compile(r"(?m)^[ \t*#]*\d{1,2}[.)](?!\d)|\(\d\)")
_CAPITALISED = re.compile(
    r"(?:(?<=[a-zß-ÿа-я,] )|(?<=: \")|(?<=:\"))[A-ZÀ-ÞА-Я][a-zß-ÿа-я]{2,}|\b[A-Z]{3,}\b"
)
_DIGITS = re.compile(r"\d+")
_EXACT = re.compile(r"[\d_@]|\w\w\.\w\w|/.*/")
_TAG = re.compile(r"</?[\w:-]+\s*/?>")
_OPENING_TAG = re.compile(r"\s*<([\w:-]+)>")
_TOKEN = re.compile(r"[^\W\d_]+|\d{1,3}|[^\w\s]|\n")
_SENTENCE_END = re.compile(r"""[.!?。！？।؟][\s"'”»)*_`]*$|[>}\]]\s*$|```\s*$""")

_TERMS_PER_VALUE = 15
_MOST_VALUES_NEEDED = 3
_MANY_VALUES = 30
"""A history with this many exact values cannot be summarised without any of them."""
_STEM_LETTERS = 6
_SHORTEST_WORD = 4


def terms(text: str) -> set[str]:
    """Return the words, numbers and identifiers of a text. Scripts without spaces give pairs of characters.

    A number also counts together with the word before it, since "invoice 2" says more than either part.
    """
    text = _THOUSANDS.sub("", unicodedata.normalize("NFKC", text).casefold())
    found = {f"{label} {number}" for label, number in _LABELLED_NUMBER.findall(text)}
    text = " ".join(set(text.split()))
    if not text.isascii():
        found.update(run[at : at + 2] for run in _RUN.findall(text) for at in range(max(len(run) - 1, 1)))
        text = _RUN.sub(" ", text)
    return found.union(_WORD.findall(text), _COMPOUND.findall(text))


def is_blank(note: str) -> bool:
    """Return whether the text holds nothing but punctuation and tags."""
    return _WORD.search(_TAG.sub("", note)) is None


def is_left_open(note: str) -> bool:
    """Return whether the text begins with a tag, a code fence or a JSON object that it never closes."""
    if tag := _OPENING_TAG.match(note):
        return f"</{tag[1]}>" not in note
    note = note.strip()
    if note.startswith("```"):
        return note.count("```") == 1
    return note.startswith("{") and note.count("{") > note.count("}")


def seems_cut_off(note: str, max_tokens: int) -> bool:
    """Guess from its length and its ending whether the cap stopped a text that came with no finish reason.

    Tokenizers differ, so a text somewhat under the cap counts if it stops inside a sentence. A text far
    over the cap was not subject to it.
    """
    share = max(estimate_tokens(note), len(_TOKEN.findall(note))) / max_tokens
    if note.rstrip().endswith((",", ":", "(", "，", "、")):
        return True
    return (0.9 if _SENTENCE_END.search(note) else 0.5) <= share <= 2.5


def draws_on(note: str, history: Sequence[Turn], known: str) -> bool:
    """Return whether the note repeats enough of the history to have been written from it.

    `known` is the text that the next agent has anyway, such as the task. Repeating it proves nothing.
    """
    known_terms = terms(known)
    text = "\n".join(turn.text for turn in history)
    source = terms(text)
    if source <= known_terms:
        known_terms = set()  # The history only repeats the task, so a note can do no better.
    source -= known_terms
    note = _LIST_MARKER.sub(" ", _TAG.sub(" ", note))
    said = terms(note) - known_terms

    values = {term for term in source if _EXACT.search(term)}
    names = _names(text, source) & _names(note, said, anywhere=True)
    carried = (values & said) | names
    if any(turn.has_media for turn in history):
        carried |= {term for term in said if _EXACT.search(term)}  # They may have been read from a picture.
    needed = min(math.ceil(len(said) / _TERMS_PER_VALUE), _MOST_VALUES_NEEDED, len(values) or math.inf)
    if all(map(_is_small_number, carried)):
        # Small numbers are in most histories, so they prove nothing if the note's other numbers are new.
        others = set(_DIGITS.findall(" ".join(said))) - carried
        if len(others) > len(carried) or not all(map(_is_small_number, others)):
            carried = set()
    if carried and len(carried) >= needed:
        return True
    if len(values) >= _MANY_VALUES and not carried:
        return False
    if _states_a_result(note, said, known_terms):
        return True
    return _shares_words(_stems(said) - _stems(known_terms), history, _stems(source))


def _states_a_result(note: str, said: set[str], known: set[str]) -> bool:
    """Return whether the note gives a number that it worked out, in the task's own words and no others."""
    own_words = {stem for stem in _stems(said) - _stems(known) if stem.isalpha()}
    return not own_words and any(map(str.isdigit, said)) and bool(_stems(terms(note) & known))


def _is_small_number(term: str) -> bool:
    return term.isdigit() and len(term) <= 2


def _names(text: str, words: set[str], *, anywhere: bool = False) -> set[str]:
    """Return those of the words that the text capitalises inside a sentence, or `anywhere`, and only so."""
    written = set(_WORD.findall(_RUN.sub(" ", " ".join(set(text.split())))))
    capitalised = [word for word in written if word[0].isupper()] if anywhere else _CAPITALISED.findall(text)
    names = {name.casefold() for name in capitalised if name.casefold() not in written} & words
    # German capitalises every noun, so there a capital marks no name.
    return names if anywhere or len(names) <= max(len(words) / 5, 4) else set()


def _stems(words: set[str]) -> set[str]:
    """Leave out short words, which are the common ones in every language, and the endings of long ones."""
    return {
        word[:_STEM_LETTERS]
        for word in words
        if len(word) >= (_SHORTEST_WORD if word.isascii() else 2 if _RUN.match(word) else 3)
    }


def _shares_words(said: set[str], history: Sequence[Turn], source: set[str]) -> bool:
    """Return whether a note shares more words with the history than any text would by chance."""
    shared = said & source
    needed = max(min(2, len(source)), 0.6 * math.sqrt(len(source)), len(said) / 3)
    if not shared or len(shared) < needed:
        return False
    # A model that refused or acknowledged earlier may only be saying the same again.
    replies = {turn.text for turn in history if turn.role == "assistant"}
    others = _stems(terms("\n".join(turn.text for turn in history if turn.role != "assistant")))
    repeats_a_reply = any(
        said <= (reply := _stems(terms(text))) and len(reply) <= 2 * len(said) + 2 for text in replies
    )
    return not repeats_a_reply or len(shared & others) >= needed
