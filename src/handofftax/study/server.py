"""Whether the server that a command reaches is the one that gave a study's stored replies."""

from contextlib import suppress
from urllib.parse import urlsplit

from handofftax.core.calls import Connection, Model, ModelInfo, Reply, Request, WindowReached
from handofftax.core.errors import BadInput
from handofftax.core.secrets import hide_url
from handofftax.models.address import IN_PROCESS, addresses, split_name
from handofftax.study.configuration import Configuration
from handofftax.study.store import Study

_CALLS_TO_COMPARE = 4
_CHARACTERS_TO_COMPARE = 40
"""One model's long replies can drift apart from rounding alone, so only their openings are compared."""


def servers_of(model: str, connection: Connection) -> tuple[str, ...]:
    """Return the addresses that a model's calls go to, whether typed, usual or set in the environment."""
    provider, _ = split_name(model)
    if provider in IN_PROCESS:
        return ()
    return tuple(hide_url(address.url) for address in addresses(provider, connection))


def has_moved(study: Study, stored: Configuration, servers: tuple[str, ...]) -> bool:
    """Return whether the server is at another port of its machine. Any other change is refused."""
    before = stored.servers
    if not before and stored.base_urls:
        before = servers_of(stored.settings.model.name, Connection(base_urls=stored.base_urls))
    if not before or set(before) & set(servers):
        return False
    if {*map(_without_port, before)} & {*map(_without_port, servers)}:
        return True
    raise _other_server(study, f"They came from {', '.join(before)}, and this is {', '.join(servers)}.")


def _without_port(url: str) -> tuple[str | None, str]:
    parts = urlsplit(url)
    is_this_machine = parts.hostname in ("localhost", "127.0.0.1", "::1", "0.0.0.0")
    return "localhost" if is_this_machine else parts.hostname, parts.path.removesuffix("/v1")


def require_same_weights(study: Study, stored: Configuration, info: ModelInfo) -> None:
    """Stop if the server says that it has loaded another model under the same name."""
    before = stored.info.weights if stored.info else ""
    if before and info.weights and before != info.weights:
        raise _other_server(study, f"That one had loaded {before!r}, and this one {info.weights!r}.")


async def require_same_model(study: Study, stored: Configuration, model: Model) -> None:
    """Ask a server that has moved a stored question again, and stop if another model answers.

    It is another model if it gives another name, or if it answers each of several questions in one way twice
    and the stored reply is always a different one. Usually one call settles it.
    """
    contradictions = 0
    for job, key, call, served_by in study.first_steps(stored.name, _CALLS_TO_COMPARE):
        cap = stored.settings.max_output_tokens
        request = Request(
            key=key, messages=study.prompt(call), tools=study.tools(call), max_output_tokens=cap
        )
        try:
            reply = await model(request)
        except WindowReached:
            raise _other_server(
                study, "A prompt that the earlier one answered does not fit this one."
            ) from None
        if _model_named(reply.served_by) != _model_named(served_by):
            raise _other_server(
                study, f"That one answered as {served_by!r}, and this as {reply.served_by!r}."
            )
        earlier = None
        with suppress(BadInput):  # The stored request had a prefix or another cap, so its reply may differ.
            earlier = study.calls(stored.name, job).find(request)
        if not isinstance(earlier, Reply) or _opening(reply) == _opening(earlier):
            return
        if _opening(await model(request)) != _opening(reply):
            return
        contradictions += 1
    if contradictions == _CALLS_TO_COMPARE:
        raise _other_server(study, "This one gives other replies to the same questions.")


def _model_named(served_by: str) -> str:
    """Return the model's name alone.

    The server's build and fingerprint follow it, and may change with an upgrade.
    """
    return served_by.partition(" ")[0]


def _opening(reply: Reply) -> tuple[str, list[str]]:
    return reply.text[:_CHARACTERS_TO_COMPARE], [call.name for call in reply.tool_calls]


def _other_server(study: Study, difference: str) -> BadInput:
    return BadInput(
        f"The replies in {study.folder} are from another server. {difference} Replies of two servers are "
        "never pooled, so give another --study, or a new --config NAME.",
        "different_settings",
    )
