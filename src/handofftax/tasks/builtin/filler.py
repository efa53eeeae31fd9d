"""Digit-free office prose that makes a step as long as asked, and tells nothing."""

from functools import cache
from itertools import product
from random import Random

from handofftax.core.errors import BadInput
from handofftax.core.messages import CHARACTERS_PER_TOKEN

# Short words, so that common tokenizers agree with our estimate of four characters a token.
_WHO = ("The desk", "A clerk", "Our team", "The unit", "An aide", "The lead", "A temp", "The firm")
_DID = ("saw", "read", "filed", "sent", "kept", "met", "had", "got")
_WHAT = ("a memo", "the form", "a slip", "the log", "a copy", "the fax", "a tag", "the list")
_HOW = ("on time, as is", "at noon, by hand", "in a box, as set", "by mail, in full", "as due, in ink")


@cache
def _sentences() -> tuple[str, ...]:
    return tuple(f"{who} {did} {what} {how}." for who, did, what, how in product(_WHO, _DID, _WHAT, _HOW))


def filler(rng: Random, tokens: int) -> str:
    """Return about `tokens` tokens of filler, in whole sentences."""
    sentences = _sentences()
    mean_length = 38
    return " ".join(rng.choices(sentences, k=max(0, round(tokens * CHARACTERS_PER_TOKEN / mean_length))))


def check_step_tokens(step_tokens: int, least: int) -> None:
    if not least <= step_tokens <= 1_000_000:
        raise BadInput(f"step_tokens must be between {least} and 1,000,000 for this task, not {step_tokens}.")
