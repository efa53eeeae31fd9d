"""Finds the window where a server does not announce it.

A server that cuts a prompt in silence still counts what it read. So a prompt was cut when its count is too
small for its text, or when a conversation grew and its count did not.
"""

from msgspec import Struct
from msgspec.structs import replace

from handofftax.core.calls import Fault, Model, PerConversation, Reply, Request, WindowReached
from handofftax.core.messages import CHARACTERS_PER_TOKEN, tools_text
from handofftax.core.wire.content import ESTIMATED_USAGE, MALFORMED
from handofftax.models.api import COUNTED_TWICE

SMALLEST_WINDOW = 200
"""No model's window is smaller, so a count below this that is too low is a wrong count, not a cut."""
_LEAST_SHARE = 0.6
_LEAST_GROWTH = 4
_SLOWED = 0.85
_SILENCES_BEFORE_WINDOW = 2
_CONTEXT_SLACK = 8
_WINDOW_UNIT = 256


class _Prompt(Struct, gc=False):
    digests: bytes
    messages: int
    characters: int
    tokens: int = 0
    rate: float = 0.0
    """Tokens a character, in what this prompt added to the one before."""
    slowed: bool = False


_NOTHING = _Prompt(b"", 0, 0)


class WindowWatch:
    def __init__(self, model: Model, window: int | None) -> None:
        self._model = model
        self._window = window
        self._counted: PerConversation[tuple[_Prompt, ...]] = PerConversation()
        self._silences: PerConversation[tuple[int, int]] = PerConversation()
        self._largest = 0
        self._largest_estimate = 0
        self._clamp: int | None = None

    async def __call__(self, request: Request, /) -> Reply:
        prompt, earlier = self._measure(request)
        window, estimate = self._window, prompt.characters // CHARACTERS_PER_TOKEN + 1
        if window and _too_few(window, prompt.characters, request, 0):
            raise WindowReached(window)
        try:
            reply = await self._model(request)
        except WindowReached as reached:
            raise WindowReached(reached.window or window or self._largest or None, reached.billed) from None
        if ESTIMATED_USAGE not in reply.flags and COUNTED_TWICE not in reply.flags:
            reply = self._unless_cut(request, reply, prompt, earlier)
        if window and reply.usage.prompt_tokens > window:
            raise WindowReached(window, reply)
        if (
            reply.finish == "capped"
            and MALFORMED not in reply.flags
            and _ran_out_of_room(window, request, reply)
        ):
            raise WindowReached(window or reply.usage.tokens, reply)
        if not reply.usage.output_tokens and reply.finish == "stop":
            self._judge_silence(request, reply, estimate)
        elif estimate > self._largest_estimate:
            self._largest_estimate = estimate
        self._largest = max(self._largest, reply.usage.prompt_tokens)
        return reply

    def _measure(self, request: Request) -> tuple[_Prompt, _Prompt]:
        """Return the size of this prompt, and of the last counted one that it begins with."""
        messages, tools = request.messages, tools_text(request.tools)
        digests = b"%x:%b" % (hash(tools), b"".join([message.digest for message in messages]))
        for earlier in (*(self._counted.get(request.key) or ()), _NOTHING):
            if digests.startswith(earlier.digests):
                break
        added = sum([message.characters for message in messages[earlier.messages :]])
        added += len(tools) if earlier is _NOTHING else 0
        return _Prompt(digests, len(messages), earlier.characters + added), earlier

    def _unless_cut(self, request: Request, reply: Reply, prompt: _Prompt, earlier: _Prompt) -> Reply:
        tokens = prompt.tokens = reply.usage.prompt_tokens
        growth, added = tokens - earlier.tokens, prompt.characters - earlier.characters
        if tokens == self._clamp or (added and _too_few(growth, added, request, earlier.messages)):
            if tokens < SMALLEST_WINDOW:
                estimate = prompt.characters // CHARACTERS_PER_TOKEN + 1
                return replace(
                    reply,
                    usage=replace(reply.usage, prompt_tokens=estimate),
                    flags=(*reply.flags, ESTIMATED_USAGE),
                )
            if earlier.slowed and growth == 0:
                # The server stops at this very count, so the prompt before was already cut a little.
                self._clamp = tokens
            raise WindowReached(self._clamp - 1 if self._clamp else max(self._largest, tokens), reply)
        if added:
            prompt.rate = growth / added
            prompt.slowed = prompt.rate < _SLOWED * earlier.rate
            if prompt.slowed and tokens >= self._largest and (tokens % 1024 == 0 or tokens % 1000 == 0):
                # Growth that falls short just at a round number, above all earlier counts, is no chance.
                self._clamp = tokens
                raise WindowReached(tokens - 1, reply)
            # Two are kept, because a request for a note is a dead end that the conversation may not follow.
            self._counted.put(request.key, (prompt, earlier))
        return reply

    def _judge_silence(self, request: Request, reply: Reply, estimate: int) -> None:
        """Treat an empty reply as a fault or as the window.

        Some servers meet a prompt that is too long with a 200 and not one token.
        """
        may_be_too_long = estimate > max(self._largest_estimate, SMALLEST_WINDOW)
        if ESTIMATED_USAGE not in reply.flags:
            # An empty note is not used or scored in any case, and the step after it will tell.
            if may_be_too_long and not self._window and request.key.kind != "note":
                raise WindowReached(self._largest or None, reply)
            return
        # Nothing was billed, so asking again costs nothing and tells a hiccup from the window.
        step, silences = self._silences.get(request.key) or (0, 0)
        silences = silences + 1 if step == request.key.step else 1
        self._silences.put(request.key, (request.key.step, silences))
        if may_be_too_long and silences > _SILENCES_BEFORE_WINDOW:
            raise WindowReached(self._largest or None)
        raise Fault("an empty reply")


def _ran_out_of_room(window: int | None, request: Request, reply: Reply) -> bool:
    """Return whether a reply stopped short of its cap, at the window or at a size that windows have."""
    used = reply.usage.tokens
    at_window = used >= window - _CONTEXT_SLACK if window else used % _WINDOW_UNIT == 0
    return at_window and reply.usage.output_tokens < request.max_output_tokens


def _too_few(tokens: int, characters: int, request: Request, start: int) -> bool:
    """Return whether no tokenizer could give so few for the messages from `start` on.

    Long runs compress well, but a word is at least a token.
    """
    by_size = _LEAST_SHARE * characters / CHARACTERS_PER_TOKEN
    if tokens >= by_size:
        return False
    texts = [message.text for message in request.messages[start:]]
    texts += [tool.description for tool in request.tools if not start]
    least = min(by_size, _LEAST_SHARE * sum(len(text.split()) for text in texts))
    return tokens < least - 1 and (least >= _LEAST_GROWTH or tokens < 0)
