"""The files that make up a user's agent, and whether they have changed since runs were stored.

An agent's files are those that its command names, and then whatever local modules, scripts, prompts and
settings those files name in turn. If the command names no script, they are the source files of its folder.
Nothing is imported or run to find them.
"""

import ast
import inspect
import os
import re
import sys
import warnings
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from itertools import islice, pairwise
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

_SCRIPTS = {".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".mts", ".tsx", ".rb", ".pl", ".php", ".r"}
_COMPILED = {".go", ".rs", ".java", ".kt", ".cs", ".c", ".cpp", ".h", ".swift"}
_SETTINGS = {".txt", ".md", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".j2", ".jinja", ".prompt"}
_BUILD_FILES = {"Makefile", "justfile", "package.json", "pyproject.toml"}
_OTHERS_FOLDERS = {
    "node_modules",
    "site-packages",
    "__pycache__",
    "venv",
    "target",
    "build",
    "dist",
    "studies",
}
_INTERPRETER = re.compile(r"(python|pypy|node|deno|bun|ruby|perl|bash|sh|env|uv)[\d.]*(\.exe)?")
_HOLDS_PROMPTS = re.compile(r"prompt|config|template|skill", re.IGNORECASE)
_WRITES = re.compile(r"""write|dump\(|save|export|\bto_\w+\(|\bout\w* ?=|["'][wax]b?\+?["']|>\s*\S+\.\w+""")
_WORD = re.compile(r"[\w./\\@+-]+")
_LIMITS = ("episodes", "budget", "dry_run", "concurrency")
"""Raising these in the script that holds the agent must carry on the tuning, and not start it afresh."""
_MOST_FILES = 2000
_MOST_BYTES = 32_000_000


@dataclass(frozen=True)
class Fingerprint:
    digests: dict[str, str]
    """A digest of each file, under its path from the agent's main script, which a copy leaves the same."""
    data_files: dict[str, Path]
    """The files that are not imported code, and that the agent itself may therefore write."""
    script: Path | None = None
    """The main script, if the command names one."""

    def changed_since(self, stored: Mapping[str, str], outputs: Collection[str]) -> list[str]:
        """Return the stored files that are now different or gone, except the agent's own outputs.

        A file that is new does not count. Either the agent wrote it, or a file that now names it has changed.
        """
        return [name for name in stored if name not in outputs and self.digests.get(name) != stored[name]]

    def stamps(self) -> dict[str, tuple[int, int] | None]:
        """Return the time and size of each data file, by which a write during a run can be seen."""
        return {name: _stamp(path) for name, path in self.data_files.items()}


def fingerprint_of_command(words: Sequence[str], folder: Path) -> Fingerprint:
    parts = [part for word in words for part in _parts_of(word)]
    paths = [word.partition("=")[2] for word in words if word.startswith("PYTHONPATH=")]
    roots = os.pathsep.join([*paths, os.environ.get("PYTHONPATH", "")]).split(os.pathsep)
    search = _Search(folder, [folder / root for root in roots if root])
    for before, part in pairwise(["", *parts]):
        if before == "-m":
            search.add_module(f"{part}.__main__", search.roots)
        elif before == "-c":
            search.read_python(part, folder)
            search.add(folder / part)
        elif not _INTERPRETER.fullmatch(Path(part).name):
            path = Path(os.path.normpath(folder / part))
            search.add(path, is_code=not search.code and _is_script(path))
            search.add_prompts_in(path)
            if found := re.fullmatch(r"([\w.]+):\w+", part):
                search.add_module(found[1], search.roots)
    if search.code:
        return search.finish()
    search.add_project()
    return search.finish(follow_names=False)


def _parts_of(word: str) -> list[str]:
    """Return a word of a command, and whatever in it may be a path, as in `--config=a.yaml` or `sh -c`."""
    return [*dict.fromkeys(filter(None, [word, word.partition("=")[2], *_WORD.findall(word)]))]


def fingerprint_of_function(function: Callable[..., Any]) -> Fingerprint:
    while isinstance(function, partial):
        function = function.func
    function = inspect.unwrap(function)
    defined = function if inspect.isroutine(function) else type(function)
    with suppress(TypeError, OSError):
        if _is_file(source := Path(inspect.getfile(defined)).absolute()):
            installed = (sys.prefix, sys.base_prefix)
            roots = [Path(root) for root in sys.path if root and not root.startswith(installed)]
            search = _Search(Path.cwd(), roots)
            search.add(source, is_code=True)
            return search.finish()
    # A notebook's function has no file, so its compiled code stands for one.
    text = repr([*_definition(defined, set())])
    return Fingerprint({"the function": sha256(text.encode()).hexdigest()}, {})


def _definition(value: object, seen: set[int]) -> Iterator[object]:
    """Yield the code of a function or class, and of the functions and texts that it uses from its module."""
    if id(value) in seen:
        return
    seen.add(id(value))
    parts: Iterable[object] = ()
    if isinstance(value, CodeType):
        yield (
            value.co_code,
            value.co_names,
            [each for each in value.co_consts if isinstance(each, int | float)],
        )
        parts = value.co_consts
    elif isinstance(value, FunctionType):
        used = [value.__globals__.get(name) for name in value.__code__.co_names]
        own = [
            each
            for each in used
            if isinstance(each, str) or getattr(each, "__module__", "") == value.__module__
        ]
        parts = [value.__code__, *own]
    elif isinstance(value, type):
        parts = vars(value).values()
    elif inspect.ismethod(value):
        parts = [type(value.__self__)]
    elif isinstance(value, str):
        seen.remove(id(value))
        yield value
    for part in parts:
        yield from _definition(part, seen)


class _Search:
    """A search for an agent's source, which follows names from file to file."""

    def __init__(self, folder: Path, more_roots: Sequence[Path]) -> None:
        self.folder, self.roots = folder, [folder, folder / "src", *more_roots]
        self.code: list[Path] = []
        self._found: set[Path] = set()
        self._unread: deque[Path] = deque()

    def add(self, path: Path, *, is_code: bool = False) -> None:
        path = Path(os.path.normpath(path))
        if len(self._found) >= _MOST_FILES or not _is_file(path):
            return
        if is_code and path not in self.code:
            self.code.append(path)
        if path not in self._found:
            self._found.add(path)
            self._unread.append(path)

    def add_module(self, name: str, roots: Sequence[Path]) -> None:
        """Add a module's file, and those of the packages above it."""
        parts = [part for part in name.split(".") if part]
        if parts[:1] == ["handofftax"]:
            return
        for root in roots:
            for length in range(1, len(parts) + 1):
                self.add(root.joinpath(*parts[:length], "__init__.py"), is_code=True)
                self.add(root.joinpath(*parts[: length - 1], f"{parts[length - 1]}.py"), is_code=True)

    def add_prompts_in(self, folder: Path) -> None:
        if _HOLDS_PROMPTS.search(folder.name):
            for path in _files_under(folder):
                if path.suffix in _SETTINGS:
                    self.add(path)

    def add_project(self) -> None:
        for path in _files_under(self.folder):
            is_prompt = path.suffix in _SETTINGS and _HOLDS_PROMPTS.search(str(path.relative_to(self.folder)))
            if is_prompt or path.suffix in _SCRIPTS | _COMPILED or path.name in _BUILD_FILES:
                self.add(path)

    def read_python(self, source: str | bytes, folder: Path) -> ast.Module | None:
        """Add what a piece of Python imports or names, and return its syntax tree if it is valid."""
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError):
            return None
        nodes = [*ast.walk(tree)]
        lines = (source if isinstance(source, str) else source.decode(errors="replace")).split("\n")
        texts = [
            (node.value, "".join(lines[node.lineno - 1 : node.lineno]))
            for node in nodes
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and _WORD.fullmatch(node.value)
        ]
        self._add_named(texts, folder)
        self.roots += [
            base / text for text, line in texts if "sys.path" in line for base in (folder, self.folder)
        ]
        roots = [*dict.fromkeys([folder, *(path.parent for path in self.code[:1]), *self.roots])]
        for name in (text for text, line in texts if "import_module" in line or "__import__" in line):
            self.add_module(name, roots)
        for node in nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self.add_module(alias.name, roots)
            elif isinstance(node, ast.ImportFrom):
                package = [folder.joinpath(*[".."] * (node.level - 1))] if node.level else roots
                for alias in node.names:
                    self.add_module(f"{node.module or ''}.{alias.name}", package)
        return tree

    def _read_script(self, source: str, folder: Path) -> None:
        """Add what a script in another language names. JavaScript leaves the suffix off its imports."""
        texts = [(word, line) for line in source.splitlines() for word in _WORD.findall(line)]
        self._add_named(texts, folder)
        for (before, _), (word, _) in pairwise([("", ""), *texts]):
            if before == "-m":
                self.add_module(f"{word}.__main__", self.roots)
            elif word.startswith(("./", "../")):
                for ending in (".js", ".ts", ".tsx", ".mjs", ".rb", "/index.js", "/index.ts"):
                    self.add(folder / (word.removesuffix(".js") + ending), is_code=True)

    def _add_named(self, texts: Sequence[tuple[str, str]], folder: Path) -> None:
        """Add the scripts and settings among `texts`, each of which comes with its line of source."""
        written = {text for text, line in texts if _WRITES.search(line)}
        for text in dict.fromkeys(text for text, _ in texts):
            suffix = Path(text).suffix
            # The name may follow a variable, as in "$HERE/agent.py".
            for path in (folder / text, self.folder / text, folder / text.partition("/")[2]):
                if suffix in _SCRIPTS or (suffix in _SETTINGS and text not in written):
                    self.add(path)
                elif not suffix and _HOLDS_PROMPTS.search(text):
                    self.add_prompts_in(path)

    def _follow(self, path: Path, content: bytes) -> bytes:
        """Add the files that a script names, and return the part of its content that counts."""
        if path.suffix == ".py" or re.match(rb"#!.*python", content):
            tree = self.read_python(content, path.parent)
            return _without_limits(content, tree) if tree else content
        if _is_script(path):
            self._read_script(content.decode(errors="replace"), path.parent)
        return content

    def finish(self, *, follow_names: bool = True) -> Fingerprint:
        digests, script = {}, next(iter(self.code), None)
        while self._unread:
            path = self._unread.popleft()
            with suppress(OSError), path.open("rb") as file:
                content = file.read(_MOST_BYTES)
                content += str(path.stat().st_size).encode() if len(content) == _MOST_BYTES else b""
                if follow_names:
                    content = self._follow(path, content)
                digests[path] = sha256(content).hexdigest()
        start = script.parent if script else self.folder
        names = {path: Path(os.path.relpath(path, start)).as_posix() for path in digests}
        return Fingerprint(
            {names[path]: digest for path, digest in digests.items()},
            {name: path for path, name in names.items() if path not in self.code},
            script,
        )


def _without_limits(content: bytes, tree: ast.Module) -> bytes:
    """Return a Python file without the limits that it passes to `tune` or `trial`."""
    calls = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
        and getattr(node.func, "attr", getattr(node.func, "id", "")) in ("tune", "trial")
    ]
    for call in calls:
        call.keywords = [keyword for keyword in call.keywords if keyword.arg not in _LIMITS]
    return ast.unparse(tree).encode(errors="replace") if calls else content


def _files_under(folder: Path) -> Iterator[Path]:
    def walk() -> Iterator[Path]:
        for parent, folders, names in os.walk(folder):
            folders[:] = sorted(name for name in folders if name[0] != "." and name not in _OTHERS_FOLDERS)
            yield from (Path(parent, name) for name in sorted(names))

    return islice(walk(), 10 * _MOST_FILES)


def _is_script(path: Path) -> bool:
    if not _is_file(path):
        return False
    with suppress(OSError), path.open("rb") as file:
        return path.suffix.lower() in _SCRIPTS or file.read(2) == b"#!"
    return False


def _is_file(path: Path) -> bool:
    """Return whether this is a file.

    Unlike `Path.is_file`, it also answers for a word too long to be a path.
    """
    return os.path.isfile(path)  # noqa: PTH113


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_mtime_ns, status.st_size
    return None
