"""HTTP to one server: JSON out, JSON back, with credentials kept to that server."""

from __future__ import annotations

import asyncio
import json
from typing import Any, Protocol
from urllib.parse import urljoin, urlsplit

import msgspec
from yarl import URL

from handofftax.core.calls import Fault, WindowReached
from handofftax.core.errors import BadInput
from handofftax.models.address import Address, origin_of
from handofftax.models.dialect import Json
from handofftax.models.faults import Rejected, TimedOut, Unreachable, classify, is_error
from handofftax.models.plain_http import PlainHttp, Response
from handofftax.models.secrets import Secrets

_QUESTION_SECONDS = 10.0
_QUESTION_PAUSES = (0.1, 0.3, 0.6)
_LOADING_SECONDS = 600
_MOST_REDIRECTS = 3
_OUR_HEADERS = {"user-agent": "handofftax", "content-type": "application/json", "accept": "application/json"}


class _Http(Protocol):
    async def exchange(self, url: URL, data: bytes | None) -> Response: ...
    async def close(self) -> None: ...


def _open_http(address: Address, protocol_headers: dict[str, str]) -> _Http:
    given = _OUR_HEADERS | protocol_headers | address.headers
    headers = {name.lower(): value for name, value in given.items()}
    if address.url.startswith("http://") and not address.proxy:
        return PlainHttp(headers)
    from handofftax.models.full_http import FullHttp

    return FullHttp(headers, address.proxy)


class Transport:
    def __init__(self, address: Address, headers: dict[str, str], timeout: float) -> None:
        self.address = address
        self._http = _open_http(address, headers)
        self._timeout = timeout
        self._secrets = Secrets(address.credentials)
        self._urls: dict[str, URL] = {}

    async def aclose(self) -> None:
        await self._http.close()

    async def send(self, path: str, data: bytes | None, timeout: float | None = None) -> Json:
        """The server's answer. Anything else is raised as a `Fault`, `WindowReached` or `Rejected`."""
        timeout = timeout or self._timeout
        url = self._urls.get(path) or self._url(path)
        try:
            async with asyncio.timeout(timeout):
                for _ in range(_MOST_REDIRECTS + 1):
                    status, headers, content = await self._http.exchange(url, data)
                    if status not in (301, 302, 303, 307, 308):
                        break
                    url = self._redirected(url, headers.get("location", ""), status)
        except TimeoutError:
            raise TimedOut(f"no reply in {timeout:g} s; --timeout allows longer") from None
        payload = _decode(content)
        if is_error(status, payload):
            raise classify(status, self._secrets.hide_in_error(payload), headers)
        answer: Json = self._secrets.hide_in_answer(payload)
        return answer

    async def ask(self, path: str, body: Json | None) -> Json:
        """Put a free question that the server need not understand."""
        data, pauses = None if body is None else encode(body), list(_QUESTION_PAUSES)
        for _ in range(_LOADING_SECONDS):
            try:
                return await self.send(path, data, min(self._timeout, _QUESTION_SECONDS))
            except (Rejected, WindowReached, TimedOut):
                break
            except Fault as fault:
                if "Loading model" in fault.reason:
                    await asyncio.sleep(1)
                elif pauses and "timed out" not in fault.reason:
                    await asyncio.sleep(pauses.pop(0))
                elif isinstance(fault, Unreachable):
                    raise
                else:
                    break
        return {}

    def _url(self, path: str) -> URL:
        query = f"?{self.address.query}" if self.address.query else ""
        try:
            self._urls[path] = URL(f"{self.address.url}{path}{query}")
        except ValueError:
            raise BadInput(f"{self.address.url} is not a valid URL.", "bad_url") from None
        return self._urls[path]

    def _redirected(self, url: URL, location: str, status: int) -> URL:
        """Neither the key nor the prompt follows a redirect to another server."""
        try:
            target = urlsplit(urljoin(str(url), location))
            if origin_of(target) == origin_of(urlsplit(str(url))) and "@" not in target.netloc:
                return URL(target.geturl())
            where = f"{target.scheme}://{target.netloc.rpartition('@')[2]}"
        except ValueError:
            where = "a malformed address"
        words = f"a redirect to {where}, which is not followed. If you trust it, give it as --base-url"
        raise Rejected(status, self._secrets.hide_in_error(words))


def encode(body: Json) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:
        return json.dumps(body, ensure_ascii=False).encode(errors="replace")


def _decode(content: bytes) -> Any:
    """JSON, or else the text. An output cap can fall in the middle of a character."""
    try:
        return msgspec.json.decode(content)
    except (ValueError, msgspec.DecodeError):
        text = content.decode("utf-8-sig", errors="replace")
    try:
        return json.loads(json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace"))
    except ValueError:
        return text
