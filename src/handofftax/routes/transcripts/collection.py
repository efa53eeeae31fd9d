"""A study that grows: only new and changed transcripts are read, and the runs of deleted ones are kept.

A study knows a file by its place, which is a hash of each folder on its path and of the whole path. So the
files below a folder can be found again, though no path is stored.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from hashlib import sha256
from pathlib import Path

from handofftax import core, data
from handofftax.core.errors import BadInput
from handofftax.core.garbage import collected_after
from handofftax.data.readers import formats
from handofftax.data.readers.dataset import Dataset, read_runs
from handofftax.data.readers.packed import FileSummary, hashed
from handofftax.data.readers.summaries import Found, summarise_all
from handofftax.study.database import FILE_NAME
from handofftax.study.store import KnownFile, Study

_SETTLING_NANOSECONDS = 20_000_000
"""A file's times are coarser than the clock, so one that changed this recently may change again unseen."""
_POOLED = bytes(8)
"""It follows another study's place, in the places of the files that were copied from it."""


@dataclass
class Collected:
    data: Dataset = field(default_factory=Dataset)
    changes: dict[bytes, KnownFile | None] = field(default_factory=dict)
    """What the study has to store, by place. None removes a file."""


@collected_after(10**9)
def collect(paths: Sequence[str], study: Path) -> Collected:
    """Return the runs that are at these paths, or were when the study last saw them. Nothing is written."""
    known: dict[bytes, KnownFile] = {}
    if Study.exists(study):
        with Study.open(study) as opened:
            known = opened.known_files()
    collection = _Collection(known, _place(_folder_of_study(_real(study))))
    for path in paths:
        collection.add(path)
    return collection.read()


class _Collection:
    def __init__(self, known: dict[bytes, KnownFile], own_place: bytes) -> None:
        self.known, self.own_place, self.result = known, own_place, Collected()
        self.files: list[tuple[str, bool]] = []
        self.places: dict[str, bytes] = {}
        self.selected: set[bytes] = set()
        """How the places start that the named paths select."""

    def add(self, path: str) -> None:
        place = _place(root := _real(path))
        if is_study := _is_study(root):
            self._add_study(path, _folder_of_study(root))
        self.selected.add(place)
        try:
            found = list(formats.expand([path]))
        except BadInput:
            if is_study or self._knows(place):
                return
            raise
        if _folder_of_study(root) != root or (not os.access(root, os.F_OK) and self._knows(place)):
            return
        self.files += found
        folder = formats.as_folder(path)
        for name, in_folder in found:
            within = name.removeprefix(folder).lstrip(os.sep) if folder != os.curdir else name
            self.places[name] = _place(root.rstrip(os.sep) + os.sep + within) if in_folder else place

    def _knows(self, place: bytes) -> bool:
        return any(each.startswith(place) for each in self.known)

    def _add_study(self, path: str, folder: str) -> None:
        """Pool another study.

        It has all that it ever read, so its files replace those copied from it before.
        """
        if (place := _place(folder)) == self.own_place and _holds_files(folder):
            return  # The study is kept in the folder of its own transcripts.
        with Study.open(folder) as other:
            theirs, stated = other.known_files(), other.stated_of_workload()
        summaries = [each.summary for each in theirs.values() if each.summary.format]
        if stated and stated.has_traces:
            raise BadInput(
                f"The study in {path} has runs from tables or exported traces, which cannot be pooled. "
                "Name those files in its place."
            )
        if not summaries and not _holds_files(folder):
            raise BadInput(
                f"The study in {path} has no runs that can be pooled. To give it some, run `handofftax "
                f"advise TRANSCRIPTS --study {path}`. For its own advice, use `handofftax plan`.",
                "no_data",
            )
        if place == self.own_place:
            self.selected.add(b"")
            return
        self.selected.add(place + _POOLED)
        copies = {_pooled_place(place, summary): KnownFile(b"", summary) for summary in summaries}
        for each in {each for each in self.known if each.startswith(place + _POOLED)} ^ copies.keys():
            self._change(each, copies.get(each))

    def _change(self, place: bytes, file: KnownFile | None) -> None:
        if file or place in self.known:
            self.result.changes[place] = file
        if file:
            self.known[place] = file
        else:
            self.known.pop(place, None)

    def read(self) -> Collected:
        in_folder, stamps = dict(self.files), {name: _stamp(name) for name in self.places}
        found: dict[str, Found] = {}
        for name, (stamp, _) in stamps.items():
            file = self.known.get(self.places[name])
            if file and stamp and file.stamp == stamp and (file.summary.format or in_folder[name]):
                found[name] = file.summary
        unread = {name: in_folder[name] for name in stamps if name not in found}
        transcripts = [name for name, each in found.items() if isinstance(each, FileSummary) and each.format]
        strays = formats.large_strays(unread | dict.fromkeys(transcripts[:1], False))
        found |= dict.fromkeys(strays, FileSummary())
        found |= summarise_all({name: stamps[name][1] for name in unread if name not in strays})
        # A file that cannot be opened now is as good as gone, so its runs are kept.
        locked = {name for name in unread if isinstance(found[name], BadInput) and not _can_open(name)}
        present = {place for name, place in self.places.items() if name not in locked}
        history = list(self._history(present, found))
        self.result.data = dataset = read_runs(self.files, found, history)
        for name in unread.keys() - locked:
            self._change(self.places[name], _to_keep(name, found[name], stamps[name][0], dataset))
        for name in dataset.converted & self.places.keys():
            self._change(self.places[name], None)
        return self.result

    def _history(self, present: set[bytes], found: dict[str, Found]) -> Iterator[FileSummary]:
        """Yield the selected files that are gone or are another study's, but no copy of one that is here."""
        seen = {(each.digest, each.calls.detail) for each in found.values() if isinstance(each, FileSummary)}
        for place in sorted(self.known.keys() - present):
            summary, starts = self.known[place].summary, (place[:end] for end in range(0, len(place) + 1, 8))
            if self.selected.isdisjoint(starts):
                continue
            if not summary.format:
                self._change(place, None)
            elif (copy := (summary.digest, summary.calls.detail)) not in seen:
                seen.add(copy)
                yield summary


def _to_keep(name: str, found: Found, stamp: bytes, dataset: Dataset) -> KnownFile | None:
    if isinstance(found, FileSummary) and found.format:
        return KnownFile(b"" if found.needs_others else stamp, found)
    return KnownFile(stamp, FileSummary()) if name in dataset.passed_over else None


def _real(path: str | Path) -> str:
    return os.path.realpath(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises on an unknown user)


def _is_study(path: str) -> bool:
    with suppress(OSError):  # Its name may be too long.
        return Study.exists(path)
    return False


def _folder_of_study(path: str) -> str:
    return path.removesuffix(os.sep + FILE_NAME)


def _holds_files(folder: str) -> bool:
    with suppress(BadInput):
        return any(formats.expand([folder]))
    return False


def _can_open(name: str) -> bool:
    return os.access(_real(name), os.R_OK)


def _place(path: str) -> bytes:
    folder = path.rpartition(os.sep)[0]
    return (_place_of_folder(folder) if folder else b"") + hashed(path)


_place_of_folder = lru_cache(maxsize=4096)(_place)


def _pooled_place(study: bytes, summary: FileSummary) -> bytes:
    calls = summary.calls
    return study + _POOLED + sha256(summary.digest + calls.numbers + calls.keys + calls.results).digest()[:16]


def _stamp(name: str) -> tuple[bytes, int]:
    """Return what changes with the file or with our readers, and its size. An empty stamp never fits."""
    path, states = os.path.expanduser(name), []  # noqa: PTH111
    # A database's latest rows are in a log beside it.
    for each in (path,) if path.endswith((".jsonl", ".json")) else (path, f"{os.path.realpath(path)}-wal"):
        with suppress(OSError, ValueError):
            states.append(os.stat(each))  # noqa: PTH116
    if not states or not states[0].st_size:
        return b"", 0
    if any(0 <= time.time_ns() - each.st_ctime_ns < _SETTLING_NANOSECONDS for each in states):
        return b"", states[0].st_size
    facts = [(each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in states]
    return hashed(f"{readers_version()}{facts}"), states[0].st_size


@cache
def readers_version() -> str:
    """Return a hash of all the code that reads a file, so that no change to it can be forgotten."""
    digest = sha256()
    for package in (core, data):
        for source in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()
