"""Ollama's own protocol. Its OpenAI-style one can neither set the window nor turn truncation off."""

from __future__ import annotations

import re

from handofftax.core.calls import Fault, ModelSettings, Reply, Request
from handofftax.models.dialect import (
    Ask,
    Dialect,
    Json,
    Server,
    count,
    make_reply,
    merged,
    model_name,
    no_thinking_budget,
    part,
    seed_of,
    text_of,
    thinking_of,
    turns,
)
from handofftax.models.faults import Rejected

DEFAULT_WINDOW = 32_768
"""Ollama allocates the whole window, and a model's trained length may not fit in memory."""
_REPEATS = re.compile(r"(.{1,20}?)\1{28,}\Z", re.DOTALL)


class Ollama(Dialect):
    path = "/api/chat"
    optional = ()
    thinking_fields = ("think",)

    @classmethod
    async def discover(cls, settings: ModelSettings, provider: str, hosted: bool, ask: Ask) -> Server:
        facts = part(await ask("/api/show", {"model": model_name(settings)}), "model_info")
        trained = count(facts, f"{facts.get('general.architecture')}.context_length")
        wanted = count(part(settings.extra_body, "options"), "num_ctx") or settings.window or DEFAULT_WINDOW
        # By default it runs one request at a time, and a second conversation would evict the first's cache.
        return Server(flavour=provider, window=min(wanted, trained or wanted), slots=None if hosted else 1)

    def body(self, request: Request) -> Json:
        options: Json = {"num_ctx": self.server.window, "num_predict": request.max_output_tokens}
        if self.settings.temperature is not None:
            options["temperature"] = self.settings.temperature
        if self.settings.temperature != 0:
            options["seed"] = seed_of(request, self.settings)
        body = {
            "model": model_name(self.settings),
            "messages": turns(request),
            "stream": False,
            "truncate": False,
            "shift": False,
            "options": options,
        }
        thinking = thinking_of(request, self.settings)
        if isinstance(thinking, int):
            raise no_thinking_budget(self.settings)
        if thinking is not None and "think" not in self.settled:
            body["think"] = False if thinking == "none" else thinking
        return merged(body, self.settings.extra_body)

    def read(self, payload: Json, request: Request) -> Reply:
        message = part(payload, "message")
        content, reasoning = text_of(message.get("content")), text_of(message.get("thinking"))
        # The server gives up on a model that repeats one token. That is the model's failure, not a fault.
        looped = not payload.get("done") and _REPEATS.search((content or reasoning)[-700:]) is not None
        if not looped and (not payload.get("done") or payload.get("done_reason") in ("load", "unload")):
            raise Fault("a reply that broke off")
        return make_reply(
            request,
            content,
            finish="capped" if looped or payload.get("done_reason") == "length" else "stop",
            prompt_tokens=count(payload, "prompt_eval_count"),
            output_tokens=count(payload, "eval_count"),
            reasoned=bool(reasoning),
            flags=("repetition",) if looped else (),
            cached_tokens=count(payload, "prompt_eval_cached_count"),
            served_by=text_of(payload.get("model")),
        )

    def concede(self, rejected: Rejected, body: Json, request: Request) -> tuple[str, str] | None:
        if "think" in body and not request.thinking and "think" in rejected.words:
            return "think", "refused by the server, so left out: its own default applies"
        return None
