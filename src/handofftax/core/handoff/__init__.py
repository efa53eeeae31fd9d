"""The handoff: its words here, and the one `engine` that measuring and production both drive.

A handoff turns `head + history + tail` into `head + note + tail`. The request for the note is appended
to the unchanged conversation, which keeps the prompt cache warm. A reply that is empty, cut off or holds
nothing from the history is not used: the agent keeps its history, and asks again later.
"""

from handofftax.core.messages import Message

WORDS_PER_TOKEN = 0.75
MASK = "[Old output omitted.]"
QUOTATION = "This came with the result of an earlier step:\n\n"
"""Opens the user's words where a handoff keeps them and drops what they came with."""
BETWEEN_TURNS = Message("assistant", "Understood.")
"""Some chat templates refuse a user turn after another, or after a tool's result."""

_REQUEST = (
    "Stop here. Another agent will carry on with this work. It will have the original instructions and "
    "your note, and nothing else from this conversation. Write that handoff note now, in about {tokens} "
    "tokens ({words} words) at most. {carry} Reply with the note alone."
)
_CARRY = "Give the current state, and every fact, with exact values, that later steps may need."
_FRAME = (
    "Stop here, and write a note for the agent that takes over. It sees the instructions and your note, and "
    "nothing else. {keep} Do not call a tool. Write about {tokens} tokens ({words} words) at most, and reply "
    "with the note alone."
)
_KEEP = {
    "facts": "List every name, id, path, number and tool result that a later step may need, exactly as it "
    "was written. Then say what is still to be done.",
    "decisions": "Say what the user wants and has ruled out, what was decided and why, what was tried and "
    "failed, and what you were about to do next. Give exact values where they matter.",
    "state": "Describe how things stand now, and not how they came to be, under these headings: Goal; Done, "
    "with what must not be repeated; Known, with exact ids, paths and values; Open; Next action.",
}
NOTE_PROMPTS = {name: _FRAME.replace("{keep}", keep) for name, keep in _KEEP.items()}
"""The candidates that are compared where the user names none. Each bets on another kind of thing to keep."""
_INTRODUCTION = "Handoff note from the agent that did the earlier steps:\n\n"
_ACKNOWLEDGEMENT = "Understood. I will carry on from this note."
NOTHING_TO_CARRY = "No earlier step is needed."
CLOSER_REQUEST = (
    "Repeat the names, values and key words that later steps may need exactly as they were written above, "
    "without translating them. Only if later steps need nothing at all from the steps so far, reply with "
    f"this sentence alone: {NOTHING_TO_CARRY}"
)
"""Follows the request once a conversation has had a reply that held nothing from its history."""
OWN_WORDS = " ".join((MASK, QUOTATION, _INTRODUCTION, _ACKNOWLEDGEMENT, CLOSER_REQUEST))
"""The text that a handoff itself puts into a conversation."""


def note_request(note_tokens: int, *, carry: str | None = None, prompt: str | None = None) -> str:
    """Return the words that ask for a note.

    `carry` says what the note must hold. A user's own `prompt` replaces the rest, and may use `{tokens}`,
    `{words}` and `{carry}`; any other braces in it are plain text.
    """
    return (
        request_template(carry=carry, prompt=prompt)
        .replace("{tokens}", str(note_tokens))
        .replace("{words}", str(round(note_tokens * WORDS_PER_TOKEN)))
    )


def request_template(*, carry: str | None = None, prompt: str | None = None) -> str:
    """Return the request with its length left open, so that a policy's `note_prompt` can repeat it."""
    if prompt and carry and "{carry}" not in prompt and carry not in prompt:
        prompt += " {carry}"
    return (prompt or _REQUEST).replace("{carry}", carry or _CARRY)


def note_cap(note_tokens: int) -> int:
    """Return the output cap of a note call.

    Models overshoot an allowance, and reasoning counts against the cap.
    """
    return max(2 * note_tokens, 600)


def note_turns(note: str, *, user_speaks_next: bool) -> tuple[Message, ...]:
    """Return the messages that stand in for the history.

    Some chat templates refuse two user turns in a row.
    """
    turn = Message("user", _INTRODUCTION + note.strip())
    return (turn, Message("assistant", _ACKNOWLEDGEMENT)) if user_speaks_next else (turn,)
