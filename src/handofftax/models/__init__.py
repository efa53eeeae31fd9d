"""`await model(request) -> reply`, for any provider.

A call passes through `retry`, `window`, `endpoint` (with its provider's `api`), `replicas` and `transport`.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

from handofftax.core.calls import Connection, Model, ModelInfo, ModelSettings, Reply, Request
from handofftax.core.errors import BadInput
from handofftax.core.progress import SILENT, Progress
from handofftax.models.address import IN_PROCESS, addresses, require_key, split_name
from handofftax.models.api import refuse_in_extra_body
from handofftax.models.retry import OnFault, Retrying
from handofftax.models.window import WindowWatch

Opener = Callable[[ModelSettings, Connection, Progress], AbstractAsyncContextManager[tuple[Model, ModelInfo]]]

_FIELDS_OF_OURS = ("messages", "stream", "n", "max_tokens", "max_completion_tokens", "truncate_prompt_tokens")


def check(settings: ModelSettings, connection: Connection) -> None:
    """Raise `BadInput` for a name, address, key or limit that cannot work. Uses no network."""
    provider, _ = split_name(settings.name)
    for option in ("concurrency", "requests_per_minute", "tokens_per_minute", "timeout"):
        if (value := getattr(connection, option)) is not None and not value > 0:
            raise BadInput(f"--{option.replace('_', '-')} must be above zero.")
    refuse_in_extra_body(settings, *_FIELDS_OF_OURS)
    if provider not in IN_PROCESS:
        for address in addresses(provider, connection):
            require_key(address)


def is_remote(settings: ModelSettings, connection: Connection) -> bool:
    """Return whether a call would leave this machine, without using the network."""
    provider, name = split_name(settings.name)
    if provider in IN_PROCESS:
        return False
    passed_on = provider == "ollama" and name.endswith((":cloud", "-cloud"))
    return passed_on or any(address.is_remote for address in addresses(provider, connection))


def other_model(
    settings: ModelSettings, connection: Connection, name: str
) -> tuple[ModelSettings, Connection]:
    """Return how a `Request.model` is reached. Addresses and headers are not lent to another provider."""
    provider, _ = split_name(settings.name)
    if provider not in (*IN_PROCESS, split_name(name)[0]):
        connection = Connection(
            concurrency=connection.concurrency, timeout=connection.timeout, proxy=connection.proxy
        )
    return ModelSettings(name=name, temperature=settings.temperature, seed=settings.seed), connection


@asynccontextmanager
async def open_model(
    settings: ModelSettings,
    connection: Connection,
    progress: Progress = SILENT,
    on_fault: OnFault | None = None,
    open_local: Opener | None = None,
    settled: Mapping[str, str] | None = None,
) -> AsyncIterator[tuple[Model, ModelInfo]]:
    """Open a model that retries and paces itself. Opening it costs no tokens.

    `ModelInfo.settled` fills as the first request meets the server's refusals. Given back as `settled`, it
    makes a resumed study send what it sent before. `open_local` opens `local/` models in another process.
    """
    async with AsyncExitStack() as stack:
        router = _Router(stack, settings, connection, progress, on_fault, open_local)
        yield router, await router.open_own(settled or {})


@dataclass
class _Router:
    """Sends a request to the model that it names, opening that model when it is first wanted."""

    _stack: AsyncExitStack
    _settings: ModelSettings
    _connection: Connection
    _progress: Progress
    _on_fault: OnFault | None
    _open_local: Opener | None
    _models: dict[str, tuple[Model, ModelInfo]] = field(default_factory=dict)
    _opening: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def open_own(self, settled: Mapping[str, str]) -> ModelInfo:
        self._own, self._info = await self._open(self._settings, self._connection, settled)
        return self._info

    async def __call__(self, request: Request, /) -> Reply:
        name = request.model
        if name is None or name == self._settings.name:
            return await self._own(request)
        async with self._opening:
            if name not in self._models:
                self._models[name] = await self._open(
                    *other_model(self._settings, self._connection, name), {}
                )
        model, info = self._models[name]
        reply = await model(request if info.prefill else replace(request, prefix=""))
        self._info.settled.update({f"{what} ({name})": instead for what, instead in info.settled.items()})
        return reply

    async def _open(
        self, settings: ModelSettings, connection: Connection, settled: Mapping[str, str]
    ) -> tuple[Model, ModelInfo]:
        check(settings, connection)
        provider, _ = split_name(settings.name)
        if provider == "sim":
            raise BadInput(f"{settings.name} is simulated, and cannot work beside a real model.")
        if provider == "local":
            from handofftax.models.embedded import open_embedded

            opening = (self._open_local or open_embedded)(settings, connection, self._progress)
            model, info = await self._stack.enter_async_context(opening)
            return Retrying(
                WindowWatch(model, info.window), settings.name, self._progress, self._on_fault
            ), info
        from handofftax.models.endpoint import open_endpoint

        servers = addresses(provider, connection)
        opening = open_endpoint(settings, connection, servers, self._progress, self._on_fault, settled)
        return await self._stack.enter_async_context(opening)
