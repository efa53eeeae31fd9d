"""JSON Lines read as a stream, for transcripts, which may be larger than memory and still being written."""

import codecs
import gzip
import io
import zlib
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from handofftax.core.errors import BadInput
from handofftax.data.files import archives, limits
from handofftax.data.files.documents import parse_json

_BUFFER = 1 << 18
_REMARKS = (b"//", b"#", b"```")
_UNREADABLE = (msgspec.MsgspecError, ValueError, RecursionError)


def lines_of(path: Path, left_out: Counter[str]) -> Generator[bytes, None, None]:
    """A file's lines, with gzip undone. Where it is damaged they end, and that is counted."""
    try:
        with path.open("rb", buffering=_BUFFER) as file:
            if not file.peek(2).startswith(b"\x1f\x8b"):
                yield from iter(partial(file.readline, limits.MAX_LINE), b"")
                return
            plain, size = io.BufferedReader(gzip.GzipFile(fileobj=file)), 0
            while line := plain.readline(limits.MAX_LINE):
                size += len(line)
                if size >= limits.FREE_EXPANSION and size > limits.MAX_EXPANSION * file.tell():
                    raise archives.expands_too_far(str(path))
                yield line
    except (OSError, EOFError, zlib.error):
        left_out["ends of damaged files"] += 1


def json_objects(
    lines: Iterable[bytes], fields: Collection[str], left_out: Counter[str]
) -> Iterator[dict[str, Any]]:
    """Each line's object. Given `fields`, the others are skipped without being decoded."""
    decode = _decoder(tuple(fields)).decode
    for line in lines:
        try:
            yield decode(line)
        except _UNREADABLE:
            if (value := json_object(line)) is not None:
                yield value
            elif line.strip() and not line.startswith(_REMARKS):
                left_out["damaged lines" if line.endswith(b"\n") else "last lines that were cut off"] += 1


def json_object(line: bytes) -> dict[str, Any] | None:
    """None if it holds none. Half of an emoji, which a clipped text may end in, is let through."""
    try:
        value = _decoder(()).decode(line)
    except _UNREADABLE:
        line = line.removeprefix(codecs.BOM_UTF8).strip()
        try:
            value = parse_json(line, "") if line.startswith(b"{") and line.endswith(b"}") else None
        except BadInput:
            return None
    return value if isinstance(value, dict) else None


@cache
def _decoder(fields: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    define: Any = TypedDict
    return msgspec.json.Decoder(define("Line", dict.fromkeys(fields, Any), total=False) if fields else dict)
