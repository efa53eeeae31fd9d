"""Finds the secrets that can be told by what stands before them, such as `password=` or `Bearer`."""

import re
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache

from handofftax.core.secrets.shapes import Span, looks_random


class SecretHint(IntEnum):
    """How strongly a name says that its value is a secret."""

    NONE = 0
    WEAK = 1
    """Such as `key`. Only a long random value counts."""
    LIKELY = 2
    """Such as `token`. A value counts if it does not read as words."""
    SURE = 3
    """Such as `password` or `api_key`. Any value counts, unless it is code or a stand-in."""


_WORD_OF_NAME = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_OWNER = "api|access|secret|private|auth|account|master|license|subscription|encryption|signing|refresh|bot"
_SURE = re.compile(rf"(?:pass ?(?:word|wd|phrase|code)|secret|(?:{_OWNER}) ?(?:key|token)|\w (?:pwd|pw))$")
_LIKELY = re.compile(r"(?:token|\b(?:pass|pwd|pw|auth|authorization|credentials?|bearer|secrets|api ?keys))$")
_WEAK = re.compile(r"\b(?:key|sig|signature|cookie)$")
_DESCRIBES = re.compile(
    r"\b(?:file|path|dir|ur[li]|endpoint|name|ids?|arn|ref|type|field|env|var|len|length|count|limit|size"
    r"|public|publishable|idempotency|cache|page|eos|bos|pad|stop)\b"
)

_KEYWORD = re.compile(r"pass|pw|secret|token|key|auth|credential|bearer|sig|cookie")
_NAME_SO_FAR = re.compile(r"[\w-]{0,60}", re.ASCII)
_QUOTE = r"""\\{0,15}["'`]"""
_IN_PROSE = r"(?:\ (?:for|of|on)(?:\ [\w@.':/-]{1,60}){1,4}?)?(?:\ (?:is\ now|is|was|to)\b:?|:)"
_ASSIGNMENT = re.compile(
    rf"""(?P<name>[\w-]{{0,60}}+)(?:
        (?:{_QUOTE})?,?\s{{1,40}}(?:{_QUOTE})?[vV]alue(?:{_QUOTE})?\s?[:=]
        | :\ ?(?:str|string|String)\ ?=
        | (?:{_QUOTE})?(?:\]|\*\*)?[ \t]{{0,40}}
            (?P<sign>:=|=>|={{1,3}}|:(?!:)(?:\*\*(?=\ ))?|>(?=[^<\n]{{1,200}}</))
        | (?P<loose>(?:{_QUOTE},|\((?={_QUOTE})|{_IN_PROSE}|\ {{0,40}}\|\ |[ \t]))
    )[ \t]{{0,40}}(?:(?P<next_line>(?<!,)[|>]?-?\r?\n)[ \t]{{1,40}}|[bf@](?={_QUOTE}))?""",
    re.VERBOSE | re.ASCII,
)
_SCHEME = re.compile(r"(?:bearer|basic|token|api-?key|bot) +", re.IGNORECASE)
_QUOTED = re.compile(
    rf"(?P<quote>{_QUOTE})(?P<value>(?:(?!(?P=quote))(?:\\[^\n]|[^\n\\])){{0,4096}}+)(?P=quote)"
)
_NEXT_SETTING = r"[&;,](?:(?:[A-Z]?[a-z_-]{2,20}){1,3}|[a-z]|[A-Z_]{3,40})="
_BARE = re.compile(
    rf"(?:{_QUOTE})?(?P<value>(?:(?!{_NEXT_SETTING}|</)[^\s\"'`\\]){{1,256}}+(?:[\w+/-]++=*)?)"
)
_END_OF_LINE = re.compile(r"""[ \t]*(?:[\r\n#]|\\*["']|$)|[ ;&][\w ]{1,40}=""")

_STAND_IN = re.compile(
    r"\$\{.*|\$\(.*|\$(?:[A-Z_][A-Z0-9_]*|[a-z_]+|\d)|\{\{.*|\{[\w.\[\]'\"()]*\}"
    r"|<[\w .:|-]*>?|%\(?\w*\)?s|%\w+%"
    r"|.*(?:\[hidden|\*\*\*|\.\.\.|…).*|[\W_]*|os\.environ/\w+"
    r"|(?i:(?:.*[\W_])?(?:x{3,}|your|redacted|placeholder|dummy|fake)(?:[\W_].*)?)"
    r"|(?i:none|null|nil|true|false|undefined|empty|yes|str|string|bytes|bool|boolean|int|number|any|text"
    r"|required|optional|await|self|this|password|secret|token)"
)
_LOCATION = re.compile(r"\w+://.*|(?:~|\.{0,2})/[\w./-]*")
_CODE = re.compile(
    r"[(\[{!&*]*(?:[A-Za-z_]+\d{0,3}(?:(?:\??\.|::|->)[A-Za-z_]\w*)+|[A-Za-z_][A-Za-z_.]*)(?:[(\[<].*)?"
    r"|[(\[{]\W*[A-Za-z_]*\W*|\w*[a-z]\(.*|\(\).*"
)
_CALL = re.compile(r"[\w.]*\([\w.,=()\[\]]*")
_PLAIN_WORDS = re.compile(r"[A-Za-z][a-z_]+")
_NAMES_A_SECRET = re.compile(r"[A-Z_]+_(?:PASS(?:WORD)?|SECRET|TOKEN|KEY)|[a-z_]+_(?:key|token)")

_ARGUMENT = rf"(?:{_QUOTE})?(?P<value>[^\s\"'`\\]{{3,256}})"
_USER = rf"(?:{_QUOTE})?[\w.@$-]{{0,128}}:(?!//|\d+\b|\$)"
_OPTIONS = r"(?: [^\n|;&]{0,200}?)??"
_HOST = r"@(?=[\w.\[\]%-]{0,256}+(?!\S{0,30}@\w))"
_ELSEWHERE = [
    (sign, re.compile(pattern))
    for sign, pattern in (
        ("://", r"://[^\s:/\"'`]{0,128}:(?!\d{1,5}(?:/|,[\w.-]+:\d))(?P<value>[^\s\"'`\\]{1,256}?)" + _HOST),
        ("://", r"://(?P<value>[\w-]{20,256})(?::[\w-]{0,20})?@"),
        ("hooks", r"hooks[\w./-]{0,80}/(?P<value>(?=[\w-]{0,40}[A-Z])[\w-]{24,128})(?![\w./-])"),
        ("auth", rf"[aA]uth ?=? ?\([^\s,()]{{1,128}}, ?(?={_QUOTE}){_ARGUMENT}"),
        ("/bot", r"/bot\d{6,12}:(?P<value>[\w-]{30,64})"),
        (" -u", rf" -u ?{_USER}{_ARGUMENT}"),
        ("-user", rf"-user[ =]{_USER}{_ARGUMENT}"),
        (" -p", rf"(?:mysql(?:dump|admin)?|mariadb){_OPTIONS} -p{_ARGUMENT}"),
        (" -p", rf"(?:sshpass|login|mongo(?:sh|dump|restore)?){_OPTIONS} -p ?(?!\d{{2,5}}\b){_ARGUMENT}"),
        ("redis-cli", rf"redis-cli{_OPTIONS} -a {_ARGUMENT}"),
        ("identified ", rf"(?i)identified (?:with \w+ )?by (?={_QUOTE}){_ARGUMENT}"),
        ("cookie", r"(?i)cookie\W{1,5}(?:[\w.-]+=[^\s;]{0,256}; ){0,20}?[\w.-]+=(?P<value>[\w%.+/=-]{16,})"),
    )
]
"""The places that hold a secret without naming it. A pattern is tried only on text that has its sign."""


@lru_cache(maxsize=4096)
def label_of(name: str) -> SecretHint:
    words = [word.lower() for word in _WORD_OF_NAME.findall(name[-120:])]
    words = [word for word in words if word not in ("data", "value", "base", "string")]
    for count in range(len(words), max(0, len(words) - 3), -1):
        start = " ".join(words[:count])
        label = SecretHint(
            3 if _SURE.search(start) else 2 if _LIKELY.search(start) else bool(_WEAK.search(start))
        )
        if not label:
            continue
        if _DESCRIBES.search(" ".join(words[count:] if label == SecretHint.SURE else words)):
            return SecretHint.NONE
        if count < len(words):
            # In a name such as TOKEN_PROD or password_hint, a later word may change the meaning.
            return SecretHint(label - 1)
        is_variable = name.isupper() and count > 1
        is_flag = name.startswith("--")
        return SecretHint(min(label + (is_variable or is_flag), SecretHint.SURE))
    return SecretHint.NONE


def secret_in(value: str, label: SecretHint) -> str:
    """Return the secret in a value that has such a label, without a scheme such as `Bearer`.

    It may be empty.
    """
    if label and (scheme := _SCHEME.match(value)):
        value, label = value[scheme.end() :], max(label, SecretHint.LIKELY)
    value = value.strip()
    if not label or len(value) < 4 or "\n" in value or _STAND_IN.fullmatch(value):
        return ""
    is_random = looks_random(value) or (label > SecretHint.WEAK and _is_generated(value))
    if _LOCATION.fullmatch(value) and (not is_random or not value.startswith("/") or "." in value):
        return ""
    if label == SecretHint.SURE:
        is_sentence = " " in value and (value[0].isupper() or value.count(" ") > 5) and not is_random
        is_name = _NAMES_A_SECRET.fullmatch(value) and not is_random
        return "" if is_sentence or is_name or _is_path(value, is_random) else value
    if " " in value:
        return ""
    if label == SecretHint.LIKELY:
        is_mixed = any(map(str.isdigit, value)) and any(map(str.isalpha, value))
        return value if len(value) >= 7 and (is_random or is_mixed) and not _is_path(value, is_random) else ""
    return value if len(value) >= 20 and is_random else ""


def _is_generated(value: str) -> bool:
    """Return whether a value mixes capitals, small letters and signs as often as a generated one does."""
    runs = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+|[\W_]+", value)
    has_both_cases = value not in (value.lower(), value.upper())
    return has_both_cases and value.isascii() and " " not in value and 10 <= len(value) < 2.4 * len(runs)


def _is_path(value: str, is_random: bool) -> bool:
    return not is_random and re.fullmatch(r"[\w.-]+(?:/[\w.-]+)+(?::\d+)*", value) is not None


def labelled_secrets(text: str) -> Iterator[Span]:
    lowered = text.encode("ascii", "replace").lower().decode()
    place = 0
    while keyword := _KEYWORD.search(lowered, place):
        place = keyword.end()
        if not (assignment := _ASSIGNMENT.match(text, keyword.start())):
            continue
        before = _NAME_SO_FAR.match(text[max(0, keyword.start() - 60) : keyword.start()][::-1])
        name = (before[0][::-1] if before else "") + assignment["name"]
        place = assignment.end("name")
        if label_of(name) and (span := _value_after(name, assignment)):
            yield span
            place = span[1]
    for sign, pattern in _ELSEWHERE:
        if sign in lowered:
            yield from (
                at.span("value") for at in pattern.finditer(text) if not _STAND_IN.fullmatch(at["value"])
            )


def _value_after(name: str, assignment: re.Match[str]) -> Span | None:
    text, start, label = assignment.string, assignment.end(), label_of(name)
    is_shell = name.startswith("--") or (name.isupper() and text[assignment.end("name") : start] == "=")
    if scheme := _SCHEME.match(text, start):
        start = scheme.end()
    found = _QUOTED.match(text, start) or _BARE.match(text, start)
    if not found:
        return None
    value, is_quoted = found["value"], found.re is _QUOTED
    if assignment["next_line"] and (not value or value.endswith(":")):
        return None
    if (assignment["loose"] and not is_shell) or (assignment["next_line"] or "").isspace():
        # Prose and lists of arguments put ordinary words after such a name.
        is_sql = is_quoted and name == "PASSWORD" and assignment["loose"] == " "
        label = label if is_sql else SecretHint(label - 1 or name.lower() == "key")
        label = SecretHint.LIKELY if name == "Bearer" else label
    if not is_quoted:
        value = _bare_value(found, assignment, is_shell)
    secret = secret_in(value, label)
    start = found.start("value") + value.rfind(secret)
    return (start, start + len(secret)) if secret else None


def _bare_value(found: re.Match[str], assignment: re.Match[str], is_shell: bool) -> str:
    """Return a value that has no quotes, less the punctuation after it, or nothing if it is code."""
    value = found["value"]
    is_last = _END_OF_LINE.match(found.string, found.end()) is not None
    if (is_last or assignment["loose"]) and _is_generated(value):
        return value if is_shell else value.rstrip(".,;")
    if not (is_last or is_shell):
        value = re.split("[,;]", value)[0]
    if not (is_last and is_shell):
        value = value.rstrip(".,;:)]}>")
    if value.startswith("-") and assignment["loose"]:
        return ""
    if not _CODE.fullmatch(value):
        return value
    if "(" in value:
        return value if is_last and is_shell and not _CALL.fullmatch(value) else ""
    # `password: sunshine` on its own line is a setting, and `self.password = given` is code.
    before = found.string[max(0, assignment.start() - 40) : assignment.start()].rpartition("\n")[2]
    is_statement = " =" in assignment[0] and re.search(r"[\s.]", before)
    is_setting = is_last and value == found["value"] and assignment["sign"] and not is_statement
    is_random = looks_random(value) and not _is_words(value)
    return value if is_shell or is_random or (is_setting and _PLAIN_WORDS.fullmatch(value)) else ""


def _is_words(value: str) -> bool:
    """Return whether a value is words, such as `self.toApiKey`, and not a random one that has no digit."""
    return len(value) < 2 * sum(len(word) for word in re.findall(r"[a-z]{3,}", value)) and "." in value
