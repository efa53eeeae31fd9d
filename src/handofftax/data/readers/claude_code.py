"""Claude Code's transcripts, and what it prints with `--output-format stream-json`."""

from collections.abc import Iterable

from handofftax.core.wire import decode_usage
from handofftax.core.wire.content import Json
from handofftax.data.readers.fields import as_object, as_text, as_time, first
from handofftax.data.readers.records import Call, Compaction, Reading

FORMAT = "Claude Code"


def matches(value: Json) -> bool:
    is_turn = value.get("type") in ("user", "assistant") and isinstance(value.get("message"), dict)
    return is_turn and ("sessionId" in value or "session_id" in value or "parentUuid" in value)


def read(values: Iterable[Json], into: Reading) -> None:
    compacted = set()
    # Older transcripts give a subagent no id: it is known by the first entry of its side chain.
    roots: dict[str, str] = {}
    for entry in values:
        conversation = as_text(first(entry, "sessionId", "session_id")) or into.name
        agent = as_text(first(entry, "agentId", "parent_tool_use_id"))
        if entry.get("isSidechain") and not agent:
            own = as_text(entry.get("uuid"))
            agent = roots[own] = roots.get(as_text(entry.get("parentUuid")), own or "subagent")
        if entry.get("subtype") == "compact_boundary" or entry.get("isCompactSummary"):
            compacted.add((conversation, agent))
        message = as_object(entry.get("message"))
        if entry.get("type") != "assistant" or not message:
            continue
        if entry.get("isApiErrorMessage") or message.get("model") == "<synthetic>":
            into.left_out["calls that ended in an error"] += 1
            continue
        into.calls.append(
            Call(
                conversation=conversation,
                agent=agent,
                model=as_text(message.get("model")),
                time=as_time(entry.get("timestamp")),
                # Each block of a reply has a line of its own, and a resumed session copies its past.
                key=as_text(message.get("id") or entry.get("requestId")),
                usage=decode_usage(as_object(message.get("usage")), cache_apart=True),
                compaction=Compaction() if (conversation, agent) in compacted else None,
                program="claude-code",
                side=bool(agent),
            )
        )
        compacted.discard((conversation, agent))
