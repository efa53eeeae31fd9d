"""The runs that a replay began with. Agents keep adding to their folders, so the study holds its own copy."""

import base64
import json
import os
import zlib
from collections.abc import Sequence
from dataclasses import replace
from hashlib import blake2b
from pathlib import Path

import msgspec

from handofftax.core.messages import Message, Role, Tool, ToolCall
from handofftax.routes.transcripts.replay.design import ReplayDesign
from handofftax.study.store import Study
from handofftax.tasks.recorded.scripts import Script, Scripts

_KIND, _FINISHED = "replayed runs", "finished replay"


class _Kept(msgspec.Struct):
    source: str
    scripts: str
    """Compressed JSON, in base 64. Secrets have already been replaced by placeholders."""
    rebuilt_tools: int
    stand_in_systems: int


def source_of(paths: Sequence[str], *options: object) -> str:
    """Return a digest of where the runs came from, and of the options that shaped them."""
    places = sorted({os.path.realpath(Path(path).expanduser()) for path in paths})
    return blake2b(ascii((places, options)).encode(), digest_size=8).hexdigest()


def keep(study: Study, config: str, source: str, scripts: Scripts) -> None:
    rows = [
        (each.run, each.keep_first, [_row(m) for m in each.messages], [*map(_tool_row, each.tools)])
        for each in scripts.each
    ]
    packed = base64.b64encode(zlib.compress(json.dumps(rows).encode(), 1)).decode()
    study.put(_KIND, config, _Kept(source, packed, scripts.rebuilt_tools, scripts.stand_in_systems))


def kept(folder: Path, config: str, source: str, today: Scripts) -> Scripts | None:
    """Return the scripts of a replay of the same source that has bought calls, with today's secrets."""
    if not Study.exists(folder):
        return None
    with Study.open(folder) as study:
        stored = msgspec.convert(study.get(_KIND, config), _Kept | None) if study.has_calls(config) else None
    if stored is None or stored.source != source:
        return None
    rows = json.loads(zlib.decompress(base64.b64decode(stored.scripts)))
    each = [
        Script(run, tuple(_message(*row) for row in messages), tuple(Tool(*row) for row in tools), keep_first)
        for run, keep_first, messages, tools in rows
    ]
    return replace(
        today, each=each, rebuilt_tools=stored.rebuilt_tools, stand_in_systems=stored.stand_in_systems
    )


def mark_finished(study: Study, config: str, design: ReplayDesign) -> None:
    study.put(_FINISHED, config, _asked(design))


def is_finished(folder: Path, config: str, design: ReplayDesign) -> bool:
    """Return whether this design was replayed until it needed no more calls."""
    with Study.open(folder) as study:
        return bool(study.get(_FINISHED, config) == _asked(design))


def _asked(design: ReplayDesign) -> str:
    return source_of([], design.ways, design.lookahead, design.window)


def _row(message: Message) -> tuple[object, ...]:
    calls = [(call.id, call.name, call.arguments) for call in message.tool_calls]
    return message.role, message.content, calls, message.tool_call_id, message.is_error


def _message(role: Role, content: str, calls: list[list[str]], answered: str, is_error: bool) -> Message:
    return Message(role, content, tuple(ToolCall(*call) for call in calls), answered, is_error)


def _tool_row(tool: Tool) -> tuple[object, ...]:
    return tool.name, tool.description, tool.parameters
