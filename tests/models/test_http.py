"""HTTP as servers frame it, directly and through a proxy."""

import asyncio
import gzip
import json
import os
import shutil
import ssl
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest

from handofftax.core.errors import CannotFinish
from tests.models.calls import connect, request
from tests.models.server import ChatServer

TEXT = "é" * 100_000
BODY = json.dumps({"choices": [{"message": {"content": TEXT}, "finish_reason": "stop"}]}).encode()
OK = b"HTTP/1.1 200 OK\r\n"
SIZED = b"Content-Length: %d\r\n\r\n%b" % (len(BODY), BODY)
PACKED = gzip.compress(BODY)
GZIPPED = b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%b" % (len(PACKED), PACKED)
CHUNKS = b"Transfer-Encoding: chunked\r\n\r\na;x=1\r\n%b\r\n%x\r\n%b\r\n" % (
    BODY[:10],
    len(BODY) - 10,
    BODY[10:],
)

both_ways = pytest.mark.parametrize("by_proxy", [False, True], ids=["direct", "proxy"])


@asynccontextmanager
async def client_of_bytes(responses, by_proxy):
    """Each response is its bytes, and whether the server then hangs up. Yields the connections made too."""
    responses, connections = list(responses), []

    async def serve(reader, writer):
        connections.append(writer)
        hangs_up = False
        while not hangs_up and await reader.read(1):
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(head.lower().partition(b"content-length:")[2].partition(b"\r")[0]))
            response, hangs_up = responses.pop(0)
            for piece in (response[:7], response[7:60], response[60:]):
                writer.write(piece)
                await asyncio.sleep(0.001)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        origin = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with connect(
            origin, name="azure/x", connection={"proxy": origin if by_proxy else None}
        ) as client:
            yield client, connections


@both_ways
@pytest.mark.parametrize(
    ("response", "hangs_up"),
    [
        pytest.param(OK + SIZED, False, id="sized"),
        pytest.param(OK + GZIPPED, False, id="gzip"),
        pytest.param(b"\r\n" + OK + SIZED, False, id="stray line end"),
        pytest.param(OK + CHUNKS + b"0\r\n\r\n", False, id="chunked"),
        pytest.param(OK + CHUNKS + b"0\r\nX-Took: 1\r\n\r\n", False, id="trailer"),
        pytest.param(b"HTTP/1.1 100 Continue\r\n\r\n" + OK + SIZED, False, id="interim"),
        pytest.param(OK + b"Connection: Close\r\n" + SIZED, True, id="close"),
        pytest.param(b"HTTP/1.0 200 OK\r\n" + SIZED, True, id="1.0"),
        pytest.param(b"HTTP/1.0 200 OK\r\n\r\n" + BODY, True, id="ends by closing"),
    ],
)
async def test_every_framing_is_read_and_connections_are_reused(response, hangs_up, by_proxy):
    async with client_of_bytes([(response, hangs_up)] * 3, by_proxy) as (client, connections):
        assert [(await client()).text for _ in range(3)] == [TEXT] * 3
    assert (len(connections), client.faults) == (3 if hangs_up else 1, [])


@both_ways
@pytest.mark.parametrize(
    "broken",
    [b"", OK + SIZED[:-1], OK + CHUNKS, b"SSH-2.0\r\n\r\n", OK + b"Content-Length: -1\r\n\r\n"],
    ids=["nothing", "short", "no last chunk", "not HTTP", "bad length"],
)
async def test_a_broken_response_is_a_fault(broken, by_proxy):
    async with client_of_bytes([(broken, True), (OK + SIZED, False)], by_proxy) as (client, _):
        assert (await client()).text == TEXT
    assert len(client.faults) == 1


@both_ways
async def test_a_connection_that_the_server_closed_while_idle_is_no_fault(by_proxy):
    async with client_of_bytes([(OK + SIZED, False)] * 2, by_proxy) as (client, connections):
        await client()
        connections[0].close()
        await asyncio.sleep(0.05)
        await client()
    assert client.faults == []


async def test_a_late_reply_never_answers_another_call():
    async def slow_at_first(call):
        await asyncio.sleep(0.2 if call.last == "First." else 0)
        return call.last

    with ChatServer(slow_at_first) as server:
        async with connect(server) as client:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client(request("First.")), 0.1)
            assert (await client(request("Second."))).text == "Second."
    assert server.calls[-1].headers["host"] == f"127.0.0.1:{server.port}"


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
async def test_https_checks_the_certificate(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    making = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*making.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with ChatServer(tls=tls) as server:
        with pytest.raises(CannotFinish, match=r"not trusted.*SSL_CERT_FILE"):
            async with connect(server):
                pass
        options = {
            "model": "openai/x",
            "base_url": server.url,
            "depth": 2,
            "episodes": 1,
            "study": str(tmp_path),
        }
        program = f"import handofftax; handofftax.run('ledger', policy={{}}, **{options!r})"
        subprocess.run(
            [sys.executable, "-c", program], env=os.environ | {"SSL_CERT_FILE": certificate}, check=True
        )
    assert server.served_calls == 2


def test_a_host_programs_uvloop_can_carry_a_call():
    uvloop = pytest.importorskip("uvloop")

    async def ask():
        async with client_of_bytes([(OK + SIZED, False)], by_proxy=False) as (client, _):
            return await client()

    assert uvloop.run(ask()).text == TEXT
