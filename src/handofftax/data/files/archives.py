"""gzip, zstd and ZIP, never expanded past the limits and never written to disk."""

import gzip
import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from handofftax.core.errors import BadInput, import_extra
from handofftax.data.files import limits

_BLOCK = 1 << 22
_ZIP_ZSTD = 93


class _Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def read_at_most(stream: _Readable, limit: int, packed: io.BytesIO | None = None) -> bytes | None:
    """Read the whole stream, or return None once it passes the limit or outgrows what is read of `packed`."""
    held = io.BytesIO()
    while block := stream.read(_BLOCK):
        size = held.tell() + len(block)
        if size > limit or (packed is not None and size > limits.expansion_allowed(packed.tell())):
            return None
        held.write(block)
    return held.getvalue()


def decompress(data: bytes, name: str) -> bytes:
    with _damage_named(name):
        if data.startswith(b"\x1f\x8b"):
            packed = io.BytesIO(data)
            plain = read_at_most(gzip.GzipFile(fileobj=packed), limits.MAX_BYTES, packed)
        elif data.startswith(b"\x28\xb5\x2f\xfd"):
            plain = _unzstd(data, limits.MAX_BYTES)
        else:
            return data
    if plain is None:
        raise expands_too_far(name)
    return plain


class Archive:
    def __init__(self, data: bytes, name: str) -> None:
        self._data, self.name = data, name
        with _damage_named(name):
            self._zip = zipfile.ZipFile(io.BytesIO(data))
        # A log that was appended to holds a name twice; the later entry is the current one.
        self._members = {member.filename: member for member in self._zip.infolist()}
        allowed = limits.expansion_allowed(len(data))
        if len(self._members) > limits.MAX_MEMBERS:
            raise BadInput(f"{name} holds over {limits.MAX_MEMBERS:,} files, the limit.", "too_large")
        if sum(member.file_size for member in self._members.values()) > allowed:
            raise expands_too_far(name)

    @property
    def names(self) -> list[str]:
        return list(self._members)

    def read(self, name: str) -> bytes:
        member = self._members[name]
        with _damage_named(f"{self.name} ({name})"):
            if member.compress_type == _ZIP_ZSTD:
                plain = _unzstd(self._packed(member), member.file_size)
            elif member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                with self._zip.open(member) as stream:
                    plain = read_at_most(stream, member.file_size)
            else:
                raise zipfile.BadZipFile("only deflate and zstd are read")
            if plain is None or zlib.crc32(plain) != member.CRC:
                raise zipfile.BadZipFile("its checksum is wrong")
        return plain

    def _packed(self, member: zipfile.ZipInfo) -> bytes:
        """Return a member's bytes as stored, since zipfile reads zstd only from Python 3.14."""
        name_length, extra_length = struct.unpack_from("<HH", self._data, member.header_offset + 26)
        start = member.header_offset + 30 + name_length + extra_length
        return self._data[start : start + member.compress_size]


def _unzstd(data: bytes, limit: int) -> bytes | None:
    zstandard = import_extra("zstandard", "tables")
    try:
        packed = io.BytesIO(data)
        stream = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True, closefd=False)
        plain = read_at_most(stream, limit, packed)
        # The reader above is bounded, but takes a frame that is cut short for a whole one.
        while plain is not None and data:
            frame = zstandard.ZstdDecompressor().decompressobj()
            frame.decompress(data)
            if not frame.eof:
                raise EOFError("it ends too soon")
            data = frame.unused_data
    except zstandard.ZstdError as error:
        raise OSError(error) from None
    return plain


def expands_too_far(name: str) -> BadInput:
    return BadInput(
        f"{name} expands past the limit of {limits.MAX_EXPANSION} times its size or "
        f"{limits.MAX_BYTES >> 30} GiB.",
        "too_large",
    )


@contextmanager
def _damage_named(name: str) -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except (
        *(OSError, EOFError, ValueError, RuntimeError, OverflowError),
        *(zipfile.BadZipFile, zlib.error, struct.error),
    ) as error:
        raise BadInput(f"{name} is a damaged or unreadable archive: {error}.") from None
