"""JSON Lines read as a stream, for transcripts, which may be larger than memory and still being written."""

import codecs
import gzip
import io
import json
import zlib
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec

from handofftax.core.errors import BadInput
from handofftax.data.files import archives, limits
from handofftax.data.files.documents import parse_json

T = TypeVar("T")

_BUFFER = 1 << 18
_GZIP_BUFFER = 1 << 16
_REMARKS = (b"//", b"#", b"```")
_UNREADABLE = (msgspec.MsgspecError, ValueError, RecursionError)


def lines_of(path: Path, left_out: Counter[str]) -> Generator[bytes, None, None]:
    """Yield a file's lines, with gzip undone. Where it is damaged they end, and that is counted."""
    try:
        with io.BufferedReader(io.FileIO(path), _BUFFER) as file:
            if not file.peek(2).startswith(b"\x1f\x8b"):
                yield from iter(partial(file.readline, limits.MAX_LINE), b"")
                return
            plain, size = io.BufferedReader(gzip.GzipFile(fileobj=file), _GZIP_BUFFER), 0
            while line := plain.readline(limits.MAX_LINE):
                size += len(line)
                if size >= limits.FREE_EXPANSION and size > limits.MAX_EXPANSION * file.tell():
                    raise archives.expands_too_far(str(path))
                yield line
    except (OSError, EOFError, zlib.error):
        left_out["ends of damaged files"] += 1


def json_objects(lines: Iterable[bytes], kind: type[T], left_out: Counter[str]) -> Iterator[T]:
    """Yield each line's object as a `dict`, or as a `Struct`, which skips the fields that it lacks."""
    decode = _decoder(cast("Any", kind)).decode
    for line in lines:
        try:
            yield decode(line)
        except _UNREADABLE:
            try:
                yield decode(as_line(json_object(line)))
            except _UNREADABLE:
                if line.strip() and not line.startswith(_REMARKS):
                    left_out["damaged lines" if line.endswith(b"\n") else "last lines that were cut off"] += 1


def as_line(value: object) -> bytes:
    try:
        return msgspec.json.encode(value) + b"\n"
    except (msgspec.MsgspecError, ValueError, TypeError):
        return json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace") + b"\n"


def unpacked(raw: msgspec.Raw) -> Any:
    """Decode a field that was skipped. Only now are its bytes checked."""
    try:
        return _decoder(Any).decode(str(raw, errors="replace"))
    except _UNREADABLE:
        return None


def json_object(line: bytes) -> dict[str, Any] | None:
    """Return a line's object, or None. Half of an emoji, which a clipped text may end in, is let through."""
    try:
        value = _decoder(dict).decode(line)
    except _UNREADABLE:
        line = line.removeprefix(codecs.BOM_UTF8).strip()
        try:
            value = parse_json(line, "") if line.startswith(b"{") and line.endswith(b"}") else None
        except BadInput:
            return None
    return value if isinstance(value, dict) else None


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, strict=False)
