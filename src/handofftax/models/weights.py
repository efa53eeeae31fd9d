"""From the name after `local/` to a GGUF file: found, downloaded or converted, once."""

import os
import re
import sys
from hashlib import blake2b
from pathlib import Path

from filelock import FileLock

from handofftax.core.errors import BadInput, CannotFinish, import_extra
from handofftax.core.progress import SILENT, Progress

_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?::(?P<variant>[\w./-]+))?")
_PREFERRED_QUANTISATIONS = ("q8_0", "q6_k", "q5_k_m", "q4_k_m")
_LATER_SHARD = re.compile(r"-(?!00001)\d{5}-of-\d{5}\.gguf$")


def cache_folder() -> Path:
    if chosen := os.environ.get("HANDOFFTAX_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "handofftax"


def resolve_gguf(name: str, progress: Progress = SILENT) -> Path:
    """Return a model's GGUF file.

    `name` is such a file, a folder, or a hub repository with an optional `:VARIANT`, such as `:Q4_K_M`.
    """
    path = Path(name).expanduser()
    if path.is_file():
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise BadInput(f"{path} is not a GGUF file. For safetensors, name its folder.")
        return path
    if path.is_dir():
        return _from_folder(path, progress)
    if (hub_id := _HUB_ID.fullmatch(name)) and not (name.endswith(".gguf") and not hub_id["variant"]):
        return _from_hub(hub_id["repo"], hub_id["variant"], progress)
    raise BadInput(f"Unknown model local/{name}: no such file or folder, and no hub name.", "unknown_model")


def _from_folder(folder: Path, progress: Progress) -> Path:
    if files := sorted(file.name for file in folder.glob("*.gguf")):
        return folder / _choose_gguf(files, None, str(folder))
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(folder.iterdir())]
    digest = blake2b(repr((str(folder.resolve()), stamps)).encode(), digest_size=6).hexdigest()
    return _converted(folder, cache_folder() / f"{folder.resolve().name}-{digest}.gguf", progress)


def _from_hub(repo: str, variant: str | None, progress: Progress) -> Path:
    # The cached file stands for the name from now on: a study must not change model, nor need the network.
    target = cache_folder() / (re.sub(r"[/:]", "--", f"{repo}:{variant}" if variant else repo) + ".gguf")
    pointer = target.with_suffix(".path")
    if target.exists():
        return target
    if pointer.exists() and (downloaded := Path(pointer.read_text(encoding="utf-8"))).exists():
        return downloaded

    folder, gguf = _download(repo, variant, progress)
    if gguf is None:
        return _converted(folder, target, progress)
    pointer.parent.mkdir(parents=True, exist_ok=True)
    pointer.write_text(str(folder / gguf), encoding="utf-8")
    return folder / gguf


def _download(repo: str, variant: str | None, progress: Progress) -> tuple[Path, str | None]:
    hub = import_extra("huggingface_hub", "local")
    utils = import_extra("huggingface_hub.utils", "local")
    from handofftax.models.convert import check_convertible

    progress.stage(f"Downloading {repo}")
    utils.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        utils.disable_progress_bars()
    try:
        files = hub.list_repo_files(repo)
        if ggufs := [file for file in files if file.endswith(".gguf")]:
            chosen = _choose_gguf(ggufs, variant, repo)
            shards = re.sub(r"-00001-of-", "-*-of-", chosen)
            return Path(hub.snapshot_download(repo, allow_patterns=[shards])), chosen
        if variant:
            raise BadInput(f"{repo} has no GGUF files, so it has no variant {variant}.")
        small = ["config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
        check_convertible(Path(hub.snapshot_download(repo, allow_patterns=small)))
        return Path(hub.snapshot_download(repo, allow_patterns=[*small, "model*.safetensors"])), None
    except BadInput:
        raise
    except Exception as error:  # The hub client raises its HTTP library's errors as well as its own.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise BadInput(
                f"Unknown model local/{repo}: it is no folder here, and the hub answers {status}. "
                "Check the name; a gated model needs HF_TOKEN.",
                "unknown_model",
            ) from error
        raise CannotFinish(f"Could not download {repo}: {error}", "download") from error


def _choose_gguf(files: list[str], variant: str | None, where: str) -> str:
    models = [file for file in files if "mmproj" not in file.lower() and not _LATER_SHARD.search(file)]
    if len(models) == 1 and variant is None:
        return models[0]
    for wanted in (variant.lower(),) if variant else _PREFERRED_QUANTISATIONS:
        # Tags nest: F16 is in BF16, and Q6_K in Q6_K_L. So the whole tag first, and then the start of one.
        for ending in (r"(\.gguf)?$", r"(?![a-z\d_])", ""):
            tag = re.compile(rf"(?<![a-z\d]){re.escape(wanted)}{ending}")
            if len(matching := [file for file in models if tag.search(file.lower())]) == 1:
                return matching[0]
    raise BadInput(f"Name one of the models in {where} (on the hub, as REPO:FILE): {', '.join(models)}.")


def _converted(folder: Path, target: Path, progress: Progress) -> Path:
    import_extra("gguf", "local")
    from handofftax.models.convert import convert

    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            progress.stage("Converting the model, once")
            unfinished = target.with_suffix(".part")
            try:
                convert(folder, unfinished, progress)
                unfinished.replace(target)
            except OSError as error:
                raise CannotFinish(f"Could not write {target}: {error.strerror or error}.", "disk") from error
            finally:
                unfinished.unlink(missing_ok=True)
    return target
