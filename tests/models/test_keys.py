"""Where keys go, and where they never appear. The providers' own hosts are judged without a connection."""

import traceback
from base64 import b64encode
from random import Random

import pytest

from handofftax import models
from handofftax.core.calls import Connection, ModelSettings
from handofftax.core.errors import BadInput, HandoffTaxError
from handofftax.models.address import PROVIDERS, addresses
from tests.models.calls import connect, request
from tests.models.server import ChatServer, Raw, error, in_turn
from tests.safety.made_up import made_up

KEY = "sk-test-5ecret/0123456789"


@pytest.mark.parametrize(
    ("provider", "variable", "url", "header"),
    [
        ("openai", "OPENAI_API_KEY", None, "Authorization"),
        ("anthropic", "ANTHROPIC_API_KEY", None, "x-api-key"),
        ("anthropic", "ANTHROPIC_AUTH_TOKEN", None, "Authorization"),
        ("gemini", "GEMINI_API_KEY", None, "Authorization"),
        ("openai", "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1", "Authorization"),
        ("openai", "HANDOFFTAX_API_KEY", "https://mine.openai.azure.com", "api-key"),
        ("openai", "HANDOFFTAX_API_KEY", None, None),
        ("openai", "OPENAI_API_KEY", "https://openrouter.ai/api/v1", None),
        ("openai", "OPENAI_API_KEY", "http://api.openai.com/v1", None),
        ("openai", "OPENAI_API_KEY", "https://gateway.test/v1", None),
        ("openai", "OPENAI_API_KEY", "https://api.openai.com/v1", "Authorization"),
        ("ollama", "OLLAMA_API_KEY", None, None),
        ("ollama", "OLLAMA_API_KEY", "https://ollama.com", "Authorization"),
        ("openai", "OPENAI_API_KEY", "http://gateway.test/v1", None),
        ("openai", "HANDOFFTAX_API_KEY", "http://gateway.test/v1", "Authorization"),
        ("azure", "AZURE_OPENAI_API_KEY", "https://mine.openai.azure.com", "api-key"),
        ("ollama", "OPENAI_API_KEY", None, None),
    ],
)
def test_a_key_is_meant_only_for_its_own_host(monkeypatch, provider, variable, url, header):
    monkeypatch.setenv(variable, KEY + "\n")
    [address] = addresses(provider, Connection(base_urls=(url,) if url else ()))
    assert [name for name, value in address.headers.items() if value.endswith(KEY)] == [header] * bool(header)
    assert KEY not in repr(address)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_no_provider_key_is_meant_for_a_look_alike_host_or_a_replica_beside_the_real_one(
    monkeypatch, provider
):
    for known in PROVIDERS.values():
        for variable in known.key_variables:
            monkeypatch.setenv(variable, KEY)
    own = {"azure": "mine.openai.azure.com", "ollama": "ollama.com"}
    host = own.get(provider) or PROVIDERS[provider].url.split("/")[2]
    others = [f"{host}.other.test", f"other.test/{host}", f"other.test?{host}", f"other.test#.{host}"]
    others += [
        f"{host}@other.test",
        f"other.test\\.{host}",
        "127.0.0.1:8000",
        host.replace(".", "-") + ".test",
    ]
    urls = (f"https://{host}", f"http://{host}", *(f"https://{other}" for other in others))
    sent = [KEY in str(address.headers) for address in addresses(provider, Connection(base_urls=urls))]
    assert sent == [True] + [False] * (len(urls) - 1)


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        ("https://gateway.test/mine/v1", True),
        ("https://gateway.test:443/mine/v1/chat/completions", True),
        ("https://gateway.test/theirs/v1", False),
        ("https://gateway.test/mine/../theirs/v1", False),
        ("https://gateway.test/mine2/v1", False),
        ("https://gateway.test:8443/mine/v1", False),
        ("http://gateway.test/mine/v1", False),
        ("https://api.openai.com/v1", False),
    ],
)
def test_the_key_of_a_gateway_in_the_providers_variable_is_meant_for_that_gateway_alone(
    monkeypatch, url, sent
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.test/mine/v1/")
    [address] = addresses("openai", Connection(base_urls=(url,)))
    assert (KEY in str(address.headers)) == sent


async def test_a_base_url_gets_our_own_key_and_the_providers_only_if_its_variable_points_there(monkeypatch):
    with ChatServer() as server:
        keys = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": server.url, "HANDOFFTAX_API_KEY": "mine"}
        for variable, value in keys.items():
            monkeypatch.setenv(variable, value)
            async with connect(server) as client:
                await client()
                await client(request(model="openai/writer"))
    sent = [each for each in (None, f"Bearer {KEY}", "Bearer mine") for _ in range(2)]
    assert [call.headers.get("authorization") for call in server.calls] == sent
    assert [headers.get("authorization") for _, headers in server.other_requests] == sent


@pytest.mark.parametrize("status", [400, 404, 500])
async def test_an_error_loses_a_token_in_the_path_a_key_in_the_body_and_the_servers_own_secrets(status):
    rng = Random(status)
    in_path, in_body = rng.randbytes(20).hex(), rng.randbytes(8).hex()
    theirs, pieces = made_up("postgres://app:@\0db:5432/app", rng)
    with ChatServer(lambda call: error(status, f"{call.path} got {in_body} from {theirs}")) as server:
        async with connect(f"{server.origin}/{in_path}/v1", extra_body={"api_key": in_body}) as client:
            with pytest.raises(HandoffTaxError) as stopped:
                await client()
    shown = repr([stopped.value, client.told, client.faults])
    assert in_path in server.calls[0].path and server.calls[0].body["api_key"] == in_body
    assert "postgres://app:[hidden" in shown
    assert not any(secret in shown for secret in (in_path, in_body, *pieces))


def test_a_stored_address_without_its_token_is_asked_for_again():
    with pytest.raises(BadInput, match="Give the whole address as --base-url"):
        models.check(
            ModelSettings(name="openai/x"), Connection(base_urls=("http://localhost/[hidden-1]/v1",))
        )


async def test_the_providers_own_variable_says_where_its_key_goes(monkeypatch):
    with ChatServer() as server:
        monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
        monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.origin + "/")
        async with connect(name="azure/deployment") as client:
            await client()
    assert (server.calls[0].path, server.calls[0].headers["api-key"]) == ("/openai/v1/chat/completions", KEY)


@pytest.mark.parametrize("status", [302, 307])
async def test_nothing_follows_a_redirect_to_another_server(monkeypatch, status):
    monkeypatch.setenv("HANDOFFTAX_API_KEY", KEY)
    with ChatServer() as other:
        moved = Raw(status, headers={"Location": f"{other.url}/chat/completions"})
        with ChatServer(in_turn(moved), pages={"/v1/models": moved}) as server:
            async with connect(server) as client:
                with pytest.raises(BadInput, match=f"redirect to {other.origin}"):
                    await client()
    assert other.calls == other.other_requests == []


async def test_a_redirect_within_the_server_is_followed():
    with ChatServer(in_turn(Raw(308, headers={"Location": "/v2/chat/completions"}), "Here.")) as server:
        async with connect(server) as client:
            assert (await client()).text == "Here."
    assert server.calls[1].path == "/v2/chat/completions"


@pytest.mark.parametrize("status", [200, 400, 401, 404, 500])
@pytest.mark.parametrize("given_by", ["variable", "header", "password", "query"])
async def test_a_key_that_a_server_echoes_goes_no_further(monkeypatch, status, given_by):
    def echo(call):
        said = f"{'.' * 285}{KEY} {call.path} {call.headers}"
        return call.answer(said) | {"model": KEY} if status == 200 else error(status, said)

    with ChatServer(echo) as server:
        if given_by == "variable":
            monkeypatch.setenv("HANDOFFTAX_API_KEY", KEY)
        url = {
            "password": server.url.replace("//", f"//me:{KEY.replace('/', '%2F')}@"),
            "query": f"{server.url}?key={KEY}",
        }.get(given_by, server.url)
        headers = {"X-Gateway-Token": KEY} if given_by == "header" else {}
        async with connect(url, connection={"headers": headers}) as client:
            try:
                shown = repr(await client(request(cap=999)))
            except HandoffTaxError as stopped:
                shown = "".join(traceback.format_exception(stopped))
    shown += repr([client.info, client.told, client.faults])
    basic = b64encode(f"me:{KEY}".encode()).decode()
    sent = f"{server.calls[0].path} {server.calls[0].headers}"
    assert "5ecret" in sent or basic in sent
    assert "5ecret" not in shown and basic not in shown


async def test_a_stand_in_key_that_is_a_word_stays_in_answers(monkeypatch):
    monkeypatch.setenv("HANDOFFTAX_API_KEY", "anything")
    with ChatServer(in_turn("ANSWER: anything")) as server:
        async with connect(server) as client:
            assert (await client()).text == "ANSWER: anything"


@pytest.mark.parametrize(
    "connection",
    [
        Connection(base_urls=("me:5ecret@localhost:8000",)),
        Connection(base_urls=("http://me:12/5ecret@localhost",)),
        Connection(base_urls=("http://localhost:5ecret",)),
        Connection(base_urls=("http://localhost",), proxy="socks5://me:5ecret@localhost"),
        Connection(base_urls=("http://localhost",), headers={"X-Key": "5ecret\r\nHost: x"}),
    ],
)
def test_a_malformed_address_is_refused_without_being_repeated(connection):
    with pytest.raises(BadInput) as refused:
        models.check(ModelSettings(name="openai/small"), connection)
    assert "5ecret" not in str(refused.value)


async def test_another_providers_model_gets_neither_the_address_nor_the_headers(monkeypatch):
    with ChatServer() as own, ChatServer() as other:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", other.origin)
        async with connect(own, connection={"headers": {"X-Key": KEY}}) as client:
            await client(request(model="openai/cheap"))
            await client(request(model="anthropic/cheap"))
    assert [(call.body["model"], call.headers["x-key"]) for call in own.calls] == [("cheap", KEY)]
    assert [(call.protocol, "x-key" in call.headers) for call in other.calls] == [("anthropic", False)]


async def test_a_proxy_carries_calls_when_asked_but_the_environments_never_carries_loopback(monkeypatch):
    with ChatServer(in_turn("Direct.")) as server, ChatServer(in_turn("By proxy.")) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.origin)
        async with connect(server) as client:
            assert (await client()).text == "Direct."
        async with connect(server, connection={"proxy": proxy.origin.replace("//", "//me:pw@")}) as client:
            assert (await client()).text == "By proxy."
    assert proxy.calls[0].headers["proxy-authorization"] == "Basic bWU6cHc="


def test_the_environments_proxy_serves_other_hosts(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", "inside.test")
    found = addresses(
        "openai", Connection(base_urls=("https://outside.test/v1", "https://gpu.inside.test/v1"))
    )
    assert [address.proxy for address in found] == ["http://127.0.0.1:3128", None]
