"""A model behind HTTP: its protocol, its replicas, and the fields that its server refuses."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from msgspec.structs import replace

from handofftax.core.calls import Connection, Fault, Model, ModelInfo, ModelSettings, Reply, Request
from handofftax.core.errors import BadInput, CannotFinish, HandoffTaxError
from handofftax.core.progress import Progress
from handofftax.core.wire import decode_billed
from handofftax.core.wire.content import Json
from handofftax.models.address import BY_RESPONSES, PROVIDERS, Address, key_advice
from handofftax.models.anthropic import AnthropicApi
from handofftax.models.api import STILL_THINKING, ModelApi, Server, in_words, judged, model_name, thinking_of
from handofftax.models.faults import Rejected, Unreachable, UnusableReply
from handofftax.models.ollama import OllamaApi
from handofftax.models.openai import ChatCompletionsApi, ResponsesApi, wants_responses
from handofftax.models.replicas import ConcurrencyLimit, Replica, Replicas
from handofftax.models.retry import OnFault, Retrying, gave_up
from handofftax.models.transport import Transport, encode
from handofftax.models.window import WindowWatch

_APIS: dict[str, type[ModelApi]] = {
    "openai": ChatCompletionsApi,
    "anthropic": AnthropicApi,
    "ollama": OllamaApi,
}
_PROTOCOL = "protocol"
"""Settled once a server has asked for Responses."""
DEFAULT_CONCURRENCY = 64
REMOTE_TIMEOUT = 600.0
LOOPBACK_TIMEOUT = 3600.0
"""A CPU can take many minutes to read a long prompt."""


@asynccontextmanager
async def open_endpoint(
    settings: ModelSettings,
    connection: Connection,
    servers: list[Address],
    progress: Progress,
    on_fault: OnFault | None,
    settled: Mapping[str, str],
) -> AsyncIterator[tuple[Model, ModelInfo]]:
    by_responses = _PROTOCOL in settled or settings.name.startswith(f"{BY_RESPONSES}/")
    api = ResponsesApi if by_responses else _APIS[PROVIDERS[servers[0].provider].protocol]
    async with AsyncExitStack() as stack:
        transports = []
        for address in servers:
            timeout = connection.timeout or (REMOTE_TIMEOUT if address.is_remote else LOOPBACK_TIMEOUT)
            transports.append(Transport(address, api.headers(address.provider), timeout, settings.extra_body))
            stack.push_async_callback(transports[-1].aclose)
        found = await _discover(api, settings, transports)
        replicas = [
            Replica(transport, _gate(server, connection))
            for transport, server in zip(transports, found, strict=True)
        ]
        windows = [window for window in (settings.window, *(server.window for server in found)) if window]
        info = ModelInfo(
            prefill=all(server.prefill for server in found),
            window=min(windows, default=None),
            concurrency=connection.concurrency or sum(replica.gate.most for replica in replicas),
            settled=dict(settled),
            weights=found[0].weights,
        )
        endpoint = Endpoint(
            api(settings, found[0], dict(settled)), Replicas(replicas, connection), info, progress
        )
        where = " or ".join(address.url for address in servers)
        yield Retrying(WindowWatch(endpoint, info.window), where, progress, on_fault), info


async def _discover(
    api: type[ModelApi], settings: ModelSettings, transports: list[Transport]
) -> list[Server]:
    questions = (
        api.discover(settings, transport.address.provider, transport.address.hosted, transport.ask)
        for transport in transports
    )
    found = []
    for transport, server in zip(
        transports, await asyncio.gather(*questions, return_exceptions=True), strict=True
    ):
        if isinstance(server, Unreachable):
            raise gave_up(transport.address.url, server, 1)
        if isinstance(server, BaseException):
            raise server
        found.append(server)
    return found


def _gate(server: Server, connection: Connection) -> ConcurrencyLimit:
    known = connection.concurrency or server.slots
    return ConcurrencyLimit(known or DEFAULT_CONCURRENCY, start_full=known is not None)


def _read(api: ModelApi, payload: Json, request: Request) -> Reply:
    try:
        reply = api.read(payload, request)
    except (Fault, UnusableReply) as error:
        error.billed = decode_billed(payload)
        raise
    if reply.usage.reasoning_tokens and thinking_of(request, api.settings) == "none":
        return replace(reply, flags=(*reply.flags, STILL_THINKING))
    return reply


class Endpoint:
    """A model behind an HTTP API, which learns what its server refuses.

    Refusals are settled on real requests, which cost nothing when refused: no probe is ever billed. Models
    take other fields while they think, so each amount of thinking is settled by itself. Once a call has been
    answered, a new refusal stops the job, because replies under two settings must not be pooled.
    """

    def __init__(self, api: ModelApi, replicas: Replicas, info: ModelInfo, progress: Progress) -> None:
        self._usual = api
        self._apis: dict[int | str | None, ModelApi] = {None: api}
        self._answered: set[int | str | None] = set()
        self._replicas = replicas
        self._info = info
        self._progress = progress

    async def __call__(self, request: Request, /) -> Reply:
        api = self._api_for(request)
        replica = self._replicas.home_of(request)
        while True:
            data, settled = encode(api.body(request)), len(api.settled)
            try:
                payload = await self._replicas.send(replica, request, api.path, data)
                reply = _read(api, payload, request)
                break
            except RecursionError:
                raise Fault("a reply nested too deeply to read") from None
            except UnusableReply as spoilt:
                return judged(spoilt.as_reply(request.max_output_tokens), request)
            except Rejected as rejected:
                if len(api.settled) > settled:
                    continue
                if not self._answered and wants_responses(api, rejected):
                    api = self._switch_to_responses(request)
                    continue
                may_concede = request.thinking not in self._answered and rejected.status in (400, 404, 422)
                concession = api.mend(rejected) or (
                    api.concede(rejected, api.body(request), request) if may_concede else None
                )
                if concession is None or concession[0] in api.settled:
                    raise self._explain(rejected, replica.transport.address) from None
                self._settle(api, request, *concession)
        self._answered.add(request.thinking)
        self._replicas.count(request, reply)
        if lesson := api.learn(payload, reply):
            self._settle(api, request, *lesson)
        return reply

    def _switch_to_responses(self, request: Request) -> ModelApi:
        self._usual = ResponsesApi(self._usual.settings, self._usual.server, self._usual.settled)
        self._apis = {None: self._usual}
        self._info.settled[_PROTOCOL] = "switched to Responses, as the server asks"
        self._progress.tell(f"{self._usual.settings.name}: '{_PROTOCOL}' is {self._info.settled[_PROTOCOL]}.")
        return self._api_for(request)

    def _api_for(self, request: Request) -> ModelApi:
        if request.thinking not in self._apis:
            self._apis[request.thinking] = self._usual.for_other_thinking()
        return self._apis[request.thinking]

    def _settle(self, api: ModelApi, request: Request, field: str, instead: str) -> None:
        api.settled[field] = instead
        if self._info.settled.get(field) != instead:
            label = field if request.thinking is None else f"{field} (thinking {request.thinking})"
            self._info.settled[label] = instead
            self._progress.tell(f"{api.settings.name}: '{label}' is {in_words(field, instead)}.")

    def _explain(self, rejected: Rejected, address: Address) -> HandoffTaxError:
        # What worked a moment ago was not bad input.
        error = CannotFinish if self._answered else BadInput
        name, said = model_name(self._usual.settings), f"HTTP {rejected.status}: {rejected.words}"
        if rejected.is_out_of_credit:
            return CannotFinish(f"The account at {address.url} is out of credit or quota ({said}).", "quota")
        if rejected.status in (401, 403) and address.key_source is None:
            return error(
                f"{address.url} wants a key (HTTP {rejected.status}). {key_advice(address)}", "no_key"
            )
        if rejected.status == 401 or "API key" in rejected.words:
            # Servers quote part of a wrong key, so their words are not repeated.
            source = f"the key from {address.key_source}" if address.key_source else "a call with no key"
            return error(f"{address.url} refused {source} (HTTP {rejected.status}).", "bad_key")
        if wants_responses(self._usual, rejected):
            advice = f"Measure it as {BY_RESPONSES}/{name}, under another --study or --config."
            return error(f"{address.url} takes this request only by Responses ({said}). {advice}", "rejected")
        if rejected.status == 404 or "model_not_found" in rejected.kind:
            advice = (
                f"Run: ollama pull {name}" if address.provider == "ollama" else "Check the name and the URL."
            )
            return error(f"{address.url} has no model '{name}' ({said}). {advice}", "unknown_model")
        if rejected.status >= 500 or rejected.status == 429:
            error = CannotFinish
        return error(f"{address.url} rejected a request for '{name}' ({said}).", "rejected")
