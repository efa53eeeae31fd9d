"""HTTP to one server: JSON out, JSON back, with credentials kept to that server."""

import asyncio
import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urljoin, urlsplit

import aiohttp
import msgspec
from yarl import URL

from handofftax.core.calls import Fault, WindowReached
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.core.secrets import Secrets
from handofftax.core.wire import decode_billed
from handofftax.core.wire.content import Json
from handofftax.models.address import Address, origin_of
from handofftax.models.faults import (
    BrokenOff,
    Rejected,
    TimedOut,
    Unreachable,
    UnusableReply,
    classify,
    is_error,
)

_CONNECT_SECONDS = 5.0
_IDLE_SECONDS = 4.0
"""Servers commonly close a connection that has been idle for 5."""
_QUESTION_SECONDS = 10.0
_QUESTION_PAUSES = (0.1, 0.3, 0.6)
_LOADING_SECONDS = 600
_MOST_REDIRECTS = 3
_LONGEST_HEADER = 2**20
_WHOLE_STREAM = re.compile(r"^(data: ?\[DONE\]|event: ?message_stop)", re.MULTILINE)
_NAMES_A_CREDENTIAL = re.compile(r"key|token|auth|secret|cookie|pass|sig|credential|code", re.IGNORECASE)
_OUR_HEADERS = {"user-agent": "handofftax", "content-type": "application/json", "accept": "application/json"}


class Transport:
    def __init__(self, address: Address, headers: dict[str, str], timeout: float, extra_body: Json) -> None:
        self.address = address
        # Sent with each request, since aiohttp shows a session's own headers to the proxy.
        self._headers = {
            name.lower(): value for name, value in (_OUR_HEADERS | headers | address.headers).items()
        }
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )
        self._timeout = timeout
        self._extra_body = extra_body
        # A value may begin with a scheme, such as `Bearer`.
        self._credentials = [
            (name, form) for name, value in address.credentials for form in (value, value.rpartition(" ")[2])
        ]
        # A stand-in key such as `EMPTY` or `anything` is also a word that a model may rightly say.
        self._keys = Secrets(
            value
            for name, value in self._credentials
            if _NAMES_A_CREDENTIAL.search(name) and len(value) >= (16 if value.isalpha() else 8)
        )
        self._urls: dict[str, URL] = {}

    async def aclose(self) -> None:
        await self._session.close()

    async def send(self, path: str, data: bytes | None, timeout: float | None = None) -> Json:
        """Return the server's answer. Anything else is raised as a `Fault`, `WindowReached` or `Rejected`."""
        timeout = timeout or self._timeout
        url = self._urls.get(path) or self._url(path)
        try:
            async with asyncio.timeout(timeout):
                for _ in range(_MOST_REDIRECTS + 1):
                    status, headers, content = await self._exchange(url, data)
                    if status not in (301, 302, 303, 307, 308):
                        break
                    url = self._redirected(url, headers.get("location", ""), status)
        except TimeoutError:
            raise TimedOut(f"no reply in {timeout:g} s; --timeout allows longer") from None
        try:
            return self._answer(status, headers, _decode(content))
        except RecursionError:
            raise Fault("a reply nested too deeply to read") from None

    def _answer(self, status: int, headers: Mapping[str, str], payload: Any) -> Json:
        if not is_error(status, payload):
            answer: Json = self._keys.hide(payload)
            return answer
        if status == 200 and isinstance(payload, str) and _WHOLE_STREAM.search(payload[-200:]):
            # It may have been billed, and would be again.
            raise Rejected(status, "it streams its replies though not asked to. Turn that off on the server")
        error = classify(status, self._hide_in_error(payload), headers)
        if isinstance(error, Fault | UnusableReply) and isinstance(payload, dict):
            error.billed = decode_billed(payload)
        raise error

    def _hide_in_error(self, payload: Any) -> Any:
        """Remove from an error any credential that we sent, and any other secret that it quotes."""
        secrets = Secrets(value for _, value in self._credentials)
        secrets.learn([self._extra_body, payload])
        return secrets.hide(payload)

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

    async def _exchange(self, url: URL, data: bytes | None) -> tuple[int, Mapping[str, str], bytes]:
        """Send a POST, or a GET when there is no data."""
        method, proxy = "GET" if data is None else "POST", self.address.proxy
        try:
            async with self._session.request(
                method, url, data=data, headers=self._headers, proxy=proxy, allow_redirects=False
            ) as response:
                return response.status, response.headers, await response.read()
        except aiohttp.ClientConnectorCertificateError as error:
            raise CannotFinish(
                f"The certificate of {url.origin()} is not trusted ({error.certificate_error}). "
                "For a private authority, set SSL_CERT_FILE.",
                "unreachable",
            ) from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Unreachable(_why_unreachable(error)) from None
        except aiohttp.ClientHttpProxyError as error:
            raise Unreachable(f"the proxy answered HTTP {error.status}") from None
        except (aiohttp.ClientError, OSError) as error:
            # Its text may quote the URL or the headers.
            raise BrokenOff(f"the connection broke ({type(error).__name__})") from None

    def _url(self, path: str) -> URL:
        query = f"?{self.address.query}" if self.address.query else ""
        try:
            self._urls[path] = URL(f"{self.address.whole_url}{path}{query}")
        except ValueError:
            raise BadInput(f"{self.address.url} is not a valid URL.", "bad_url") from None
        return self._urls[path]

    def _redirected(self, url: URL, location: str, status: int) -> URL:
        """Return where a redirect leads. Neither the key nor the prompt follows one to another server."""
        try:
            target = urlsplit(urljoin(str(url), location))
            if origin_of(target) == origin_of(urlsplit(str(url))) and "@" not in target.netloc:
                return URL(target.geturl())
            where = f"{target.scheme}://{target.netloc.rpartition('@')[2]}"
        except ValueError:
            where = "a malformed address"
        words = f"a redirect to {where}, which is not followed. If you trust it, give it as --base-url"
        raise Rejected(status, self._hide_in_error(words))


def _why_unreachable(error: OSError) -> str:
    if isinstance(error, TimeoutError):
        return "the connection timed out"
    if isinstance(error, aiohttp.ClientSSLError):
        return "TLS failed; should it be http://?"
    refused = isinstance(getattr(error, "os_error", None), ConnectionRefusedError)
    through = "through the proxy: " if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
    return through + ("connection refused" if refused else error.strerror or "no connection")


def encode(body: Json) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:
        return json.dumps(body, ensure_ascii=False).encode(errors="replace")


def _decode(content: bytes) -> Any:
    """Decode JSON, or else text. An output cap can fall in the middle of a character."""
    try:
        return msgspec.json.decode(content)
    except (ValueError, msgspec.DecodeError):
        text = content.decode("utf-8-sig", errors="replace")
    try:
        return json.loads(json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace"))
    except ValueError:
        return text
