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
from handofftax.core.usage import Usage
from handofftax.integrations.compaction import Adapter
from handofftax.integrations.memories import Context
from handofftax.integrations.plain import PlainMessages, read_note, read_usage
from handofftax.integrations.policies import PolicySource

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
        """The messages to send now. Call it before each model call; `messages` is left as it is.

        Carry on either with your whole history or with the list returned. `tools`, and a `system` prompt
        that is not among the messages, count towards the threshold. A note is used only with the
        tools and the system prompt that it was written under.
        """

        def write(call: NoteCall[Any]) -> Reply:
            reply = self._send(call, tools)
            if inspect.isawaitable(reply):
                getattr(reply, "close", lambda: None)()
                raise BadInput("This note-writer is async: use `await compactor.acompact(messages)`.")
            return read_note(reply)

        return self._ready(self._compaction.prepare(messages, write, Context((tools, system))))

    async def acompact(
        self, messages: Sequence[Any], *, tools: object = None, system: object = None
    ) -> list[Any]:
        """`compact`, for an async note-writer."""

        async def write(call: NoteCall[Any]) -> Reply:
            reply = self._send(call, tools)
            return read_note(await reply if inspect.isawaitable(reply) else reply)

        return self._ready(await self._compaction.aprepare(messages, write, Context((tools, system))))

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
