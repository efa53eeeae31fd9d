"""Where a model is, and which key may go there. Nothing here uses the network."""

import ipaddress
import os
import re
from base64 import b64encode
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from handofftax.core.calls import Connection
from handofftax.core.errors import BadInput
from handofftax.core.secrets import HIDDEN, hide_url, tokens_in_path

OWN_KEY_VARIABLE = "HANDOFFTAX_API_KEY"
"""The key for a `--base-url`. It is the only key that a server other than the provider's own receives."""
OLLAMA_PORT = 11434


@dataclass(frozen=True)
class Provider:
    protocol: str
    url: str | None
    hosts: str
    """A pattern for the hosts that the provider itself runs."""
    url_variable: str | None
    key_variables: tuple[str, ...]


PROVIDERS = {
    "openai": Provider(
        "openai", "https://api.openai.com/v1", r"(\w+\.)?api\.openai\.com", "OPENAI_BASE_URL",
        ("OPENAI_API_KEY",),
    ),
    "anthropic": Provider(
        "anthropic", "https://api.anthropic.com", r"api\.anthropic\.com", "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    ),
    "ollama": Provider(
        "ollama", f"http://127.0.0.1:{OLLAMA_PORT}", r"ollama\.com", "OLLAMA_HOST", ("OLLAMA_API_KEY",)
    ),
    "openrouter": Provider(
        "openai", "https://openrouter.ai/api/v1", r"(\w+\.)?openrouter\.ai", None, ("OPENROUTER_API_KEY",)
    ),
    "gemini": Provider(
        "openai", "https://generativelanguage.googleapis.com/v1beta/openai",
        r"generativelanguage\.googleapis\.com", None, ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ),
    "azure": Provider(
        "openai", None, r"[\w.-]+\.(openai|cognitiveservices|services\.ai)\.azure\.com",
        "AZURE_OPENAI_ENDPOINT", ("AZURE_OPENAI_API_KEY",),
    ),
}  # fmt: skip
IN_PROCESS = ("local", "sim")
BY_RESPONSES = "openai-responses"
"""`openai`, reached by the Responses protocol."""

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_KEY_HEADERS = {"authorization", "x-api-key", "api-key", "x-goog-api-key"}


@dataclass(frozen=True, kw_only=True)
class Address:
    """The address of one server. Only `url` may be shown."""

    url: str
    provider: str
    hosted: bool
    """Run by the provider itself."""
    key_source: str | None
    """Where the key came from, in words; None when none is sent."""
    whole_url: str = field(repr=False)
    """The address that calls go to. Its path may hold a token."""
    query: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    proxy: str | None = field(repr=False)
    credentials: tuple[tuple[str, str], ...] = field(repr=False)
    """The name and value of everything that might be a secret."""

    @property
    def is_remote(self) -> bool:
        return not all(_is_loopback(urlsplit(url).hostname) for url in (self.url, self.proxy) if url)


def split_name(name: str) -> tuple[str, str]:
    """Split `provider/NAME` into its two parts."""
    provider, _, model = name.partition("/")
    known = (*PROVIDERS, BY_RESPONSES, *IN_PROCESS)
    if provider not in known or not model.strip():
        raise BadInput(
            f"Unknown model '{name}'. Write it as PROVIDER/NAME, where PROVIDER is one of: "
            f"{', '.join(known)}. For any OpenAI-compatible server, use openai/NAME with --base-url. "
            "Bedrock and Vertex need cloud credentials, so reach them through a gateway in the same way.",
            "unknown_model",
        )
    return "openai" if provider == BY_RESPONSES else provider, model


def addresses(provider: str, connection: Connection) -> list[Address]:
    """Return the replicas that serve a provider's model."""
    known = PROVIDERS[provider]
    if connection.base_urls:
        urls = [_parse(url, "--base-url", provider) for url in dict.fromkeys(connection.base_urls)]
    elif url := _from_variable(provider):
        urls = [url]
    elif known.url:
        urls = [urlsplit(known.url)]
    else:
        raise BadInput(f"Set {known.url_variable}, or give --base-url, for {provider}/ models.", "bad_url")
    return [_address(provider, url, connection) for url in urls]


def require_key(address: Address) -> None:
    if HIDDEN in address.whole_url:
        raise BadInput(
            f"The address {address.url} had a token in its path, and a study keeps no token. "
            "Give the whole address as --base-url.",
            "no_key",
        )
    if address.hosted and address.key_source is None:
        raise BadInput(f"No key for {address.url}. {key_advice(address)}", "no_key")


def key_advice(address: Address) -> str:
    known = PROVIDERS[address.provider]
    usual, pointer = known.key_variables[0], known.url_variable
    if _may_have_key(address.provider, urlsplit(address.whole_url)):
        return f"Set {usual}."
    places = [] if _from_variable(address.provider) else ["to the provider itself, over https"]
    places += [f"to the address in {pointer}"] if pointer else []
    return f"Put the key for a --base-url in {OWN_KEY_VARIABLE}. {usual} is sent only {', or '.join(places)}."


def _address(named: str, url: SplitResult, connection: Connection) -> Address:
    protocol = PROVIDERS[named].protocol
    host_owner = next((name for name in PROVIDERS if _runs(name, url)), None)
    provider = host_owner if host_owner and PROVIDERS[host_owner].protocol == protocol else named
    headers: dict[str, str] = {}
    credentials = [*_url_credentials(url), *connection.headers.items()]

    variables = [OWN_KEY_VARIABLE] if connection.base_urls else []
    for owner in (host_owner or named, named):
        if _may_have_key(owner, url):
            variables += PROVIDERS[owner].key_variables
    source = next((name for name in variables if os.environ.get(name, "").strip()), None)
    if url.username or url.password:
        source, headers["Authorization"] = "the URL", f"Basic {_basic(url)}"
    elif _KEY_HEADERS & {name.lower() for name in connection.headers}:
        source = "--header"
    elif source:
        key = os.environ[source].strip()
        if not (key.isascii() and key.isprintable()):
            raise BadInput(f"{source} holds characters that no key has. Copy the key again.", "bad_key")
        credentials.append(("key", key))
        headers.update(_key_header(provider, source, key))
    for name, value in connection.headers.items():
        if not _HEADER_NAME.fullmatch(name) or not value.isprintable():
            raise BadInput("A --header has a name or a value that HTTP does not allow.", "bad_header")
        headers[name] = value

    proxy = _proxy(url, connection)
    whole_url = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{_base_path(provider, url)}"
    return Address(
        url=hide_url(whole_url),
        whole_url=whole_url,
        provider=provider,
        hosted=host_owner is not None,
        key_source=source,
        query=url.query,
        headers=headers,
        proxy=proxy.geturl() if proxy else None,
        credentials=(*credentials, *(_url_credentials(proxy) if proxy else ())),
    )


def _key_header(provider: str, variable: str, key: str) -> dict[str, str]:
    if provider == "azure":
        return {"api-key": key}
    if provider == "anthropic" and variable != "ANTHROPIC_AUTH_TOKEN":
        return {"x-api-key": key}
    return {"Authorization": f"Bearer {key}"}


def _base_path(provider: str, url: SplitResult) -> str:
    """Return the base path of an address.

    People paste whole endpoints, and add or leave out `/v1`, where the SDKs differ.
    """
    path = url.path.rstrip("/")
    if PROVIDERS[provider].protocol != "openai":
        return re.sub(
            r"/(v1(/messages)?|api/chat)$" if provider == "anthropic" else r"/(v1|api(/chat)?)$", "", path
        )
    return re.sub(r"/(chat/completions|responses)$", "", path) or (
        "/openai/v1" if provider == "azure" else ""
    )


def _parse(text: str, origin: str, provider: str | None = None) -> SplitResult:
    text = text.strip()
    bare_ollama_host = provider == "ollama" and "://" not in text
    try:
        url = urlsplit(f"http://{text}" if bare_ollama_host else text)
        if bare_ollama_host:
            url = url._replace(netloc=("" if url.hostname else "127.0.0.1") + url.netloc)
            url = url._replace(netloc=url.netloc + ("" if url.port else f":{OLLAMA_PORT}"))
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and " " not in url.netloc
    except ValueError:
        valid = False
    if not valid or "@" in url.path:
        # The text is not repeated: a password in a malformed URL cannot be told from the rest.
        raise BadInput(f"{origin} must be an http or https URL, like http://localhost:8000/v1.", "bad_url")
    return url


def _from_variable(provider: str) -> SplitResult | None:
    variable = PROVIDERS[provider].url_variable
    if variable and os.environ.get(variable, "").strip():
        return _parse(os.environ[variable], variable, provider)
    return None


def _runs(provider: str, url: SplitResult) -> bool:
    return re.fullmatch(PROVIDERS[provider].hosts, url.hostname or "", re.ASCII) is not None


def _may_have_key(provider: str, url: SplitResult) -> bool:
    """Tell whether the provider's usual key belongs to this server.

    Where the provider's variable names a gateway, the key is that gateway's. The path counts too, since one
    host may serve the gateways of many customers.
    """
    pointed = _from_variable(provider)
    if pointed is None:
        return url.scheme == "https" and _runs(provider, url)
    root = _base_path(provider, pointed).removesuffix("/v1") if pointed.path.strip("/") else ""
    is_below = f"{url.path}/".startswith(f"{root}/") and ".." not in unquote(url.path)
    return url == pointed or (origin_of(pointed) == origin_of(url) and is_below)


def origin_of(url: SplitResult) -> tuple[str, str | None, int]:
    return url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)


def _proxy(url: SplitResult, connection: Connection) -> SplitResult | None:
    text, origin = connection.proxy, "--proxy"
    if not text and not _is_loopback(url.hostname):
        from urllib.request import getproxies, proxy_bypass

        proxies = {} if proxy_bypass(url.netloc.rpartition("@")[2]) else getproxies()
        scheme = url.scheme if url.scheme in proxies else "all"
        text, origin = proxies.get(scheme), f"{scheme.upper()}_PROXY"
    return _parse(text if "://" in text else f"http://{text}", origin) if text else None


def _basic(url: SplitResult) -> str:
    return b64encode(f"{unquote(url.username or '')}:{unquote(url.password or '')}".encode()).decode()


def _url_credentials(url: SplitResult) -> list[tuple[str, str]]:
    found = parse_qsl(url.query) + [("token", token) for token in tokens_in_path(url.geturl())]
    if secret := url.password or url.username:
        found += [("password", unquote(secret)), ("password", _basic(url))]
    return found


def _is_loopback(host: str | None) -> bool:
    try:
        number = ipaddress.ip_address(host or "")
    except ValueError:
        return host == "localhost"
    return number.is_loopback or number.is_unspecified
