"""JSON and JSON Lines, forgiving what editors and Python's own writer leave in them."""

import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

import msgspec

from handofftax.core.errors import BadInput
from handofftax.data.files.limits import MAX_NESTING
from handofftax.data.files.source import FileContent, PathLike, load

_decode = msgspec.json.Decoder().decode
_STRING = r'("(?:[^"\\\n]++|\\.)*+"?)'
_REMARK = re.compile(_STRING + r"|//.*|#.*|^```.*|/\*(?s:.*?)(?:\*/|\Z)", re.MULTILINE)
_LAST_COMMA = re.compile(_STRING + r"|,(?=\s*+(?:[\]}]|\Z))|\u00a0")
_BEFORE_JSON = re.compile(rb"(?:\s++|(?://|#|```).*+|/\*(?s:.*?)\*/)*+")
_STARTS_JSON = re.compile(rb"\{|\[\s*+(?:[\[\]{\"\d/-]|\Z)")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_BATCH_BYTES = 1 << 15
_NOTHING: Any = object()


def read_json(path: PathLike) -> Any:
    source = load(path)
    return parse_json(source.utf8, source.name)


def parse_json(text: str | bytes, name: str, *, unique_keys: bool = False) -> Any:
    """Parse one JSON value.

    Comments, trailing commas and NaN are let through. Any message starts with `name`.
    """
    data = text.encode(errors="replace") if isinstance(text, str) else text
    value = _parse(data, name, 1, unique_keys)
    if value is _NOTHING:
        raise BadInput(f"{name} is empty.")
    return value


def is_json(source: FileContent) -> bool:
    return _STARTS_JSON.match(source.utf8, _start(source)) is not None


def json_values(
    source: FileContent, on_cut_off: Callable[[int], None] | None = None
) -> Iterator[tuple[int, Any]]:
    """Yield each top-level value with its first line: one for a document, and one a line for JSON Lines.

    With `on_cut_off`, a broken last line is passed to it by number: a running program leaves one.
    """
    data, start = source.utf8, _start(source)
    first = data.count(b"\n", 0, start) + 1
    stream = io.BytesIO(data)
    stream.seek(start)
    if not _is_one_a_line(stream.readline(), stream.readline()):
        yield from _spread_values(b"".join(source.parts()), source.name, first)
        return
    stream.seek(start)
    number, name = first, source.name
    for part in chain([stream], map(io.BytesIO, islice(source.parts(), 1, None))):
        while lines := part.readlines(_BATCH_BYTES):
            values = _strict(lines)
            yield from enumerate(values, number) if values else _forgiving(lines, number, name, on_cut_off)
            number += len(lines)


def _strict(lines: list[bytes]) -> list[Any] | None:
    """Parse lines the quick way, or return None if any of them has something wrong."""
    if max(map(len, lines)) > MAX_NESTING and _nests_too_deep(b"".join(lines)):
        return None
    try:
        return list(map(_decode, lines))
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return None


def _forgiving(
    lines: list[bytes], first: int, name: str, on_cut_off: Callable[[int], None] | None
) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, first):
        try:
            value = _parse(line, name, number)
        except BadInput:
            if on_cut_off is None or line.endswith(b"\n") or number == 1:
                raise
            on_cut_off(number)
        else:
            if value is not _NOTHING:
                yield number, value


def item_lines(source: FileContent) -> Iterator[int]:
    """Yield the line on which each object of a top-level array starts."""
    depth, line = 0, 1
    for token in re.finditer(rb'"(?:[^"\\\n]++|\\.)*+"|//.*|[\[\]{}\n]', b"".join(source.parts())):
        mark = token[0]
        line += mark == b"\n"
        if mark == b"{" and depth == 1:
            yield line
        depth += (mark in (b"[", b"{")) - (mark in (b"]", b"}"))


def _start(source: FileContent) -> int:
    skipped = _BEFORE_JSON.match(source.utf8)
    return skipped.end() if skipped else 0


def _is_one_a_line(first: bytes, second: bytes) -> bool:
    if not second:
        return False
    opened = _brackets(first)
    return opened.count(b"[") <= opened.count(b"]") or (first[:1] == second[:1] == b"{")


def _spread_values(data: bytes, name: str, first: int) -> Iterator[tuple[int, Any]]:
    """Yield a document that is spread over many lines, or several in a row, as `jq` writes them."""
    line, done = 1, 0
    for gap in re.finditer(rb"\n\}\s*\n(?=\{)", data) if first == 1 and data[:1] == b"{" else ():
        yield line, _parse(data[done : gap.end()], name, line)
        line += data.count(b"\n", done, gap.end())
        done = gap.end()
    yield max(line, first), _parse(data[done:], name, line)


def _parse(data: bytes, name: str, line: int, unique_keys: bool = False) -> Any:
    if len(data) > MAX_NESTING and _nests_too_deep(data):
        raise BadInput(f"{name} nests more than {MAX_NESTING} levels deep, the limit.", "too_large")
    try:
        if not unique_keys:
            return _decode(data)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        pass
    text = _LAST_COMMA.sub(_blank, _REMARK.sub(_blank, data.decode(errors="replace"))).rstrip()
    if not text:
        return _NOTHING
    try:
        return json.loads(text, strict=False, object_pairs_hook=_unique if unique_keys else None)
    except json.JSONDecodeError as error:
        problem = "it ends too soon" if error.pos >= len(text) else error.msg.removesuffix(" at")
        if text[error.pos : error.pos + 1] in ("'", "\u201c", "\u201d", "\u2018"):
            problem = 'text needs straight double quotes (")'
        place = f"line {line + error.lineno - 1}, column {error.colno}"
        raise BadInput(f"{name}, {place}: not valid JSON: {problem[0].lower()}{problem[1:]}.") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{name}, line {line}: {str(error).partition(';')[0]}.") from None


def _blank(match: re.Match[str]) -> str:
    """Keep a string, and turn anything else into spaces, so that lines and columns keep their numbers."""
    return match[1] or re.sub(r"[^\n]", " ", match[0])


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is given twice")
        found[key] = value
    return found


def _brackets(data: bytes) -> bytes:
    """Return the brackets outside strings, all as square ones."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = data.translate(_AS_SQUARE, _NOT_STRUCTURE)
    return b"".join(marks.replace(b'""', b"").split(b'"')[::2])


def _nests_too_deep(data: bytes) -> bool:
    if data.count(b"[") + data.count(b"{") <= MAX_NESTING:
        return False
    brackets = _brackets(data)
    if b"[" * (MAX_NESTING + 1) in brackets:
        return True
    for _ in range(MAX_NESTING):
        if b"[]" not in brackets:
            return False
        brackets = brackets.replace(b"[]", b"")
    return b"[]" in brackets
