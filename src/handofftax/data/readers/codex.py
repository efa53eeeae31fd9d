"""The Codex CLI's `rollout-*.jsonl` sessions."""

from collections.abc import Iterable

from handofftax.core.wire import decode_usage
from handofftax.core.wire.content import Json
from handofftax.data.readers.fields import as_object, as_text, at
from handofftax.data.readers.records import Call, Compaction, Reading

FORMAT = "Codex CLI"


def matches(value: Json) -> bool:
    return value.get("type") in ("session_meta", "turn_context", "event_msg") and "payload" in value


def read(values: Iterable[Json], into: Reading) -> None:
    conversation, model, compacted = into.name, "", False
    running_total: object = None
    for entry in values:
        kind, payload = entry.get("type"), as_object(entry.get("payload"))
        if kind == "session_meta":
            conversation = as_text(payload.get("id")) or conversation
        elif kind == "turn_context":
            model = as_text(payload.get("model")) or model
        elif kind == "compacted":
            compacted = True
        elif payload.get("type") == "token_count":
            total = at(payload, "info", "total_token_usage")
            usage = decode_usage(as_object(at(payload, "info", "last_token_usage")))
            # The count is sent again whenever the rate limits change.
            if usage.prompt_tokens and (total is None or total != running_total):
                into.calls.append(
                    Call(
                        conversation=conversation,
                        model=model,
                        usage=usage,
                        program="codex",
                        compaction=Compaction() if compacted else None,
                    )
                )
                running_total, compacted = total, False
