"""Using a study's task, grader and server again, without running or reaching what the user did not name."""

import os
from pathlib import Path

from msgspec import structs

from handofftax import models
from handofftax.core.calls import Connection
from handofftax.core.errors import BadInput
from handofftax.core.secrets import HIDDEN
from handofftax.study.configuration import Configuration
from handofftax.study.trust import is_trusted
from handofftax.tasks.loading import GraderSource, TaskRecipe, TaskSource, is_code, locate, locate_grader


def stored_recipe(
    folder: Path, stored: Configuration, task: TaskSource | None, grader: GraderSource | None
) -> TaskRecipe:
    """Return how to load the study's task. A given `task` or `grader` replaces the stored one."""
    recipe = stored.recipe
    source = _stored_file(folder, stored, recipe.source, "--task") if task is None else locate(task)
    return structs.replace(recipe, source=source, grader=stored_grader(folder, stored, grader))


def stored_grader(folder: Path, stored: Configuration, given: GraderSource | None) -> str | None:
    """Return the grader that a study began with, whose file may have moved with its project."""
    kept = stored.recipe.grader
    if given is None:
        return kept and _stored_file(folder, stored, kept, "--grader")
    named = locate_grader(given)
    # A function that is passed from Python may stand for the one in the file.
    asked, had = (
        Path(name).name.rpartition(".py:")[2].removesuffix("()") for name in (named, kept or "exact")
    )
    if asked != had:
        raise BadInput(
            f"The study in {folder} keeps the grader that it began with, which is {Path(kept or had).name}. "
            "To grade in another way, give another --study, or a new --config NAME.",
            "different_settings",
        )
    return kept and named


def stored_addresses(folder: Path, stored: Configuration) -> tuple[str, ...]:
    """Return a study's addresses, refusing a copied study that would send data to another machine."""
    for url in stored.base_urls:
        if HIDDEN in url:
            raise BadInput(
                f"The address of the server of {folder} holds a key, which was not stored. "
                "Give it again, as --base-url.",
                "no_key",
            )
        if not is_trusted(folder, url) and models.is_remote(
            stored.settings.model, Connection(base_urls=(url,))
        ):
            raise BadInput(
                f"The study in {folder} was not made here, and it names the server {url!r}. "
                "If you trust that server, name it yourself, as --base-url URL.",
                "untrusted_study",
            )
    return stored.base_urls


def stored_body(folder: Path, stored: Configuration) -> dict[str, object]:
    """Return the extra fields of the study's requests, unless a key was taken out of them."""
    if HIDDEN in str(body := stored.settings.model.extra_body):
        raise BadInput(
            f"The --extra-body of {folder} holds a key, which was not stored. Give that option again.",
            "no_key",
        )
    return body


def _stored_file(folder: Path, stored: Configuration, name: str, flag: str) -> str:
    """Find a file that a study names.

    A study that was copied with its project uses the copy's files, which lie where they did beside it.
    """
    if stored.folder and Path(name).is_absolute():
        beside = os.path.normpath(folder.resolve() / os.path.relpath(name, stored.folder))
        if Path(beside.rpartition(":")[0] if is_code(beside) else beside).is_file():
            name = beside
    if is_code(name) and not is_trusted(folder, name):
        shown = os.path.relpath(name)
        raise BadInput(
            f"The study in {folder} was not made here, and it names the Python code {shown!r}. "
            f"If you trust that code, name it yourself, as {flag} FILE.py:NAME.",
            "untrusted_study",
        )
    return name
