"""One codec a protocol: `chat` (Chat Completions), `responses`, `anthropic` and `ollama`.

Each has `encode_messages`, `decode_messages`, `encode_tools` and `decode_reply`. They do no I/O. Decoding
leaves thinking out, names media by a placeholder, and reads a field of the wrong type as absent.
"""

from collections.abc import Mapping
from typing import Any

from handofftax.core.calls import Reply
from handofftax.core.wire import anthropic, chat, ollama, responses
from handofftax.core.wire.content import decode_tools, finish_of, objects, without_reasoning
from handofftax.core.wire.usage import decode_billed, decode_usage

__all__ = ["decode_billed", "decode_reply", "decode_tools", "decode_usage", "finish_of", "without_reasoning"]


def decode_reply(payload: Mapping[str, Any]) -> Reply:
    """Decode a whole reply or a bare assistant message, in any of the protocols, or raise `ValueError`."""
    reply = dict(payload)
    if "choices" in reply:
        return chat.decode_reply(reply)
    if isinstance(reply.get("output"), list):
        return responses.decode_reply(reply)
    if isinstance(reply.get("message"), dict):
        if "finish_reason" in reply:
            return chat.decode_reply({**reply, "choices": [reply]})
        return ollama.decode_reply(reply)
    if "content" not in reply and "role" not in reply:
        raise ValueError("This is not a Chat Completions, Responses, Anthropic or Ollama reply.")
    if "status" in reply:
        return responses.decode_reply({**reply, "output": [reply]})
    if "stop_reason" in reply or any(
        block.get("type") == "tool_use" for block in objects(reply.get("content"))
    ):
        return anthropic.decode_reply(reply)
    return chat.decode_reply({**reply, "choices": [{**reply, "message": reply}]})
