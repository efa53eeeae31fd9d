"""OpenAI's two protocols, also spoken by Azure, OpenRouter, Gemini, vLLM, llama.cpp and their like."""

import re
from dataclasses import replace
from pathlib import PurePath

from handofftax.core.calls import Fault, ModelSettings, Reply, Request, WindowReached
from handofftax.core.errors import BadInput
from handofftax.core.handoff import BETWEEN_TURNS
from handofftax.core.messages import Message, Tool
from handofftax.core.wire import chat, responses
from handofftax.core.wire.content import (
    BROKEN_OFF,
    MALFORMED,
    WINDOW_FULL,
    Json,
    objects,
    part,
    reason_of,
    string,
)
from handofftax.core.wire.errors import says_out_of_turn
from handofftax.core.wire.usage import as_count
from handofftax.models import api
from handofftax.models.api import BACKEND, CAP_IGNORED, Ask, ModelApi, Server
from handofftax.models.faults import BrokenOff, Rejected, classify, is_error

_OLD_CAP, _NEW_CAP = "max_tokens", "max_completion_tokens"
_CONTINUE_THIS = "The next word is"
SAMPLE_TOOL = Tool("tell_the_time")
_WANTS_RESPONSES = re.compile(r"v1/responses|responses api|not a chat model", re.IGNORECASE)
_ORDER, _SIGNATURE = "messages.role", "thought_signature"
_REASONING = "reasoning_content"
_UNSIGNED = {"extra_content": {"google": {_SIGNATURE: "skip_thought_signature_validator"}}}
_PHASE = "phase"
_LEAST_RESPONSES_CAP = 16
_OURS_IN_RESPONSES = ("input", "max_output_tokens", "previous_response_id", "conversation", "background")


class ChatCompletionsApi(ModelApi):
    path = "/chat/completions"
    optional = ("temperature", "seed", "cache_control")
    thinking_fields = ("reasoning_effort", "reasoning", "chat_template_kwargs", "thinking_token_budget")

    @classmethod
    def headers(cls, provider: str) -> dict[str, str]:
        # A stored answer would be counted as a fresh sample.
        return {"X-OpenRouter-Cache": "false"} if provider == "openrouter" else {}

    @classmethod
    async def discover(cls, settings: ModelSettings, provider: str, hosted: bool, ask: Ask) -> Server:
        if hosted or provider != "openai":
            return Server(flavour=provider)
        models = objects((await ask("/models", None)).get("data"))
        owners = {str(model.get("owned_by")) for model in models}
        if "llamacpp" in owners:
            return await _discover_llamacpp(settings, ask)
        ours = next((model for model in models if model.get("id") == api.model_name(settings)), {})
        # A server of one model often answers to any name.
        only = models[0].get("id") if len(models) == 1 else None
        return Server(
            flavour="vllm" if "vllm" in owners else "other",
            window=as_count(ours.get("max_model_len")),
            weights=PurePath(string(ours.get("root") or ours.get("id") or only)).name,
        )

    def body(self, request: Request) -> Json:
        settings, flavour = self.settings, self.server.flavour
        # Other servers may ignore the newer name in silence; those that need it refuse the older aloud.
        cap, other_cap = (_NEW_CAP, _OLD_CAP) if flavour in ("openai", "azure") else (_OLD_CAP, _NEW_CAP)
        body: Json = {"model": api.model_name(settings), "messages": self._messages(request)}
        body[other_cap if cap in self.settled else cap] = request.max_output_tokens
        if request.tools:
            body["tools"] = chat.encode_tools(request.tools)
        if settings.temperature != 0 and flavour not in ("gemini", "openrouter"):
            body["seed"] = api.seed_of(request, settings)
        if (thinking := api.thinking_of(request, settings)) is not None:
            body |= _thinking_fields(thinking, flavour, settings)
        return self._completed(body)

    def _messages(self, request: Request) -> list[Json]:
        turns: list[Message] = []
        for turn in api.turns(request):
            if turn.role == "user" and turns and turns[-1].role == "tool" and _ORDER in self.settled:
                turns.append(BETWEEN_TURNS)
            turns.append(turn)
        messages = chat.encode_messages(turns)
        for message in messages if _SIGNATURE in self.settled else ():
            for call in message.get("tool_calls", ()):
                call |= _UNSIGNED
        for message in messages if _REASONING in self.settled else ():
            if message["role"] == "assistant":
                message[_REASONING] = ""
        return messages

    def _completed(self, body: Json) -> Json:
        """Return the body with what both protocols send, and without what the server has refused."""
        if "tools" in body and self.server.drops_tools:
            raise BadInput(
                f"The chat template of {self.settings.name} has no place for tools, so the model would never "
                "see them. Choose a model that was trained to call tools.",
                "no_tools",
            )
        if self.settings.temperature is not None:
            body["temperature"] = self.settings.temperature
        if self.server.flavour == "openrouter" and "anthropic/" in body["model"]:
            body["cache_control"] = {"type": "ephemeral"}  # Claude caches only when asked to.
        for name in self.settled:
            body.pop(name, None)
        if self.server.flavour == "openrouter":
            body[BACKEND] = {"allow_fallbacks": False, "require_parameters": True}
            body["plugins"] = [{"id": "context-compression", "enabled": False}]
        body = api.merged(body, self.settings.extra_body)
        if BACKEND in self.settled and BACKEND in body:
            body[BACKEND]["only"] = [self.settled[BACKEND]]
        return body

    def read(self, payload: Json, request: Request) -> Reply:
        if is_error(200, payload):
            raise classify(200, payload)
        if not (choices := objects(payload.get("choices"))):
            raise Fault("a reply with no choices")
        choice, usage = choices[0], part(payload, "usage")
        if choice.get("error"):
            raise classify(200, choice)
        # A few servers never name a reason. A null one, though, is a stream that a gateway saw end early.
        reason = choice.get("finish_reason", "stop" if usage else None)
        reply, ended = chat.decode_reply(payload), reason_of(reason)
        # A reply that is stopped before its first word may come without a message.
        has_message = isinstance(choice.get("message"), dict) or reply.finish != "stop"
        explained = reply.finish == "refused" or not {MALFORMED, WINDOW_FULL}.isdisjoint(reply.flags)
        if not explained and (not reason or ended in BROKEN_OFF or not has_message):
            raise BrokenOff("a reply that broke off")
        reply = api.judged(reply, request, as_count(usage.get("completion_tokens")) or 0)
        if WINDOW_FULL in reply.flags:
            raise WindowReached(reply.usage.tokens, reply)
        return reply

    def concede(self, rejected: Rejected, body: Json, request: Request) -> tuple[str, str] | None:
        if "can handle the requested parameters" in rejected.words and "temperature" in body:
            return "temperature", "taken by no backend, so left out: the model's own default applies"
        if "cache_control" in body and rejected.names("caching"):
            return "cache_control", "taken by no backend, so left out: prompts are not cached"
        if conceded := super().concede(rejected, body, request):
            return conceded
        cap = _OLD_CAP if _OLD_CAP in body else _NEW_CAP
        return self._rename_cap(cap, "refused") if rejected.names(cap) else None

    def mend(self, rejected: Rejected) -> tuple[str, str] | None:
        if says_out_of_turn(rejected.words):
            return _ORDER, "refused as a user's after a tool's, so a word from the assistant goes between"
        if f"missing a {_SIGNATURE}" in rejected.words:
            return _SIGNATURE, "required, so sent as Google's placeholder: thinking is not carried over"
        if _REASONING in rejected.words and re.search(r"passed back|missing|required", rejected.words, re.I):
            return _REASONING, "required of earlier turns, so sent empty: thinking is not carried over"
        return None

    def learn(self, payload: Json, reply: Reply) -> tuple[str, str] | None:
        if CAP_IGNORED in reply.flags and self.server.flavour == "other":
            return self._rename_cap(_OLD_CAP, "ignored")
        if self.server.flavour == "openrouter" and BACKEND not in self.settled:
            backend, chosen = payload.get("provider"), self.settings.extra_body.get("provider", {})
            if isinstance(backend, str) and isinstance(chosen, dict) and not {"only", "order"} & set(chosen):
                return BACKEND, backend
        return None

    def _rename_cap(self, cap: str, why: str) -> tuple[str, str] | None:
        if _OLD_CAP in self.settled or _NEW_CAP in self.settled:
            return None
        return cap, f"{why} by the server, so sent as {_NEW_CAP if cap == _OLD_CAP else _OLD_CAP}"


class ResponsesApi(ChatCompletionsApi):
    """The Responses protocol, used without state.

    The whole conversation is sent each time, and the server is to keep nothing.
    """

    path = "/responses"
    optional = ("temperature", "truncation", "cache_control")

    @classmethod
    async def discover(cls, settings: ModelSettings, provider: str, hosted: bool, ask: Ask) -> Server:
        return replace(await super().discover(settings, provider, hosted, ask), prefill=False)

    def body(self, request: Request) -> Json:
        api.refuse_in_extra_body(self.settings, *_OURS_IN_RESPONSES)
        phases = bool(request.tools) and _PHASE not in self.settled
        body: Json = {
            "model": api.model_name(self.settings),
            "input": responses.encode_messages(api.turns(request), phases=phases),
            "max_output_tokens": max(request.max_output_tokens, _LEAST_RESPONSES_CAP),
            "store": False,
            "truncation": "disabled",
        }
        if request.tools:
            body["tools"] = responses.encode_tools(request.tools)
        if isinstance(thinking := api.thinking_of(request, self.settings), int):
            raise api.no_thinking_budget(self.settings)
        if thinking is not None:
            body["reasoning"] = {"effort": thinking}
        return self._completed(body)

    def read(self, payload: Json, request: Request) -> Reply:
        ended = payload.get("status") in ("completed", "incomplete", None)
        if not ended or not isinstance(payload.get("output"), list):
            raise BrokenOff("a reply that broke off")
        reply = api.judged(responses.decode_reply(payload), request)
        if WINDOW_FULL in reply.flags:
            raise WindowReached(reply.usage.tokens, reply)
        return reply

    def mend(self, rejected: Rejected) -> tuple[str, str] | None:
        if rejected.names(_PHASE):
            return _PHASE, "refused by the server, so left out of earlier turns"
        return super().mend(rejected)

    def _rename_cap(self, cap: str, why: str) -> None:
        """Try no other name for the cap, since it has only one in this protocol."""


def wants_responses(spoken: ModelApi, rejected: Rejected) -> bool:
    """Return whether a server says that this model, or this request, needs the other protocol."""
    return type(spoken) is ChatCompletionsApi and _WANTS_RESPONSES.search(rejected.words) is not None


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
    raise api.no_thinking_budget(settings)


async def _discover_llamacpp(settings: ModelSettings, ask: Ask) -> Server:
    properties = await ask("/../props", None)
    # Its flags and the model's template decide whether a prefix is continued, so see what it would read.
    messages = [{"role": "user", "content": "Go on."}, {"role": "assistant", "content": _CONTINUE_THIS}]
    sample = {"model": api.model_name(settings), "messages": messages}
    rendered = await ask("/../apply-template", sample)
    offer = {"messages": messages[:1], "tools": chat.encode_tools([SAMPLE_TOOL])}
    with_tool = string((await ask("/../apply-template", sample | offer)).get("prompt"))
    return Server(
        flavour="llamacpp",
        weights=PurePath(string(properties.get("model_path"))).name,
        window=as_count(part(properties, "default_generation_settings").get("n_ctx")) or None,
        slots=as_count(properties.get("total_slots")) or None,
        prefill=string(rendered.get("prompt")).endswith(_CONTINUE_THIS),
        drops_tools=bool(with_tool) and SAMPLE_TOOL.name not in with_tool,
    )
