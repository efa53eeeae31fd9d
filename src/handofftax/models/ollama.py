"""Ollama's own protocol. Its OpenAI-style one can neither set the window nor turn truncation off."""

import re

from msgspec.structs import replace

from handofftax.core.calls import ModelSettings, Reply, Request
from handofftax.core.wire import ollama as codec
from handofftax.core.wire.content import Json, part, said_in
from handofftax.core.wire.usage import as_count
from handofftax.models import api
from handofftax.models.api import Ask, ModelApi, Server
from handofftax.models.faults import BrokenOff, Rejected

DEFAULT_WINDOW = 32_768
"""Ollama allocates the whole window, and a model's trained length may not fit in memory."""
_REPEATS = re.compile(r"(.{1,20}?)\1{28,}\Z", re.DOTALL)
_OF_THE_WEIGHTS = ("general.architecture", "general.parameter_count", "general.file_type")


class OllamaApi(ModelApi):
    path = "/api/chat"
    optional = ()
    thinking_fields = ("think",)

    @classmethod
    async def discover(cls, settings: ModelSettings, provider: str, hosted: bool, ask: Ask) -> Server:
        facts = part(await ask("/api/show", {"model": api.model_name(settings)}), "model_info")
        trained = as_count(facts.get(f"{facts.get('general.architecture')}.context_length"))
        asked = as_count(part(settings.extra_body, "options").get("num_ctx"))
        wanted = asked or settings.window or DEFAULT_WINDOW
        # By default it runs one request at a time, and a second conversation would evict the first's cache.
        return Server(
            flavour=provider,
            window=min(wanted, trained or wanted),
            slots=None if hosted else 1,
            weights=" ".join(str(facts[name]) for name in _OF_THE_WEIGHTS if name in facts),
        )

    def body(self, request: Request) -> Json:
        options: Json = {"num_ctx": self.server.window, "num_predict": request.max_output_tokens}
        if self.settings.temperature is not None:
            options["temperature"] = self.settings.temperature
        if self.settings.temperature != 0:
            options["seed"] = api.seed_of(request, self.settings)
        body: Json = {
            "model": api.model_name(self.settings),
            "messages": codec.encode_messages(api.turns(request)),
            "stream": False,
            "truncate": False,
            "shift": False,
            "options": options,
        }
        if request.tools:
            body["tools"] = codec.encode_tools(request.tools)
        thinking = api.thinking_of(request, self.settings)
        if isinstance(thinking, int):
            raise api.no_thinking_budget(self.settings)
        if thinking is not None and "think" not in self.settled:
            body["think"] = False if thinking == "none" else thinking
        return api.merged(body, self.settings.extra_body)

    def read(self, payload: Json, request: Request) -> Reply:
        message = part(payload, "message")
        said = said_in(message.get("content")) or said_in(message.get("thinking"))
        # The server gives up on a model that repeats one token. That is the model's failure, not a fault.
        looped = not payload.get("done") and _REPEATS.search(said[-700:]) is not None
        if not looped and (not payload.get("done") or payload.get("done_reason") in ("load", "unload")):
            raise BrokenOff("a reply that broke off")
        reply = codec.decode_reply(payload)
        if looped:
            reply = replace(reply, finish="capped", flags=("repetition", *reply.flags))
        return api.judged(reply, request)

    def concede(self, rejected: Rejected, body: Json, request: Request) -> tuple[str, str] | None:
        if "think" in body and not request.thinking and "think" in rejected.words:
            return super().concede(Rejected(rejected.status, "think"), body, request)
        return None
