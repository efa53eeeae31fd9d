"""A policy for an agent loop of your own."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from handofftax.core.calls import Reply
from handofftax.core.errors import BadInput, require
from handofftax.core.handoff.engine import Prompt
from handofftax.core.handoff.notes import NoteCall
from handofftax.core.handoff.splice import Memory
from handofftax.core.handoff.turns import text_of
from handofftax.core.usage import Usage
from handofftax.core.verifier import REVIEWER
from handofftax.integrations import deciding
from handofftax.integrations.compaction import Adapter
from handofftax.integrations.memories import RequestContext
from handofftax.integrations.plain import PlainMessages, read_note, read_usage
from handofftax.integrations.policies import DECIDING, PolicySource

NoteWriter = Callable[..., Any]


class Compactor(Adapter[Any]):
    """Applies a policy to one conversation's messages, in OpenAI's, Anthropic's or Ollama's format.

    Args:
        policy: A `Policy`, a dict, JSON text or a file. By default, HANDOFFTAX_POLICY.
        write_note: `write_note(messages, max_tokens)` calls your model and returns its whole reply, or just
            the text. If it has a parameter `tools`, it gets the tools to send, or None.
        keep_first: How many opening messages, beside system ones, every agent starts from. By default the
            user messages before the first reply, which are taken for the task. Pass 0 where the system
            prompt holds the task and each user message is one step, as in a task file.
        note_models: A writer for each `note_model` that the policy may name.
    """

    def __init__(
        self,
        policy: PolicySource = None,
        write_note: NoteWriter | None = None,
        *,
        keep_first: int | None = None,
        note_models: Mapping[str, NoteWriter] | None = None,
    ) -> None:
        self._start(PlainMessages(), policy, keep_first, note_models)
        require(write_note is None or callable(write_note), "write_note", "a function", write_note)
        self._write_note = write_note
        self._last: tuple[Prompt[Any], str] | None = None
        self._memories: list[Memory] = []
        policy = self.policy
        if policy.hands_off and policy.handoff == "note" and not (write_note or policy.note_model):
            raise BadInput("This policy hands off with a note: pass write_note(messages, max_tokens).")
        for writer in filter(None, (write_note, *(note_models or {}).values())):
            try:
                inspect.signature(writer).bind([], 1, **_tools_argument(writer, None))
            except TypeError as error:
                raise BadInput(f"A note-writer takes (messages, max_tokens): {error}.") from error

    def compact(self, messages: Sequence[Any], *, tools: object = None, system: object = None) -> list[Any]:
        """Return the messages to send now. Call it before each model call; `messages` is left as it is.

        Carry on either with your whole history or with the list returned. `tools`, and a `system` prompt that
        is not among the messages, count towards the threshold. A note is used only with the tools and the
        system prompt that it was written under.
        """
        self._require_one_call()
        return self._ready(self._prepare(messages, tools, system))

    def _prepare(self, messages: Sequence[Any], tools: object, system: object) -> Prompt[Any]:
        def write(call: NoteCall[Any]) -> Reply:
            reply = self._send(call, tools)
            if inspect.isawaitable(reply):
                getattr(reply, "close", lambda: None)()
                raise BadInput("This note-writer is async: use `await compactor.acompact(messages)`.")
            return read_note(reply)

        return self._compaction.prepare(messages, write, RequestContext((tools, system)))

    async def acompact(
        self, messages: Sequence[Any], *, tools: object = None, system: object = None
    ) -> list[Any]:
        """Do what `compact` does, with an async note-writer."""
        self._require_one_call()
        return self._ready(await self._aprepare(messages, tools, system))

    async def _aprepare(self, messages: Sequence[Any], tools: object, system: object) -> Prompt[Any]:
        async def write(call: NoteCall[Any]) -> Reply:
            reply = self._send(call, tools)
            return read_note(await reply if inspect.isawaitable(reply) else reply)

        return await self._compaction.aprepare(messages, write, RequestContext((tools, system)))

    def decide(
        self, messages: Sequence[Any], ask: Callable[..., Any], *, tools: object = None, system: object = None
    ) -> Any:
        """Return the next reply under the whole policy, in place of `compact`, your call and `record`.

        `ask(messages)` calls your model and returns its whole reply, or just the text. Several threads may
        call it at once. If you pass `tools` or `system`, it needs a parameter of that name, and must send
        what it gets there. A parameter `checking` is true in a verifier's or a selector's call, which must
        not force a tool or a format.

        The result is what `ask` returned for the reply that stands, or None if the policy needs a majority
        and no answer has one. Carry on with your whole history.
        """
        put = _caller(ask, tools, system)

        def send(call: deciding.PendingCall[Any]) -> deciding.SampledReply:
            if inspect.isawaitable(response := put(call)):
                getattr(response, "close", lambda: None)()
                raise BadInput("This `ask` is async: use `await compactor.adecide(messages, ask)`.")
            return self._sample(response)

        prompt = self._prepare(messages, tools, system)
        return self._decided(prompt, deciding.decide(self._compaction, prompt, send, text_of(system)))

    async def adecide(
        self, messages: Sequence[Any], ask: Callable[..., Any], *, tools: object = None, system: object = None
    ) -> Any:
        """Do what `decide` does, with an async `ask` or note-writer."""
        put = _caller(ask, tools, system)

        async def send(call: deciding.PendingCall[Any]) -> deciding.SampledReply:
            response = put(call)
            return self._sample(await response if inspect.isawaitable(response) else response)

        prompt = await self._aprepare(messages, tools, system)
        return self._decided(prompt, await deciding.adecide(self._compaction, prompt, send, text_of(system)))

    def _sample(self, response: Any) -> deciding.SampledReply:
        """Wrap a response as a sample.

        Without a vote or a verifier nothing reads it, so it may be of any kind.
        """
        counted, billed = read_usage(response)
        reply = read_note(response, "`ask`") if self._compaction.decides else Reply(text="")
        return deciding.SampledReply(response, replace(reply, usage=billed), counted)

    def _decided(self, prompt: Prompt[Any], decision: deciding.Decision) -> Any:
        self._last, self._memories = None, [prompt.memory]
        return decision.response if decision.stands else None

    def _require_one_call(self) -> None:
        if self._compaction.decides:
            fields = ", ".join(name for name in DECIDING if getattr(self.policy, name))
            raise BadInput(
                f"compact() prepares one call, so it cannot apply this policy's {fields}. "
                "Get each reply from decide(messages, ask) instead.",
                "not_applicable",
            )

    def record(self, reply: object) -> None:
        """Anchor the threshold on the server's count: pass the reply, its usage, or its prompt tokens."""
        if self._last is None:
            raise BadInput("record() follows a model call on the messages that compact() returned.")
        self._compaction.loads.pop()
        self._record(*self._last, *read_usage(reply))

    def _record(self, prompt: Prompt[Any], sent_key: str, usage: Usage, billed: Usage | None = None) -> None:
        self._compaction.record(prompt, usage, billed)
        memories = [prompt.memory]
        if sent_key != prompt.memory.key:  # The caller may keep the messages sent in place of the history.
            memories.append(replace(prompt.memory_of_messages, key=sent_key, digest="", borrowed=()))
            self._compaction.memories.add(memories[-1])
        self._memories = memories

    def _to_save(self) -> list[Memory]:
        return self._memories or super()._to_save()

    def _ready(self, prompt: Prompt[Any]) -> list[Any]:
        self._last = last = prompt, self._compaction.memories.key_of_messages(prompt)
        self._record(*last, Usage())  # An estimate stands until `record` replaces it.
        return list(prompt.messages)

    def _send(self, call: NoteCall[Any], tools: object) -> Any:
        writer = call.model or self._write_note
        assert writer is not None
        return writer(
            call.messages, call.max_tokens, **_tools_argument(writer, tools if call.with_tools else None)
        )


def _tools_argument(writer: NoteWriter, tools: object) -> dict[str, object]:
    return {"tools": tools} if "tools" in inspect.signature(writer).parameters else {}


def _caller(
    ask: Callable[..., Any], tools: object, system: object
) -> Callable[[deciding.PendingCall[Any]], Any]:
    """Return a function that puts a call to `ask`, with the tools and the system prompt that it needs."""
    require(callable(ask), "ask", "a function", ask)
    parameters = inspect.signature(ask).parameters
    for name, value in {"tools": tools, "system": system}.items():
        if value and name not in parameters:
            raise BadInput(f"`ask` needs a parameter `{name}`, since a verifier's call has other {name}.")

    def put(call: deciding.PendingCall[Any]) -> Any:
        given = {"tools": tools, "system": system, "checking": call.kind != "step"}
        if call.kind == "review":
            given |= {"tools": None, "system": REVIEWER}
        messages = call.messages
        if call.kind == "review" and "system" not in parameters:
            messages = [{"role": "system", "content": REVIEWER}, *messages]
        return ask(messages, **{name: value for name, value in given.items() if name in parameters})

    return put
