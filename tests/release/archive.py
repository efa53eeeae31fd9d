"""The files that a release saved, and their rows as plain SQLite gives them."""

import io
import json
import re
import shlex
import sqlite3
import sys
import tarfile
from contextlib import closing
from pathlib import Path

ARCHIVE = Path(__file__).with_name("saved.tar.xz")
MORE = ARCHIVE.with_name("more.tar.xz")
"""Commit a9caf3d saved these two, and commit d1ffe95 the one that `second_release` describes."""

CALLS = """SELECT config, name, design, episode, step, kind, sample, request, finish, text, prompt_tokens,
    output_tokens FROM calls JOIN jobs ON job = jobs.id"""
RUNS = "SELECT config, name, design, episode, ending FROM runs JOIN jobs ON job = jobs.id"
GRADES = """SELECT config, name, design, episode, step, kind, position, generation, chunk, note_tokens, load,
    capped, answer, verdicts.checks FROM grades JOIN runs ON run = runs.id JOIN jobs ON job = jobs.id
    JOIN verdicts ON grades.checks = verdicts.id"""
MESSAGES = "SELECT digest, role, content FROM messages"
MEASURED = re.compile(
    r"spent\.(calls|prompt_tokens|output_tokens)|episodes|succeeded|steps|step_accuracy|observations|failures"
    r"|(early\.)?arms\.(episodes|observed\.value|forecast\.\w+|policy\.(chunk|compact_at_tokens|keep_recent))"
    r"|(early\.)?comparisons\.only_\w+|analysis\.(samples|thinking|batches)\.failure\.value"
    r"|workload\.(runs|calls|compactions|max_load|prompt_tokens)"
)
"""A trial's forecast is among them because it is stored before the trial runs."""


def files_in(path):
    with tarfile.open(path) as archive:
        return {entry.name: archive.extractfile(entry).read() for entry in archive}


def sql(study, statement, *values):
    with closing(sqlite3.connect(Path(study, "study.sqlite"))) as db, db:
        return set(db.execute(statement, values))


def places(folder, url):
    """A study names its folder, its server and its agent's Python. In the archive, marks stand for them."""
    found = {"@PYTHON@": shlex.quote(sys.executable), "@FOLDER@": str(folder), "@SERVER@": url}
    return {mark: json.dumps(place, ensure_ascii=False)[1:-1] for mark, place in found.items()}


def rewrite(study, old, new):
    sql(study, "UPDATE documents SET body = replace(body, ?, ?)", old, new)


def pack(folder, url, target):
    for study in folder.glob("*/study.sqlite"):
        for mark, place in places(folder, url).items():
            rewrite(study.parent, place, mark)
        sql(study.parent, "VACUUM")
    with tarfile.open(target, "w:xz") as archive:
        for path in sorted([*folder.glob("*.*"), *folder.glob("*/study.sqlite"), *folder.glob("*/*.jsonl")]):
            content = path.read_bytes()
            assert not any(place.encode() in content for place in places(folder, url).values()), path
            entry = tarfile.TarInfo(path.relative_to(folder).as_posix())
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


def walk(content, path=""):
    """Every value in some JSON, under its dotted path. The items of a list share the list's path."""
    yield path, content
    if isinstance(content, dict):
        for key, value in content.items():
            yield from walk(value, f"{path}.{key}" if path else str(key))
    elif isinstance(content, list | tuple):
        for item in content:
            yield from walk(item, path)


def facts_of(content):
    facts = {}
    for path, value in walk(content):
        if MEASURED.fullmatch(path) and not isinstance(value, dict | list | tuple):
            facts.setdefault(path, []).append(round(value, 9) if isinstance(value, float) else value)
    return facts
