"""A file's bytes, uncompressed, and its text as UTF-8 with plain line ends."""

from __future__ import annotations

import codecs
import io
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from handofftax.core.errors import BadInput
from handofftax.data.files import archives, limits

PathLike = str | os.PathLike[str]

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UTF8_LETTER = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}")
# Western text has an accent here and there; Cyrillic and East Asian code pages give whole words of them.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}|(?:[\x81-\x9f][\x40-\xfc]){3}|[\x81\x8d\x8f\x90\x9d]")


@dataclass(frozen=True)
class Source:
    name: str
    data: bytes

    @property
    def is_zip(self) -> bool:
        return self.data.startswith((b"PK\x03\x04", b"PK\x05\x06"))

    @property
    def is_parquet(self) -> bool:
        return self.data.startswith(b"PAR1")

    @cached_property
    def utf8(self) -> bytes:
        text = _as_utf8(self.data, self.name)
        if codecs.BOM_UTF8 in text:
            # Files joined with `cat` have a mark at the start of each part.
            text = text.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
        return re.sub(rb"\r\r?\n|\r", b"\n", text) if b"\r" in text else text


def load(path: PathLike) -> Source:
    """Read a file once, so that a pipe works too. gzip and zstd are undone."""
    name = os.fspath(path)
    too_large = BadInput(f"{name} is over the limit of {limits.MAX_BYTES >> 30} GiB a file.", "too_large")
    try:
        with Path(path).expanduser().open("rb") as file:
            if os.fstat(file.fileno()).st_size > limits.MAX_BYTES:
                raise too_large
            data = archives.read_at_most(file, limits.MAX_BYTES)
    except FileNotFoundError:
        raise BadInput(f"There is no file {name}.", "no_file") from None
    except IsADirectoryError:
        raise BadInput(f"{name} is a folder, where a file is needed.") from None
    except BadInput:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        raise BadInput(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    if data is None:
        raise too_large
    return Source(name, archives.decompress(data, name))


def read_text(path: PathLike) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252, with or without a byte-order mark; every line ends in LF."""
    return load(path).utf8.decode()


def lines(source: Source) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(source.utf8), encoding="utf-8", newline="\n")


def _as_utf8(data: bytes, name: str) -> bytes:
    if encoding := _wide_encoding(data):
        try:
            return data.decode(encoding).encode()
        except UnicodeError:
            raise BadInput(f"{name} starts as {encoding.upper()} but is cut off or damaged.") from None
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise BadInput(f"{name} is an old or encrypted Office file. Save it as .xlsx or CSV.")
    if data[:1024].count(0) > 3 or data.startswith((b"PK\x03\x04", b"%PDF-")):
        raise BadInput(f"{name} is not a text file.")
    if data.isascii():
        return data
    try:
        data.decode()
    except UnicodeDecodeError as error:
        if not _UTF8_LETTER.search(data) and not _NOT_WESTERN.search(data):
            return data.decode("cp1252").encode()
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(
            f"{name}, line {line}: the text is neither UTF-8 nor Western European, and its encoding "
            "cannot be told. Save the file as UTF-8."
        ) from None
    return data


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    even, odd = data[:200:2], data[1:200:2]
    if odd.count(0) > len(odd) / 2 and 0 not in even:
        return "utf-16-le"
    if even.count(0) > len(even) / 2 and 0 not in odd:
        return "utf-16-be"
    return None
