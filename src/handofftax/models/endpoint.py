"""A model behind HTTP: its protocol, its replicas, and the fields that its server refuses."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from handofftax.core.calls import Connection, Model, ModelInfo, ModelSettings, Reply, Request
from handofftax.core.errors import BadInput, CannotFinish, HandoffTaxError
from handofftax.core.progress import Progress
from handofftax.models.address import PROVIDERS, Address, key_advice
from handofftax.models.anthropic import Anthropic
from handofftax.models.dialect import Dialect, Server, make_reply, model_name
from handofftax.models.faults import Rejected, Unreachable
from handofftax.models.ollama import Ollama
from handofftax.models.openai import OpenAI
from handofftax.models.pacing import Gate
from handofftax.models.replicas import Replica, Replicas
from handofftax.models.retry import OnFault, Retrying, gave_up
from handofftax.models.transport import Transport, encode
from handofftax.models.window import WindowWatch

DIALECTS: dict[str, type[Dialect]] = {"openai": OpenAI, "anthropic": Anthropic, "ollama": Ollama}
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
    dialect = DIALECTS[PROVIDERS[servers[0].provider].protocol]
    async with AsyncExitStack() as stack:
        transports = []
        for address in servers:
            timeout = connection.timeout or (REMOTE_TIMEOUT if address.is_remote else LOOPBACK_TIMEOUT)
            transports.append(Transport(address, dialect.headers(address.provider), timeout))
            stack.push_async_callback(transports[-1].aclose)
        found = await _discover(dialect, settings, transports)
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
        )
        endpoint = Endpoint(
            dialect(settings, found[0], dict(settled)), Replicas(replicas, connection), info, progress
        )
        where = " or ".join(address.url for address in servers)
        yield Retrying(WindowWatch(endpoint, info.window), where, progress, on_fault), info


async def _discover(
    dialect: type[Dialect], settings: ModelSettings, transports: list[Transport]
) -> list[Server]:
    questions = (
        dialect.discover(settings, transport.address.provider, transport.address.hosted, transport.ask)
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


def _gate(server: Server, connection: Connection) -> Gate:
    known = connection.concurrency or server.slots
    return Gate(known or DEFAULT_CONCURRENCY, start_full=known is not None)


class Endpoint:
    """Refusals are settled on real requests, which cost nothing when refused: no probe is ever billed.

    Models take other fields while they think, so each amount of thinking is settled by itself. Once a call
    has been answered, a new refusal stops the job, because replies under two settings must not be pooled.
    """

    def __init__(self, dialect: Dialect, replicas: Replicas, info: ModelInfo, progress: Progress) -> None:
        self._usual = dialect
        self._dialects: dict[int | str | None, Dialect] = {None: dialect}
        self._answered: set[int | str | None] = set()
        self._replicas = replicas
        self._info = info
        self._progress = progress

    async def __call__(self, request: Request, /) -> Reply:
        dialect = self._dialects.get(request.thinking) or self._new_dialect(request)
        replica = self._replicas.home_of(request)
        while True:
            data, settled = encode(dialect.body(request)), len(dialect.settled)
            try:
                payload = await self._replicas.send(replica, request, dialect.path, data)
                reply = dialect.read(payload, request)
                break
            except Rejected as rejected:
                if "content_filter" in rejected.kind or "content_policy" in rejected.kind:
                    return make_reply(request, "", finish="refused", prompt_tokens=None, output_tokens=0)
                if len(dialect.settled) > settled:
                    continue
                may_concede = request.thinking not in self._answered and rejected.status in (400, 404, 422)
                concession = (
                    dialect.concede(rejected, dialect.body(request), request) if may_concede else None
                )
                if concession is None or concession[0] in dialect.settled:
                    raise self._explain(rejected, replica.transport.address) from None
                self._settle(dialect, request, *concession)
        self._answered.add(request.thinking)
        self._replicas.count(request, reply)
        if lesson := dialect.learn(payload, reply):
            self._settle(dialect, request, *lesson)
        return reply

    def _new_dialect(self, request: Request) -> Dialect:
        dialect = self._dialects[request.thinking] = self._usual.for_other_thinking()
        return dialect

    def _settle(self, dialect: Dialect, request: Request, field: str, instead: str) -> None:
        dialect.settled[field] = instead
        if self._info.settled.get(field) != instead:
            label = field if request.thinking is None else f"{field} (thinking {request.thinking})"
            self._info.settled[label] = instead
            self._progress.tell(f"{dialect.settings.name}: '{label}' is {instead}.")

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
        if rejected.status == 404 or "model_not_found" in rejected.kind:
            advice = (
                f"Run: ollama pull {name}" if address.provider == "ollama" else "Check the name and the URL."
            )
            return error(f"{address.url} has no model '{name}' ({said}). {advice}", "unknown_model")
        if rejected.status >= 500 or rejected.status == 429:
            error = CannotFinish
        return error(f"{address.url} rejected a request for '{name}' ({said}).", "rejected")
