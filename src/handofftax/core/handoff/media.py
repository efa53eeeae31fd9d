"""The size of a picture, a recording or a document, before a server has counted it."""

import re
from base64 import b64decode
from collections.abc import Iterator, Mapping
from typing import Any

from handofftax.core.messages import estimate_tokens

PICTURE_TOKENS = 1000
"""This also serves for a file that is only linked to. Providers scale pictures down, so bytes say nothing."""
BLANK_PICTURE = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg=="
)
"""One white pixel, for where a protocol takes nothing but a picture."""

_PAGE_TOKENS = 2000
"""A page is read as text and as a picture."""
_PDF_BYTES_PER_TOKEN = 25
_RECORDED_BYTES_PER_TOKEN = 1000
_PAGE = re.compile(rb"/Type\s*/Page\b")
_DATA_URL = re.compile(r"data:([\w/.+-]*)[\w;=-]*;base64,")
_TEXTUAL = re.compile(r"^text/|[/+](json|xml|yaml)$")
_ENCODED = ("data", "blob", "base64", "file_data", "result")
_TYPE_KEYS = ("media_type", "mime_type", "mimeType")


def is_data_url(text: str) -> bool:
    return text.startswith("data:") and _DATA_URL.match(text) is not None


def media_tokens(value: Any) -> int:
    """Estimate the tokens of a content block, a framework's object, a data URL or bytes."""
    files, words = 0, 0
    for is_file, tokens in _parts(value, "", ""):
        files, words = files + tokens * is_file, words + tokens * (not is_file)
    return files + words if files else max(words, PICTURE_TOKENS)


def _parts(value: Any, key: str, kind: str) -> Iterator[tuple[bool, int]]:
    """Yield each file and each other text within, with its tokens.

    `kind` is the nearest word for what it is.
    """
    if hasattr(value, "__dataclass_fields__"):
        value = {"media_type": getattr(value, "media_type", None) if hasattr(value, "data") else None} | {
            name: getattr(value, name) for name in ("data", "url") if hasattr(value, name)
        }
    if isinstance(value, Mapping):
        if "text" in (value.get("type"), value.get("source_type")) and isinstance(value.get("data"), str):
            yield True, estimate_tokens(value["data"])
            return
        kind = next((str(value[name]) for name in _TYPE_KEYS if value.get(name)), kind)
        kind = kind or str(value.get("type", ""))
        for name, part in value.items():
            yield from _parts(part, name, kind)
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _parts(part, key, kind)
    elif isinstance(value, bytes):
        yield True, _file_tokens(value, kind)
    elif isinstance(value, str):
        if url := _DATA_URL.match(value):
            yield True, 1 if value == BLANK_PICTURE else _file_tokens(value[url.end() :], url[1])
        elif key in _ENCODED:
            yield True, _file_tokens(value, kind)
        elif key not in ("type", *_TYPE_KEYS):
            yield False, estimate_tokens(value)


def _file_tokens(data: str | bytes, kind: str) -> int:
    if "image" in kind:
        return PICTURE_TOKENS
    if isinstance(data, str):
        try:
            data = b64decode(data, validate=True)
        except ValueError:
            return estimate_tokens(str(data)) if _TEXTUAL.search(kind) else PICTURE_TOKENS
    if _TEXTUAL.search(kind):
        return estimate_tokens(data.decode(errors="replace"))
    if data.startswith(b"%PDF"):
        # A file that compresses its objects hides its pages.
        return _PAGE_TOKENS * len(_PAGE.findall(data)) or max(len(data) // _PDF_BYTES_PER_TOKEN, _PAGE_TOKENS)
    is_recording = "audio" in kind or "video" in kind
    return max(PICTURE_TOKENS, len(data) // _RECORDED_BYTES_PER_TOKEN * is_recording)
