"""A file's bytes, uncompressed, and its text as UTF-8 with plain line ends."""

import codecs
import io
import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from handofftax.core.errors import BadInput
from handofftax.data.files import archives, limits

PathLike = str | os.PathLike[str]

PART_BYTES = 1 << 20
# Nearly any bytes decode as Windows-1252, so other alphabets and damaged UTF-8 would be misread in silence.
# Western text has an accent here and there: neither whole words of them, nor a letter of UTF-8.
_NOT_WESTERN = re.compile(
    rb"[\x80-\xff]{4}|(?:[\x81-\x9f][\x40-\xfc]){3}|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}"
)


@dataclass(frozen=True)
class FileContent:
    name: str
    data: bytes
    later: Callable[[], Iterator[bytes]] | None = None
    """Where `data` is only the first lines of a large file: the rest, in parts that are as `utf8` is."""

    def parts(self) -> Iterator[bytes]:
        """Yield all the text, in parts that end where lines do."""
        yield self.utf8
        yield from self.later() if self.later else ()

    def changed(self, change: Callable[[bytes], bytes]) -> "FileContent":
        later = self.later
        return FileContent(self.name, change(self.utf8), later and (lambda: map(change, later())))

    @property
    def is_zip(self) -> bool:
        return self.data.startswith((b"PK\x03\x04", b"PK\x05\x06"))

    @property
    def is_parquet(self) -> bool:
        return self.data.startswith(b"PAR1")

    @cached_property
    def utf8(self) -> bytes:
        return _with_plain_ends(_as_utf8(self.data, self.name))


def _with_plain_ends(text: bytes) -> bytes:
    if codecs.BOM_UTF8 in text:
        # Files joined with `cat` have a mark at the start of each part.
        text = text.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
    return re.sub(rb"\r\r?\n|\r", b"\n", text) if b"\r" in text else text


def load_in_parts(path: PathLike) -> FileContent | None:
    """Open a large file of UTF-8 lines so that little is held at once.

    Return None for other files, which `load` reads.
    """
    file = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises on an unknown user)

    def parts() -> Iterator[bytes]:
        with file.open("rb") as stream:
            while part := stream.read(PART_BYTES) + stream.readline(limits.MAX_LINE):
                yield part

    try:
        if not (file.is_file() and 2 * PART_BYTES < file.stat().st_size <= limits.MAX_BYTES):
            return None
        # Archives, workbooks and wide encodings all have bytes that no such text has.
        if any(b"\0" in part or len(part.decode()) > limits.MAX_LINE for part in parts()):
            return None
        return FileContent(
            os.fspath(path), next(parts()), lambda: map(_with_plain_ends, islice(parts(), 1, None))
        )
    except (OSError, ValueError):
        return None


def load(path: PathLike) -> FileContent:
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
    return FileContent(name, archives.decompress(data, name))


def read_text(path: PathLike) -> str:
    """Read UTF-8, UTF-16, UTF-32 or Windows-1252, with or without a byte-order mark.

    Every line then ends in LF.
    """
    return load(path).utf8.decode()


def lines(source: FileContent) -> Iterator[str]:
    parts = (io.TextIOWrapper(io.BytesIO(part), encoding="utf-8", newline="\n") for part in source.parts())
    return chain.from_iterable(parts)


def _as_utf8(data: bytes, name: str) -> bytes:
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise BadInput(f"{name} is an old or encrypted Office file. Save it as .xlsx or CSV.")
    if data.startswith((b"PK\x03\x04", b"%PDF-")):
        raise BadInput(f"{name} is not a text file.")
    encoding: str = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if not encoding.startswith("utf-8") or b"\0" in data[:1024]:
            raise BadInput(f"{name} is not a text file, or is UTF-16 or UTF-32 that is cut off.") from None
        text, line = data.decode("cp1252", "replace"), data.count(b"\n", 0, error.start) + 1
        if _NOT_WESTERN.search(data) or "\ufffd" in text:
            message = "the text is neither UTF-8 nor Western European. Save the file as UTF-8."
            raise BadInput(f"{name}, line {line}: {message}") from None
        encoding = "cp1252"
    if text.count("\0", 0, 1024) > 1:
        raise BadInput(f"{name} is not a text file, or is UTF-16 or UTF-32 that is cut off.")
    return data if encoding == "utf-8" else text.encode()
