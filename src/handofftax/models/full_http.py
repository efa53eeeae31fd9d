"""HTTP through aiohttp: for TLS, and for proxies."""

from __future__ import annotations

import aiohttp
from yarl import URL

from handofftax.core.calls import Fault
from handofftax.core.errors import CannotFinish
from handofftax.models.faults import Unreachable
from handofftax.models.plain_http import CONNECT_SECONDS, IDLE_SECONDS, Response


class FullHttp:
    def __init__(self, headers: dict[str, str], proxy: str | None) -> None:
        self._proxy = proxy
        # Sent with each request, since aiohttp shows a session's own headers to the proxy.
        self._headers = headers
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def exchange(self, url: URL, data: bytes | None) -> Response:
        """A POST, or a GET when there is no data."""
        method = "GET" if data is None else "POST"
        try:
            async with self._session.request(
                method, url, data=data, headers=self._headers, proxy=self._proxy, allow_redirects=False
            ) as response:
                headers = {name.lower(): value for name, value in response.headers.items()}
                return Response(response.status, headers, await response.read())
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
            raise Fault(f"the connection broke ({type(error).__name__})") from None

    async def close(self) -> None:
        await self._session.close()


def _why_unreachable(error: OSError) -> str:
    if isinstance(error, TimeoutError):
        return "the connection timed out"
    if isinstance(error, aiohttp.ClientSSLError):
        return "TLS failed; should it be http://?"
    cause = (
        "connection refused" if isinstance(getattr(error, "os_error", None), ConnectionRefusedError) else None
    )
    through = "through the proxy: " if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
    return through + (cause or error.strerror or "no connection")
