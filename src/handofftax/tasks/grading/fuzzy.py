"""Text that is nearly the same: a slip of spelling, an accent, or words in another order."""

import re
import unicodedata

LEAST_SIMILARITY = 88
"""This is out of 100. `Lyons` passes for `Lyon`, and `Australia` fails for `Austria`."""

_NEGATIONS = ("un", "in", "im", "ir", "il", "non", "dis", "a")


def alike(one: str, other: str) -> bool:
    """Return whether two texts differ only by a slip.

    A number, a sign, an ordinal or a negation is never a slip.
    """
    from rapidfuzz import fuzz

    texts = [re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text)) for text in (one, other)]
    symbols = [re.findall(r"-?\d+|[+*/^=<>#]|\b(?:not|no|non|never)\b", text) for text in texts]
    ordinals = [re.findall(r"\b(?:[ivx]+|[a-z])\b", text) for text in texts]
    if symbols[0] != symbols[1] or (all(ordinals) and ordinals[0] != ordinals[1]):
        return False
    first, second = (re.findall(r"\w+", text) for text in texts)
    for words, others in ((first, set(second)), (second, set(first))):
        if any(prefix + word in others for word in words if word not in others for prefix in _NEGATIONS):
            return False
    joined = " ".join(first), " ".join(second)
    is_prose = any(len(word) > 2 for word in first)
    return is_prose and max(fuzz.ratio(*joined), fuzz.token_sort_ratio(*joined)) >= LEAST_SIMILARITY
