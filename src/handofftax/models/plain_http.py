"""HTTP/1.1 to one server, with no TLS, proxy or compression: how self-hosted servers are reached.

Only they are called a thousand times a second, and there aiohttp's generality was a quarter of the client's
CPU. Everything else goes through aiohttp.
"""

from __future__ import annotations

import asyncio
import time
from typing import Any, NamedTuple

from yarl import URL

from handofftax.core.calls import Fault
from handofftax.models.faults import Unreachable

CONNECT_SECONDS = 5.0
IDLE_SECONDS = 4.0
"""Servers commonly close a connection that has been idle for 5."""


class Response(NamedTuple):
    status: int
    headers: dict[str, str]
    """By lower-case name."""
    content: bytes


class PlainHttp:
    def __init__(self, headers: dict[str, str]) -> None:
        self._headers = headers
        self._heads: dict[URL, bytes] = {}
        self._idle: list[tuple[float, asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def exchange(self, url: URL, data: bytes | None) -> Response:
        """A POST, or a GET when there is no data."""
        reader, writer = self._reused() or await _connect(url)
        head = self._heads.get(url) or self._head(url)
        reusable = False
        try:
            if data is None:
                writer.write(b"GET %b\r\n" % head)
            else:
                writer.write(b"POST %bcontent-length: %d\r\n\r\n%b" % (head, len(data), data))
            response, reusable = await _read_response(reader)
        except (EOFError, OSError):
            raise Fault("the connection broke") from None
        except (ValueError, asyncio.LimitOverrunError):
            raise Fault("a reply that is not HTTP") from None
        finally:
            if reusable:
                self._idle.append((time.monotonic(), reader, writer))
            else:
                writer.transport.abort()
        return response

    async def close(self) -> None:
        while self._idle:
            self._idle.pop()[2].transport.abort()
        # The sockets close on the loop's next turn.
        await asyncio.sleep(0)

    def _reused(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
        while self._idle:
            since, reader, writer = self._idle.pop()
            if time.monotonic() - since < IDLE_SECONDS and not reader.at_eof() and not writer.is_closing():
                return reader, writer
            writer.transport.abort()
        return None

    def _head(self, url: URL) -> bytes:
        host = url.origin().raw_authority
        headers = {"host": host, **self._headers, "accept-encoding": "identity"}
        lines = [f"{url.raw_path_qs} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), ""]
        self._heads[url] = "\r\n".join(lines).encode()
        return self._heads[url]


async def _connect(url: URL) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    # uvloop, which a host program may have installed, cannot race a name's addresses.
    can_race = isinstance(asyncio.get_running_loop(), asyncio.BaseEventLoop)
    racing: dict[str, Any] = {"happy_eyeballs_delay": 0.25} if can_race else {}
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            return await asyncio.open_connection(url.raw_host, url.port, **racing)
    except TimeoutError:
        raise Unreachable("the connection timed out") from None
    except OSError as error:
        # A name with several addresses gives one error that only quotes the others.
        refused = isinstance(error, ConnectionRefusedError) or error.errno is None
        raise Unreachable("connection refused" if refused else str(error.strerror)) from None


async def _read_response(reader: asyncio.StreamReader) -> tuple[Response, bool]:
    """The response, and whether the connection can carry another."""
    status = 100
    while status < 200:
        first, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode("latin-1").split("\r\n")
        if not first.startswith("HTTP/1."):
            raise ValueError
        status = int(first[9:12])
    headers = {}
    for line in lines:
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    reusable = first.startswith("HTTP/1.1") and "close" not in headers.get("connection", "").lower()
    if status in (204, 304):
        content = b""
    elif "chunked" in headers.get("transfer-encoding", "").lower():
        content = await _read_chunks(reader)
    elif "content-length" in headers:
        content = await reader.readexactly(int(headers["content-length"]))
    else:
        content, reusable = await reader.read(), False
    return Response(status, headers, content), reusable


async def _read_chunks(reader: asyncio.StreamReader) -> bytes:
    chunks = []
    while size := int((await reader.readuntil(b"\r\n")).partition(b";")[0], 16):
        chunks.append((await reader.readexactly(size + 2))[:-2])
    while await reader.readuntil(b"\r\n") != b"\r\n":
        pass  # Trailers.
    return b"".join(chunks)
