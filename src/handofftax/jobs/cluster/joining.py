"""Reaching a Ray cluster, and packing a task for workers that need not share this machine's files."""

import logging
import socket
import sys
from pathlib import Path
from types import ModuleType
from urllib.parse import urlsplit

from handofftax.core.errors import BadInput, CannotFinish
from handofftax.tasks.base import Task
from handofftax.tasks.loading import TaskRecipe

_CONNECT_SECONDS = 5


def connect(ray: ModuleType, address: str) -> None:
    if address != "auto":
        _require_listener(address)
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:
        raise _cannot_join(address, str(error).strip().partition("\n")[0]) from error


def _require_listener(address: str) -> None:
    """Ray itself would go on trying for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise BadInput(f"--ray takes HOST:PORT, ray://HOST:PORT or auto, not {address!r}.")
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except OSError as error:
        raise _cannot_join(address, f"{error.strerror or error}; `ray start --head` starts one") from None


def _cannot_join(address: str, why: str) -> CannotFinish:
    return CannotFinish(f"Cannot join a Ray cluster at {address} ({why.rstrip('.')}).", "unreachable")


def pack(ray: ModuleType, task: Task, recipe: TaskRecipe) -> bytes | TaskRecipe:
    """The task with its data and the user's own modules; or, if that cannot be, how to load it there."""
    own = _users_modules(Path(recipe.source.rpartition(":")[0]).parent.resolve())
    for module in own:
        ray.cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(ray.cloudpickle.dumps(task))
    except Exception as error:
        if recipe.source:
            return recipe
        raise BadInput(
            f"The task cannot be sent to Ray's workers ({error}). Give it as file.py:name."
        ) from error
    finally:
        for module in own:
            ray.cloudpickle.unregister_pickle_by_value(module)


def _users_modules(folder: Path) -> list[ModuleType]:
    """Those in the task's folder that are not installed there."""
    found = []
    for name, module in list(sys.modules.items()):
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        ours = name.partition(".")[0] in ("handofftax", "__main__") or name != getattr(module, "__name__", "")
        installed = "site-packages" in file.parts or file.is_relative_to(Path(logging.__file__).parents[1])
        if file.suffix == ".py" and file.is_relative_to(folder) and not (ours or installed):
            found.append(module)
    return found
