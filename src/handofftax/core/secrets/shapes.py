"""Finds the secrets that can be told by their shape alone, such as a provider's keys and private keys."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

Span = tuple[int, int]

_LONG_WORD = re.compile(r"(?<![\w.-])[\w.-]{20,}", re.ASCII)
_UNBROKEN = re.compile(r"[A-Za-z0-9]{8,}")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_REST_OF_KEY = re.compile(r"[\w-]*", re.ASCII)
_LONGEST_SEARCH = 2048
"""Some patterns take quadratic time, so they see only this much of a word."""

_PREFIXED = re.compile(
    r"(?<![A-Za-z0-9])(?:"
    r"(?:c?sk|xai|pplx|nvapi|tvly|pypi|xapp|xox[a-z]|gl(?:pat|rt|dt|ptt|cbt|oas)|GOCSPX|AGE-SECRET-KEY|tskey)-"
    r"|(?:[gw]?sk|rk|pcsk|hf|r8|fw|gh[pousr]|github_pat|lsv2|do[opr]_v1|shp(?:at|ss|ca)|whsec|sbp|sb_secret"
    r"|lin_api|ntn|dckr_pat|sntry[su]|glsa|nfp|tgp_v1|wandb_v1|npm)_"
    r"|AIza|ATATT|ABSK|ya29\.|hv[sb]\.|dp\.(?:pt|st)\.|dapi(?=[0-9a-f]{32})"
    r")(?P<random>[\w-]{16,}(?:\.[\w-]{16,})*)",
    re.ASCII,
)
"""The prefixes of keys that detect-secrets does not know, among them those of model providers."""
_SHORT_KEY = re.compile(r"sk-(?<![\w-]sk-)[A-Za-z0-9]{12,16}(?![\w-])", re.ASCII)
"""Gateways issue keys that are shorter than any provider's."""

_PRIVATE_KEY_EDGE = re.compile(r"PRIVATE KEY(?: BLOCK)? ?-{4,5}")
_LONGEST_PRIVATE_KEY = 16_000
_FULL_LINE = re.compile(r"[A-Za-z0-9+/]{40,}={0,2}")
_LAST_LINE = re.compile(r"(?:\W{1,12}\d{1,6}(?=[^\w=+/]))?[^\w+/]{1,40}([A-Za-z0-9+/]{2,39}={0,2})")


def looks_random(text: str) -> bool:
    """Return whether a part of the text reads as random characters, and not as words and numbers."""
    for part in _UNBROKEN.findall(text):
        if part.isdigit():
            continue
        syllables = _SYLLABLE.findall(part)
        numbers = sum(map(str.isdigit, syllables))
        if len(part) < 3.2 * len(syllables) or (len(part) >= 16 and numbers > 1):
            return True
        capitals = sum(map(str.isupper, part)) / len(part)
        if max(map(len, syllables)) >= 18 or (len(part) >= 20 and capitals > 0.27):
            return True
    return False


def shaped_secrets(text: str) -> Iterator[Span]:
    for word in _LONG_WORD.finditer(text):
        for start, end in _keys_in(word[0][:_LONGEST_SEARCH]):
            whole = word.end() if end == _LONGEST_SEARCH else word.start() + end
            yield word.start() + start, whole
    yield from (key.span() for key in _SHORT_KEY.finditer(text))
    yield from _private_keys(text)


@lru_cache(maxsize=4096)
def _keys_in(word: str) -> tuple[Span, ...]:
    found = [key.span() for key in _PREFIXED.finditer(word) if _is_key(key["random"])]
    if looks_random(word) or word.isupper() or any(map(str.isdigit, word)):
        for pattern in _library_patterns():
            for key in pattern.finditer(word):
                if not word[key.start() - 1 : key.start()].isalnum():
                    rest = _REST_OF_KEY.match(word, key.start() + len(key[0].rstrip(".")))
                    found.append((key.start(), rest.end() if rest else key.end()))
    return tuple(found)


def _is_key(body: str) -> bool:
    """Return whether this is a key, and not a name such as `hf_hub_download_with_retries`."""
    return looks_random(body) or (len(body) >= 30 and sum(map(str.isupper, body)) > 4 and not body.isupper())


@cache
def _library_patterns() -> tuple[re.Pattern[str], ...]:
    """Return the patterns of detect-secrets.

    Its scanner, which can send a key to its provider, is not used.
    """
    from detect_secrets.plugins.artifactory import ArtifactoryDetector
    from detect_secrets.plugins.aws import AWSKeyDetector
    from detect_secrets.plugins.discord import DiscordBotTokenDetector
    from detect_secrets.plugins.github_token import GitHubTokenDetector
    from detect_secrets.plugins.jwt import JwtTokenDetector
    from detect_secrets.plugins.mailchimp import MailchimpDetector
    from detect_secrets.plugins.npm import NpmDetector
    from detect_secrets.plugins.sendgrid import SendGridDetector
    from detect_secrets.plugins.slack import SlackDetector
    from detect_secrets.plugins.square_oauth import SquareOAuthDetector
    from detect_secrets.plugins.stripe import StripeDetector
    from detect_secrets.plugins.twilio import TwilioKeyDetector

    detectors = (
        ArtifactoryDetector(),
        AWSKeyDetector(),
        DiscordBotTokenDetector(),
        GitHubTokenDetector(),
        JwtTokenDetector(),
        MailchimpDetector(),
        NpmDetector(),
        SendGridDetector(),
        SlackDetector(),
        SquareOAuthDetector(),
        StripeDetector(),
        TwilioKeyDetector(),
    )
    return tuple(pattern for detector in detectors for pattern in detector.denylist)


def _private_keys(text: str) -> Iterator[Span]:
    """Yield each line of a private key as a secret of its own, since a tool may number or skip lines."""
    for edge in _PRIVATE_KEY_EDGE.finditer(text):
        title = max(0, edge.start() - 30)
        if (closing := text.rfind("END ", title, edge.start())) >= 0:
            end = len(text[title:closing].rstrip("- ")) + title
            start = max(0, end - _LONGEST_PRIVATE_KEY)
            start = max(start, text.rfind("----", start, end))
        else:
            start = edge.end()
            end = text.find("----", start, start + _LONGEST_PRIVATE_KEY)
            end = start + _LONGEST_PRIVATE_KEY if end < 0 else end
        lines = [line.span() for line in _FULL_LINE.finditer(text, start, end) if looks_random(line[0])]
        yield from lines
        if lines and closing >= 0 and (last := _LAST_LINE.match(text, lines[-1][1], end)):
            yield last.span(1)
