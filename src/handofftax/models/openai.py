"""The chat-completions protocol: OpenAI, Azure, OpenRouter, Gemini, vLLM, llama.cpp and their like."""

from __future__ import annotations

from collections.abc import Collection

from handofftax.core.calls import Fault, ModelSettings, Reply, Request
from handofftax.models.dialect import (
    BACKEND,
    CAP_IGNORED,
    Ask,
    Dialect,
    Finish,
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
from handofftax.models.faults import Rejected, classify, is_error

_OLD_CAP, _NEW_CAP = "max_tokens", "max_completion_tokens"
_FINISHES: dict[str, Finish] = {"length": "capped", "max_tokens": "capped", "content_filter": "refused"}
_BROKEN_FINISHES = ("error", "abort", "network_error", "insufficient_system_resource")
_PINNED = "held to the backend that answered first: "
"""Stored studies depend on these words."""
_CONTINUE_THIS = "The next word is"


def chat_body(
    request: Request, settings: ModelSettings, flavour: str = "llamacpp", settled: Collection[str] = ()
) -> Json:
    """The request as a server of this flavour takes it, without the fields named in `settled`."""
    # Other servers may ignore the newer name in silence, whereas those that need it refuse the older aloud.
    cap, other_cap = (_NEW_CAP, _OLD_CAP) if flavour in ("openai", "azure") else (_OLD_CAP, _NEW_CAP)
    body: Json = {"model": model_name(settings), "messages": turns(request)}
    body[other_cap if cap in settled else cap] = request.max_output_tokens
    if settings.temperature is not None:
        body["temperature"] = settings.temperature
    if settings.temperature != 0 and flavour not in ("gemini", "openrouter"):
        body["seed"] = seed_of(request, settings)
    if (thinking := thinking_of(request, settings)) is not None:
        body |= _thinking_fields(thinking, flavour, settings)
    for name in settled:
        body.pop(name, None)
    if flavour == "openrouter":
        body["provider"] = {"allow_fallbacks": False, "require_parameters": True}
        body["plugins"] = [{"id": "context-compression", "enabled": False}]
    return merged(body, settings.extra_body)


def read_reply(payload: Json, request: Request) -> Reply:
    """Raises `Fault`, `WindowReached` or `CannotFinish` where the payload is not an answer."""
    if is_error(200, payload):
        raise classify(200, payload)
    choices = payload.get("choices")
    if not isinstance(choices, list) or not choices or not isinstance(choices[0], dict):
        raise Fault("a reply with no choices")
    choice, usage = choices[0], part(payload, "usage")
    if choice.get("error"):
        raise classify(200, choice)
    # A few servers never name a reason. A null one, though, is a stream that a gateway saw end early.
    reason = choice.get("finish_reason", "stop" if usage else None)
    if not reason or reason in _BROKEN_FINISHES or not isinstance(choice.get("message"), dict):
        raise Fault("a reply that broke off")

    message, details = choice["message"], part(usage, "prompt_tokens_details")
    prompt, output = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
    unlisted = max(0, (count(usage, "total_tokens") or 0) - prompt - (output or 0)) if prompt else 0
    reasoning = count(part(usage, "completion_tokens_details"), "reasoning_tokens") or unlisted or None
    cached = count(details, "cached_tokens")
    names = (payload.get(name) for name in ("model", "provider", "system_fingerprint"))
    return make_reply(
        request,
        text_of(message.get("content")),
        finish="refused" if message.get("refusal") else _FINISHES.get(str(reason), "stop"),
        prompt_tokens=prompt,
        output_tokens=output,
        uncapped_tokens=unlisted,
        reasoned=bool(reasoning or message.get("reasoning") or message.get("reasoning_content")),
        reasoning_tokens=reasoning,
        cached_tokens=count(part(payload, "timings"), "cache_n") if cached is None else cached,
        cache_write_tokens=count(details, "cache_write_tokens"),
        served_by=" ".join(name for name in names if name and isinstance(name, str)),
    )


def _thinking_fields(thinking: int | str, flavour: str, settings: ModelSettings) -> Json:
    if flavour == "openrouter":
        return {"reasoning": {"effort" if isinstance(thinking, str) else "max_tokens": thinking}}
    if flavour in ("vllm", "llamacpp"):
        fields: Json = {"chat_template_kwargs": {"enable_thinking": thinking != "none"}}
        if isinstance(thinking, int):
            fields["thinking_token_budget" if flavour == "vllm" else "thinking_budget_tokens"] = thinking
        elif thinking != "none":
            fields["reasoning_effort"] = fields["chat_template_kwargs"]["reasoning_effort"] = thinking
        return fields
    if isinstance(thinking, str):
        return {"reasoning_effort": thinking}
    if flavour == "gemini":
        return {"extra_body": {"google": {"thinking_config": {"thinking_budget": thinking}}}}
    raise no_thinking_budget(settings)


class OpenAI(Dialect):
    path = "/chat/completions"
    optional = ("temperature", "seed")
    thinking_fields = ("reasoning_effort", "reasoning", "chat_template_kwargs", "thinking_token_budget")

    @classmethod
    def headers(cls, provider: str) -> dict[str, str]:
        # A stored answer would be counted as a fresh sample.
        return {"X-OpenRouter-Cache": "false"} if provider == "openrouter" else {}

    @classmethod
    async def discover(cls, settings: ModelSettings, provider: str, hosted: bool, ask: Ask) -> Server:
        if hosted or provider != "openai":
            return Server(flavour=provider)
        listed = (await ask("/models", None)).get("data")
        models = [model for model in listed if isinstance(model, dict)] if isinstance(listed, list) else []
        owners = {str(model.get("owned_by")) for model in models}
        if "llamacpp" in owners:
            return await _discover_llamacpp(settings, ask)
        ours = next((model for model in models if model.get("id") == model_name(settings)), {})
        return Server(flavour="vllm" if "vllm" in owners else "other", window=count(ours, "max_model_len"))

    def body(self, request: Request) -> Json:
        body = chat_body(request, self.settings, self.server.flavour, self.settled)
        if BACKEND in self.settled and BACKEND in body:
            body[BACKEND]["only"] = [self.settled[BACKEND].removeprefix(_PINNED)]
        return body

    def read(self, payload: Json, request: Request) -> Reply:
        return read_reply(payload, request)

    def concede(self, rejected: Rejected, body: Json, request: Request) -> tuple[str, str] | None:
        if "can handle the requested parameters" in rejected.words and "temperature" in body:
            return "temperature", "taken by no backend, so left out: the model's own default applies"
        if conceded := super().concede(rejected, body, request):
            return conceded
        cap = _OLD_CAP if _OLD_CAP in body else _NEW_CAP
        return self._rename_cap(cap, "refused") if rejected.names(cap) else None

    def learn(self, payload: Json, reply: Reply) -> tuple[str, str] | None:
        if CAP_IGNORED in reply.flags and self.server.flavour == "other":
            return self._rename_cap(_OLD_CAP, "ignored")
        if self.server.flavour == "openrouter" and BACKEND not in self.settled:
            backend, chosen = payload.get("provider"), self.settings.extra_body.get("provider", {})
            if isinstance(backend, str) and isinstance(chosen, dict) and not {"only", "order"} & set(chosen):
                return BACKEND, _PINNED + backend
        return None

    def _rename_cap(self, cap: str, why: str) -> tuple[str, str] | None:
        if _OLD_CAP in self.settled or _NEW_CAP in self.settled:
            return None
        return cap, f"{why} by the server, so sent as {_NEW_CAP if cap == _OLD_CAP else _OLD_CAP}"


async def _discover_llamacpp(settings: ModelSettings, ask: Ask) -> Server:
    properties = await ask("/../props", None)
    # Its flags and the model's template decide whether a prefix is continued, so see what it would read.
    messages = [{"role": "user", "content": "Go on."}, {"role": "assistant", "content": _CONTINUE_THIS}]
    rendered = await ask("/../apply-template", {"model": model_name(settings), "messages": messages})
    return Server(
        flavour="llamacpp",
        window=count(part(properties, "default_generation_settings"), "n_ctx") or None,
        slots=count(properties, "total_slots") or None,
        prefill=text_of(rendered.get("prompt")).endswith(_CONTINUE_THIS),
    )
