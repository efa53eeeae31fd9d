"""Transcripts with their content, for replaying to a model."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile

from handofftax.core.errors import BadInput
from handofftax.core.messages import Message
from handofftax.core.numbers import parse_flag
from handofftax.core.prices import split_service
from handofftax.data.files.source import PathLike
from handofftax.data.readers import formats, harbor, names, scores
from handofftax.data.readers.records import Context
from handofftax.data.recordings import Recording


def read_recordings(paths: Sequence[PathLike]) -> Iterator[Recording]:
    """Yield each context between compactions, with one file's text in memory at a time.

    A turn is given once. The longest run keeps a history that forks share, and each of the others has its
    system prompt and what it added. Files that cannot be read are passed over: `read_dataset` names them.
    """
    files, outcomes = _survey(paths)
    seen: set[str] = set()
    for path in files:
        with suppress(BadInput):
            for context in formats.read(path, content=True)[0].contexts:
                if messages := _unseen(context, seen):
                    last = context.turns[-1][1]
                    scored = (outcomes[id] for id in (*last.scored_as, last.conversation) if id in outcomes)
                    models = (call.model for _, call in reversed(context.turns) if call.model)
                    yield Recording(
                        run=last.conversation,
                        messages=messages,
                        tools=context.tools,
                        agent=last.program,
                        model=split_service(next(models, ""))[0],
                        succeeded=next(scored, context.succeeded),
                    )


def _survey(paths: Sequence[PathLike]) -> tuple[list[str], dict[str, bool]]:
    """Return the transcripts, in the order in which they claim shared turns, and the outcomes beside them."""
    files, kinds = {}, {}
    outcomes: dict[str, bool] = {}
    found_files = dict(formats.expand(paths))
    strays = formats.large_strays(found_files)
    for path in (path for path in found_files if path not in strays):
        with suppress(BadInput):
            reading, table = formats.read(path)
            if reading.is_transcript and reading.calls:
                files[reading.digest] = (all(call.side for call in reading.calls), -len(reading.calls), path)
                kinds[path] = reading.format
            found = [score for score in reading.scores if score.name in names.SUCCESS]
            if reading.format == "table" and (name := next(filter(table.columns.get, names.SUCCESS), None)):
                found = scores.from_table(table, name)
            outcomes |= {s.of: flag for s in found if s.of and (flag := parse_flag(s.value)) is not None}
    converted = harbor.converted(kinds)
    return [path for *_, path in sorted(files.values()) if path not in converted], outcomes


def _unseen(context: Context, seen: set[str]) -> tuple[Message, ...]:
    repeated = max((place for place, call in context.turns if call.key in seen), default=None)
    seen.update(call.key for _, call in context.turns if call.key)
    messages = context.messages
    if repeated is not None:
        own = dropwhile(lambda message: message.role == "tool", messages[repeated + 1 :])
        messages = [*(message for message in messages[:1] if message.role == "system"), *own]
    said = tuple(message for message in messages if message.role != "assistant" or message.text)
    return said if any(message.role == "assistant" for message in said) else ()
