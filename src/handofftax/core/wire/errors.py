"""What providers say when a prompt does not fit, a filter stops it, or reasoning uses up the output cap."""

import re

_OVERFLOW = re.compile(
    r"context[_ ]?(length|window|size|limit)[_ ]?(is |was )?(exceed|overflow|reached)|context ?overflow"
    r"|exceed_context_size|request_too_large|max(imum)? (context|prompt|model|sequence) (length|window|size)"
    r"|(prompt|input|conversation|context|messages?) (is |are |was )?too (long|large)"
    r"|exceed(s|ed)? (the |this )?(model'?s? |available |max(imum)? |allowed |configured )*"
    r"(context|(input|prompt) (length|token)|token limit)"
    r"|(prompt|input)( tokens?| length)?( count)?( of)?( \(?[\d,]+\)?)? exceeds? (the )?"
    r"(configured |allowed )?(limit|max)|exceeds the maximum number of tokens"
    r"|(longer|greater|larger) than the (model's |max(imum)? )*context|context length of only"
    r"|configured context size|reduce the length of the (messages|prompt)|range of input length"
    r"|`inputs` (tokens \+ `max_new_tokens` must|must have less than)|too many (input )?tokens"
    r"|token limit exceeded|model only supports (up to )?\d+( tokens|\.|$)|exceed max message tokens"
    # vLLM gives the output what the prompt leaves of the window.
    r"|too many total text bytes|max_tokens must be at least 1, got -",
    re.IGNORECASE,
)
_THROTTLED = re.compile(r"rate.?limit|throttl|too many requests|per (min|day)|quota", re.IGNORECASE)
_FILTERED = re.compile(
    r"content[_ ]?(filter|policy|management policy|exists risk|violates)|\b(bio|cyber)_policy"
    r"|policy_?violation|moderation_blocked|data_?inspection_?failed|prohibited_content"
    r"|(was|were|been) flagged|violat\w+ (our |the )?usage (polic|guideline)|unsafe or sensitive"
    r"|inappropriate content|considered high risk|our safety system|(blocked by|violated) guardrail"
    # Gateways also give this code to a request that is malformed.
    r"|invalid_prompt(?!.*(api request|schema|validation))",
    re.IGNORECASE,
)
_CAP_USED = re.compile(
    r"could not finish the (message|tool call)|(max_\w*tokens|output limit) (was|has been) reached"
    r"|max completion tokens reached",
    re.IGNORECASE,
)
_MOST_CAUSES = 20
_MOST_CHARACTERS = 4000


def says_overflow(words: str, status: object = None) -> bool:
    words = words[:_MOST_CHARACTERS]
    if status == 429 or _THROTTLED.search(words):
        return False
    return status == 413 or _OVERFLOW.search(words) is not None


def says_filtered(words: str) -> bool:
    return _FILTERED.search(words[:_MOST_CHARACTERS]) is not None


def says_cap_used(words: str) -> bool:
    return _CAP_USED.search(words[:_MOST_CHARACTERS]) is not None


def is_overflow(error: BaseException | None) -> bool:
    """Whether an SDK's or a framework's exception, or one that it wraps, says that a prompt did not fit."""
    causes = [error] if error else []
    for _ in range(_MOST_CAUSES):
        if not causes:
            break
        cause = causes.pop()
        if says_overflow(f"{type(cause).__name__} {cause}", getattr(cause, "status_code", None)):
            return True
        causes += cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()
        causes += filter(None, [cause.__cause__ or cause.__context__])
    return False
