"""What a tool call was about, as a hash, so that fetching a thing again shows without keeping any text."""

import posixpath
import re
from functools import lru_cache
from zlib import crc32

from handofftax.core.wire.content import Json

_PATHS = ("file_path", "filePath", "path", "absolute_path", "notebook_path")
_KINDS = {
    "read": re.compile(r"read|view|open|cat$"),
    "edit": re.compile(r"edit|write|replace|create|patch"),
    "search": re.compile(r"grep|glob|search|find|fetch|list|^ls$|get"),
}
_FETCHES_NOTHING = re.compile(r"todo|plan|think|finish|submit|ask_?user|question|kill|send_?message")
_COMMAND_IN_SCRIPT = re.compile(r"""\b(?:cmd|command)["']?\s*:\s*(["'`])((?:\\.|(?!\1)[^\\])*+)\1""")
_CD = r"\s*(?:cd\s+(\S+)\s*(?:&&|;)\s*)?"
_SHOWS_A_FILE = re.compile(_CD + r"(?:cat|sed|nl|head|tail|less|bat|awk|open) ((?:'[^']*'|[^|;&\n])*+)")
_SEARCHES = re.compile(_CD + r"(?:rg|grep|find|fd|ls|tree|git (?:show|log|grep|blame|ls-files))\b")


def fetched(name: str, arguments: Json, folder: str) -> tuple[int, bool]:
    """Return the hash of what a call fetches, and whether it reads.

    A file has one hash, whichever tool or lines were used.

    A tool that is not recognised may have read something, so it counts as reading.
    """
    kind = _kind(name)
    command = arguments.get("command") or arguments.get("cmd") or arguments.get("keystrokes")
    if kind in ("read", "edit"):
        for key in _PATHS:
            if isinstance(path := arguments.get(key), str):
                return _file(folder, path), kind == "read" or command == "view"
    if isinstance(command, list) and command:
        command = command[-1] if command[1:2] in (["-c"], ["-lc"]) else " ".join(map(str, command))
    if isinstance(command, str):
        within = arguments.get("workdir")
        return _shell(command, within if isinstance(within, str) else folder)
    if not kind and isinstance(script := arguments.get("input") or arguments.get("code"), str):
        # Codex's script tool calls the other tools from JavaScript.
        ran = [
            _shell(re.sub(r"\\([\"'`\\])", r"\1", text), folder)
            for _, text in _COMMAND_IN_SCRIPT.findall(script)
        ]
        if reading := next((each for each in ran if each[1]), None):
            return reading
        if 0 < script.count("tools.") <= len(ran) + script.count("tools.apply_patch"):
            return _hash(script), False
    reads = kind in ("read", "search") or not (kind or _FETCHES_NOTHING.search(name.lower()))
    return _hash(f"{name}{sorted(arguments.items())}"), reads


@lru_cache(maxsize=1024)
def _kind(name: str) -> str:
    return next((kind for kind, words in _KINDS.items() if words.search(name.lower())), "")


def _shell(command: str, folder: str) -> tuple[int, bool]:
    if shown := _SHOWS_A_FILE.match(command):
        words = shown[2].replace("2>/dev/null", "").removesuffix("2>").split()
        if words and "-i" not in words and not any(word.startswith((">", "<<")) for word in words):
            return _file(folder, (shown[1] or "").strip("'\""), words[-1].strip("'\"")), True
    return _hash(command), _SEARCHES.match(command) is not None


@lru_cache(maxsize=4096)
def _file(*path: str) -> int:
    return _hash(posixpath.normpath(posixpath.join(*path)))


def _hash(text: str) -> int:
    return crc32(text.encode(errors="replace"))
