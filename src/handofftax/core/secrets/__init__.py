"""Replaces keys and passwords with placeholders, before a text is sent, stored or shown.

The placeholders are `[hidden-1]`, `[hidden-2]` and so on, in the order in which the secrets first appear.
So the same input always gives the same output, and a placeholder says nothing about its secret.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from handofftax.core.secrets.labels import SecretHint, label_of, labelled_secrets, secret_in
from handofftax.core.secrets.shapes import Span, looks_random, shaped_secrets

HIDDEN = "[hidden"
"""Every placeholder begins with this."""

_ESCAPE = re.compile(r"\\{1,16}+[nrt]|\x1b\[[\d;]{0,20}[mK]|\\{1,16}+u001b\[[\d;]{0,20}[mK]")
_ORDINARY = re.compile(
    r".{0,5}|\d{0,7}|[a-z]{0,7}|(?:[a-z]{1,8}_)?(?:password|secret)|postgres(?:ql)?|rabbitmq|keycloak"
    r"|wordpress|localhost|database|anything|username|disabled",
    re.IGNORECASE,
)
"""A password such as `admin` or `postgres` is an everyday word, so it is hidden only at its label."""
_START = 4
_GIVES_THE_VALUE = ("value", "default", "const", "example", "examples")

_URL = re.compile(r"\bhttps?://[^\s\"'`]+")
_ID = re.compile(r"[0-9a-fA-F-]+|(?:proj|org|acct)[_-]\w+")
_PRECEDES_AN_ID = re.compile(r"v\d+|\w+(?<!key)(?<!token)(?<!secret)(?<!hook)s|account|project|org")
_WORD_OF_COMMAND = re.compile(r"(?<![\w./-])[\w-]{24,}(?![\w./-])", re.ASCII)


class Secrets:
    """The secrets of a set of texts. Once one is recognised, it is hidden wherever else it occurs.

    Give every text to `learn` before giving any to `hide`. Both take a string or any JSON value.
    """

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._secret_of: dict[str, str] = {}
        """Each form in which a secret may be written, and the secret."""
        self._lengths: defaultdict[str, set[int]] = defaultdict(set)
        """The lengths of the forms, by their first characters."""
        self._starts: re.Pattern[str] | None = None
        self._local: dict[tuple[str, SecretHint], list[Span]] = {}
        """The texts that have a secret which is hidden only in its own place."""
        self._placeholders: dict[str, str] = {}
        for secret in known:
            self.add(secret)

    @property
    def count(self) -> int:
        """The number of different secrets that have been hidden so far."""
        return len(self._placeholders)

    def add(self, secret: str) -> None:
        """Hide this value everywhere, whatever it looks like."""
        if len(secret) < _START or secret in self._secret_of:
            return
        plain = {secret, unquote(secret)}
        with suppress(ValueError):
            plain.add(json.loads(f'"{secret}"'))
        forms = plain | {quote(each, safe="", errors="replace") for each in plain}
        for _ in range(2):
            forms |= {
                json.dumps(each, ensure_ascii=escaped)[1:-1] for each in forms for escaped in (True, False)
            }
        for form in forms:
            if len(form) >= _START:
                self._secret_of.setdefault(form, secret)
                self._lengths[form[:_START]].add(len(form))
        self._starts = None

    def learn(self, value: Any, name: str = "") -> None:
        """Recognise the secrets in a value. `name` is that of the variable or the field that holds it."""
        if isinstance(value, dict | list | tuple):
            for inner_name, item in _items(value, name):
                self.learn(item, inner_name)
            for key in value if isinstance(value, dict) else ():
                self.learn(key)
        elif text := _as_text(value, name):
            label, local = label_of(name), []
            for start, end in _find(text, label):
                if _ORDINARY.fullmatch(text, start, end):
                    local.append((start, end))
                else:
                    self.add(text[start:end])
            if local:
                self._local[text, label] = local

    def hide(self, value: Any, name: str = "") -> Any:
        """Return the value with a placeholder for each secret that has been learned or added."""
        if not (self._secret_of or self._local):
            return value
        if isinstance(value, dict | list | tuple):
            items = [self.hide(item, inner_name) for inner_name, item in _items(value, name)]
            return dict(zip(map(self.hide, value), items, strict=True)) if isinstance(value, dict) else items
        text = _as_text(value, name)
        spans = list(self._occurrences(text))
        if self._local:
            spans += self._local.get((text, label_of(name)), ())
        if not spans:
            return value
        parts, done = [], 0
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= done:
                secret = self._secret_of.get(text[start:end], text[start:end])
                new = f"{HIDDEN}-{len(self._placeholders) + 1}]"
                parts += [text[done:start], self._placeholders.setdefault(secret, new)]
            done = max(done, end)
        return "".join([*parts, text[done:]])

    def _occurrences(self, text: str) -> Iterator[Span]:
        """Yield the span of each secret. One pass over the text finds them all, however many there are."""
        if not self._lengths:
            return
        self._starts = self._starts or re.compile(_any_of(sorted(self._lengths)))
        place = 0
        while found := self._starts.search(text, place):
            start, place = found.start(), found.start() + 1
            fitting = [n for n in self._lengths[found[0]] if text[start : start + n] in self._secret_of]
            if fitting:
                place = min(start + max(fitting), len(text))
                yield start, place


def hide(text: str) -> str:
    """Return the text with a placeholder for each secret in it."""
    hidden: str = hide_json(text)
    return hidden


def hide_json(value: Any) -> Any:
    """Return a JSON value with its secrets hidden. A field's name, such as `api_key`, also marks a secret."""
    secrets = Secrets()
    secrets.learn(value)
    return secrets.hide(value)


def hide_url(url: str) -> str:
    """Return the address without its user, password, query, fragment or any token in its path."""
    bare = re.sub(r"^((?:[\w+.-]+:)?//)?[^/]*@", r"\1", re.split(r"[?#]", url)[0])
    hidden: str = Secrets(tokens_in_path(bare)).hide(bare)
    return hidden


def hide_command(command: str) -> str:
    """Return a shell command with its keys hidden.

    A long random word counts as a key, even without a label.
    """
    hidden: str = secrets_of_command(command).hide(command)
    return hidden


def secrets_of_command(command: str) -> Secrets:
    """Return the keys in a shell command, for hiding them in what the command prints too."""
    secrets = Secrets(token for url in _URL.findall(command) for token in tokens_in_path(url))
    secrets.learn(command)
    for word in _WORD_OF_COMMAND.findall(command):
        if _is_token(word) and not _ID.fullmatch(word):
            secrets.add(word)
    return secrets


def tokens_in_path(url: str) -> list[str]:
    """Return the random parts of an address's path, except the id of an account, a project or the like."""
    try:
        parts = urlsplit(url).path.split("/")
    except ValueError:
        parts = url.split("/")
    return [
        part
        for before, part in zip(["", *parts], parts, strict=False)
        if HIDDEN not in part
        and (
            (label_of(before.removesuffix("s")) and secret_in(part, SecretHint.LIKELY))
            or (_is_token(part) and not (_ID.fullmatch(part) and _PRECEDES_AN_ID.fullmatch(before)))
        )
    ]


def _is_token(word: str) -> bool:
    longest = max(re.split(r"[\W_]", word), key=len)
    is_uuid = len(word) == 36 and _ID.fullmatch(word) is not None
    return is_uuid or (len(word) >= 16 and len(longest) >= 12 and looks_random(word))


def _find(text: str, label: SecretHint) -> Iterator[Span]:
    if secret := secret_in(text, label):
        yield text.rfind(secret), text.rfind(secret) + len(secret)
    # In JSON that is quoted inside other text, a line ends with `\n`. Every character keeps its place.
    plain = _ESCAPE.sub(lambda found: ("\n" if found[0][-1] == "n" else "").rjust(len(found[0])), text)
    yield from shaped_secrets(plain)
    yield from labelled_secrets(plain)


def _as_text(value: Any, name: str) -> str:
    """Return a value as the text to search.

    A number counts only where its name says that it is a password.
    """
    if type(value) is int and label_of(name) == SecretHint.SURE:
        return str(value)
    return value if isinstance(value, str) else ""


def _items(value: dict[Any, Any] | list[Any] | tuple[Any, ...], name: str) -> Iterator[tuple[str, Any]]:
    """Yield each item of a container, with the name that says what it is."""
    if isinstance(value, dict):
        named = next((value[key] for key in ("name", "key") if isinstance(value.get(key), str)), name)
        for key, item in value.items():
            # Any field of an object such as `api_keys` may hold a key.
            own = "key" if label_of(name) > SecretHint.WEAK and not label_of(str(key)) else str(key)
            yield (named if key in _GIVES_THE_VALUE else own), item
        return
    for before, item in zip([None, *value], value, strict=False):
        follows_flag = isinstance(before, str) and re.fullmatch(r"--[\w-]+", before) and str(item)[:1] != "-"
        yield (str(before) if follows_flag else name), item


def _any_of(words: list[str]) -> str:
    """Return a pattern for sorted words of one length, as a tree, so that a search is quick."""
    if not words[0]:
        return ""
    branches = groupby(words, key=lambda word: word[0])
    return f"(?:{'|'.join(re.escape(first) + _any_of([w[1:] for w in rest]) for first, rest in branches)})"
