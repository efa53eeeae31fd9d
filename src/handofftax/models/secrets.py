"""Takes credentials out of whatever a server sends back, before anything else sees it."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

HIDDEN = "[hidden]"
_SECRET_NAME = re.compile(r"key|token|auth|secret|cookie|pass|sig|credential|code", re.IGNORECASE)


class Secrets:
    """An error loses every value that might be a credential. An answer loses only those that surely are:
    a stand-in key such as `EMPTY` or `anything` is also a word that a model may rightly say."""

    def __init__(self, credentials: Iterable[tuple[str, str]]) -> None:
        possible: set[str] = set()
        sure: set[str] = set()
        for name, value in credentials:
            for secret in (value, value.rpartition(" ")[2]):
                forms = {secret, quote(secret, safe="")}
                if len(secret) >= 4:
                    possible |= forms
                if _SECRET_NAME.search(name) and len(secret) >= (16 if secret.isalpha() else 8):
                    sure |= forms
        self._possible = sorted(possible, key=len, reverse=True)
        self._sure = sorted(sure, key=len, reverse=True)

    def hide_in_error(self, payload: Any) -> Any:
        return _hide(payload, self._possible)

    def hide_in_answer(self, payload: Any) -> Any:
        return _hide(payload, self._sure) if self._sure else payload


def _hide(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, HIDDEN)
    elif isinstance(value, dict):
        return {_hide(name, secrets): _hide(item, secrets) for name, item in value.items()}
    elif isinstance(value, list):
        return [_hide(item, secrets) for item in value]
    return value
