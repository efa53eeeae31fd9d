"""What providers say when a prompt does not fit, or when a reply is filtered, cut off or malformed."""

import re
from collections.abc import Callable, Iterator

_OVERFLOW = re.compile(
    r"context[_ ]?(length|window|size|limit)[_ ]?(is |was )?(exceed|overflow|reached)|context ?overflow"
    r"|exceed_context_size|request_too_large|max(imum)? (context|prompt|model|sequence) (length|window|size)"
    r"|(prompt|input|conversation|context|messages?|text request) (is |are |was )?too (long|large)"
    r"|exceed(s|ed)? (the |this )?(model'?s? |available |max(imum)? |allowed |configured )*"
    r"(context|(input|prompt) (length|token)|token limit)"
    r"|(prompt|input|total(?= tokens))( tokens?| length)?( count)?( of)?( \(?[\d,]+( tokens)?\)?)?"
    r" (is too long and )?exceeds? (the )?(configured |allowed |(customer )?model('s)? )?(limit|max)"
    r"|exceeds the maximum number of tokens|more than max tokens allowed|reached context length|prompt 超长"
    r"|(content|output|text)': string too long|request entity too large|tokens_limit_reached"
    r"|(longer|greater|larger) than the (model's |max(imum)? )*context|context length of only"
    r"|configured context size|reduce the length of the (messages|prompt)|range of input length"
    r"|`inputs` (tokens \+ `max_new_tokens` must|must have less than)|too many (input )?tokens"
    r"|token limit exceeded|model only supports (up to )?\d+( tokens|\.|$)|exceed max message tokens"
    # vLLM gives the output what the prompt leaves of the window.
    r"|too many total text bytes|max_tokens must be at least 1, got -",
    re.IGNORECASE,
)
_OTHER_LIMIT = re.compile(
    r"rate.?limit|throttl|too many requests|please wait|per (sec|min|hour|day|month)|daily|monthly|quota"
    r"|maximum output length",
    re.IGNORECASE,
)
_FILTERED = re.compile(
    r"content[_ ]?(filter|policy|management policy|exists risk|violates)|\b(bio|cyber)_policy"
    r"|policy_?violation|moderation_blocked|data_?inspection_?failed|prohibited_content"
    r"|(was|were|been) flagged|violat\w+ (our |the )?usage (polic|guideline)|unsafe or sensitive"
    r"|inappropriate content|considered high risk|(our|by the) safety system"
    r"|(blocked by|violated) guardrail|refused to respond|不安全或敏感"
    # Gateways also give this code to a request that is malformed.
    r"|invalid_prompt(?!.*(api request|schema|validation))",
    re.IGNORECASE,
)
_CAP_USED = re.compile(
    r"could not finish the (message|tool call)|(max_\w*tokens|output limit) (was|has been) reached"
    # The last is how the OpenAI Agents SDK raises a reply that was cut off.
    r"|max completion tokens reached|reason='(length|max_output_tokens)'",
    re.IGNORECASE,
)
# Not llama.cpp's "Failed to parse tool call arguments", which is about a call in the history.
_MALFORMED = re.compile(
    r"tool_use_failed|output_parse_failed|json_validate_failed|failed_generation|error parsing tool call"
    r"|failed to (call a function|generate tool.call)|tool call validation failed|but model called a tool"
    r"|model produced (invalid (sequence|content)|output that does not match)|failed to parse input at pos",
    re.IGNORECASE,
)
_OUT_OF_TURN = re.compile(r"role .?.?user.?.? after role .?.?tool")
# What follows one of these repeats the request or the reply, and may say anything.
_QUOTATION = re.compile(
    r"""['"]input['"]:|input_value=|Messages: `|raw='|(?<=failed_generation)['"]:|(?<=input at pos) """
)
_MOST_CAUSES = 20
_MOST_CHARACTERS = 4000


def says_overflow(words: str, status: object = None) -> bool:
    if status in (401, 402, 429) or _says(_OTHER_LIMIT, words):
        return False
    return status == 413 or _says(_OVERFLOW, words)


def says_filtered(words: str) -> bool:
    return _says(_FILTERED, words)


def says_cap_used(words: str) -> bool:
    return _says(_CAP_USED, words)


def says_malformed(words: str) -> bool:
    """Return whether the server could not parse what the model wrote, which is mostly a tool call."""
    return _says(_MALFORMED, words)


def says_cap_below_thinking(words: str) -> bool:
    return "must be greater than `thinking.budget_tokens`" in words


def says_out_of_turn(words: str) -> bool:
    """Return whether an error says that a user turn came straight after a result, which Mistral refuses."""
    return _says(_OUT_OF_TURN, words)


def _says(pattern: re.Pattern[str], words: str) -> bool:
    return pattern.search(_QUOTATION.split(words[:_MOST_CHARACTERS], maxsplit=1)[0]) is not None


def is_overflow(error: BaseException | None) -> bool:
    """Return whether an SDK's or a framework's exception, or one that it wraps, says that a prompt did not
    fit.
    """
    return any(says_overflow(words, status) for words, status in _causes(error))


def raised_as(says: Callable[[str], bool], error: object) -> bool:
    """Return whether this is an exception that says so, itself or in one that it wraps."""
    return any(says(words) for words, _ in _causes(error))


def _causes(error: object) -> Iterator[tuple[str, object]]:
    causes = [error] if isinstance(error, BaseException) else []
    for _ in range(_MOST_CAUSES):
        if not causes:
            break
        cause = causes.pop()
        yield f"{type(cause).__name__} {cause}", getattr(cause, "status_code", None)
        causes += cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()
        causes += filter(None, [cause.__cause__ or cause.__context__])
