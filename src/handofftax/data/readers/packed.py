"""One file's calls in a compact form, which holds numbers and hashes, and no text of a conversation.

A study stores this form, and keeps it after the file is gone. So a new field needs a default, and the columns
of `numbers` and `results` must stay as they are.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from hashlib import blake2b
from operator import attrgetter
from typing import Any

import numpy as np
from msgspec import Struct

from handofftax.core.usage import Usage
from handofftax.data.files.table import Column
from handofftax.data.readers.records import Call, Reading

COUNTS = ("load", "output", "cached", "cache_written", "cache_written_1h")
NUMBERS = ("facts", "time", "visible_output", *COUNTS)
RESULTS = ("call", "tokens", "of", "reads", "tool")
Counts = tuple[int, int, int | None, int, int]


class CallFacts(Struct, frozen=True, gc=False, omit_defaults=True):
    """The facts that many calls have in common. `Call` and `Runs` say what each field means."""

    thread: int
    """A hash of the conversation and the agent."""
    session: int
    invocation: int = 0
    agent: str = ""
    model: str = ""
    program: str = ""
    project: str = ""
    summary: bool = False
    side: bool = False
    relayed: bool = False
    forked: bool = False
    estimated: bool = False
    after_user: bool = False
    server_compacts: bool = False
    extends_to_summarise: bool = False
    converted: bool = False
    window: int | None = None
    threshold: int | None = None
    marked: bool = False
    """This and the rest are of the compaction that came just before the call."""
    manual: bool = False
    precomputed: bool = False
    note_tokens: int | None = None
    fired_at: int | None = None


class PackedCalls(Struct, frozen=True, gc=False, omit_defaults=True):
    """The calls as one file reports them. Another file may report some of them too."""

    facts: tuple[CallFacts, ...] = ()
    numbers: bytes = b""
    """A row of `NUMBERS` for each call, as 64-bit floats."""
    keys: bytes = b""
    """A 64-bit hash of each call's key, or 0 if it has none."""
    results: bytes = b""
    """A row of `RESULTS` for each result of a tool, as 32-bit whole numbers."""
    tools: tuple[str, ...] = ()
    extra: tuple[tuple[int, str, Counts], ...] = ()
    """What else was billed with a call: the call's row, the model and the counts."""
    agent_types: tuple[tuple[int, str], ...] = ()
    """The type of each sub-agent, by its `thread`."""
    began: float = 0.0
    detail: int = 0
    """It grows with what is logged of the calls, so it tells the later of two copies of a growing file."""

    def __len__(self) -> int:
        return len(self.keys) // 8


class FileSummary(Struct, frozen=True, omit_defaults=True):
    """All that a study keeps of a file. It has no `format` if the file holds nothing that can be used."""

    format: str = ""
    digest: bytes = b""
    calls: PackedCalls = PackedCalls()
    left_out: dict[str, int] = {}
    needs_others: bool = False
    """It was read together with other files, which may change while it does not."""

    def as_reading(self, name: str) -> Reading:
        left_out = Counter(self.left_out)
        return Reading(name, self.format, True, self.digest, packed=self.calls, left_out=left_out)


_FIELDS = CallFacts.__struct_fields__
_AS_THEY_ARE = _FIELDS[_FIELDS.index("summary") : _FIELDS.index("marked")]
_facts_of = attrgetter(
    "conversation", "agent", "parent", "invocation", "model", "program", "project", *_AS_THEY_ARE
)
_compaction_of = attrgetter("manual", "precomputed", "note_tokens", "load")


def hashed(text: str) -> bytes:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()


def packed(
    calls: Sequence[Call],
    agent_types: Mapping[tuple[str, str], str],
    anonymous: Callable[[str], str] | None = None,
) -> PackedCalls:
    """Pack calls into arrays.

    With `anonymous`, agents lose their names, and that function gives each id the form that is hashed.
    """

    def number(*ids: str) -> int:
        return int.from_bytes(hashed("\0".join(map(anonymous or str, ids))))

    def facts(shared: tuple[Any, ...], compaction: tuple[Any, ...] | None) -> CallFacts:
        conversation, agent, parent, invocation, model, program, project, *rest = shared
        ids = (
            number(conversation, agent),
            number(parent or conversation),
            number(invocation) if invocation else 0,
        )
        names = "subagent" if anonymous and agent else agent, model, program, project
        values: list[Any] = [*ids, *map(_encodable, names), *rest]
        return CallFacts(*values, *((True, *compaction) if compaction else ()))

    codes: dict[tuple[Any, Any], int] = {}
    numbers: list[float | None] = []
    for call in calls:
        shared = _facts_of(call), call.compaction and _compaction_of(call.compaction)
        numbers += (codes.setdefault(shared, len(codes)), call.time, call.visible_output)
        numbers += _counts(call.usage)
    results = [(row, result) for row, call in enumerate(calls) for result in call.results]
    tools = Column.of(result.tool for _, result in results)
    sizes = [
        each
        for (row, result), tool in zip(results, tools.codes.tolist(), strict=True)
        for each in (row, result.tokens, result.of, result.reads, tool)
    ]
    return PackedCalls(
        facts=tuple(facts(*each) for each in codes),
        numbers=np.array(numbers, "<f8").tobytes(),
        keys=b"".join([hashed(call.key) if call.key else bytes(8) for call in calls]),
        results=np.array(sizes, "<u4").tobytes(),
        tools=tuple(map(str, tools.values)),
        extra=tuple(
            (row, _encodable(model or call.model), _counts(usage))
            for row, call in enumerate(calls)
            for model, usage in call.extra
        ),
        agent_types=tuple((number(*thread), name) for thread, name in agent_types.items()),
        began=calls[0].time if calls else 0.0,
        detail=len(calls) + len(results) + sum([call.visible_output + call.summary for call in calls]),
    )


def _counts(usage: Usage) -> Counts:
    written, for_an_hour = usage.cache_write_tokens or 0, usage.cache_write_1h_tokens or 0
    return usage.prompt_tokens, usage.output_tokens, usage.cached_tokens, written, for_an_hour


def _encodable(name: str) -> str:
    return name if name.isascii() else name.encode(errors="replace").decode()
