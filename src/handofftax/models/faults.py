"""Sorts what went wrong with a call: worth retrying, over the window, or rejected for good."""

import json
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from handofftax.core.calls import Fault, Reply, WindowReached
from handofftax.core.errors import CannotFinish
from handofftax.core.messages import estimate_tokens
from handofftax.core.usage import Usage
from handofftax.core.wire.content import ANSWER_IN_REASONING, ESTIMATED_USAGE, MALFORMED
from handofftax.core.wire.errors import says_cap_used, says_filtered, says_malformed, says_overflow
from handofftax.core.wire.usage import as_count


class Busy(Fault):
    """The server has more than it can take. Fewer calls at once may help."""


class TimedOut(Busy):
    may_be_billed = True


class BrokenOff(Fault):
    """The server took the request, and its reply did not arrive whole."""

    may_be_billed = True


class Unreachable(Fault):
    """No connection was made."""


class Rejected(CannotFinish):
    """The server will never take this request as it is."""

    def __init__(self, status: int, words: str, kind: str = "", parameter: str = "") -> None:
        super().__init__(f"The model's server rejected a request (HTTP {status}: {words})", "rejected")
        self.status = status
        self.words = words
        self.kind = kind
        self.parameter = parameter

    def names(self, parameter: str) -> bool:
        if self.parameter:
            return parameter in self.parameter.split(".")
        return re.search(rf"\b{parameter}\b", self.words, re.IGNORECASE) is not None

    @property
    def is_out_of_credit(self) -> bool:
        said = re.search("credit balance|insufficient balance", self.words, re.IGNORECASE)
        return self.status == 402 or "insufficient_quota" in self.kind or said is not None


class UnusableReply(Rejected):
    """The model's own failure, which arrived as an error. It is graded, and never asked for again."""

    billed = Usage()

    def as_reply(self, cap: int) -> Reply:
        raise NotImplementedError


class Filtered(UnusableReply):
    def as_reply(self, cap: int) -> Reply:
        return Reply(text="", usage=self.billed, finish="refused")


class CapUsed(UnusableReply):
    """The reply was cut off before its first word."""

    def as_reply(self, cap: int) -> Reply:
        spent = self.billed if self.billed.output_tokens else Usage(0, cap, reasoning_tokens=cap)
        return Reply(text="", usage=spent, finish="capped", flags=(ANSWER_IN_REASONING,))


class Malformed(UnusableReply):
    def __init__(self, status: int, words: str, written: str = "", flag: str = MALFORMED) -> None:
        super().__init__(status, words)
        self._written, self._flag = written, flag

    def as_reply(self, cap: int) -> Reply:
        """Return an empty reply. With neither a count nor the text, it is taken to have run to its cap."""
        if self.billed.output_tokens:
            return Reply(text="", usage=self.billed, finish="capped", flags=(self._flag,))
        spent = Usage(0, estimate_tokens(self._written) or cap)
        return Reply(text="", usage=spent, finish="capped", flags=(self._flag, ESTIMATED_USAGE))


_WINDOW_SIZE = re.compile(
    r"(?:context (?:length|size|window)(?: is| of(?: only)?|:| limit)?"
    r"|maximum (?:prompt|model) length (?:is|of)"
    r"|tokens allowed|n_ctx\W*|>|<=|allowed input length of|should be \[1,|token limit:|limit of"
    r"|only supports up to|while limit is|allowed length|model maximum|maximum input length|max size:"
    r"|too large for model with|limit for this model is|must have less than)"
    r" ?\(?(\d[\d,]{1,12})",
    re.IGNORECASE,
)
_SHARED_CONTEXT_FULL = "context size has been exceeded"
_THROTTLED = re.compile(r"ThrottlingException|please wait before trying again")
_BUSY_STATUSES = (429, 503, 529)
_STATUS_OF_KIND = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "model_not_found": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}
_LONGEST_QUOTE = 300


def is_error(status: int, payload: Any) -> bool:
    return status != 200 or not isinstance(payload, dict) or bool(payload.get("error"))


def classify(status: int, payload: Any, headers: Mapping[str, str] | None = None) -> Exception:
    """Return the exception that an error response stands for. Inside a 200, the inner code decides."""
    headers = headers or {}
    error = _innermost(payload)
    said = _words(error)
    words = " ".join(said.split())[:_LONGEST_QUOTE] or "no explanation"
    labels = [str(error[name]) for name in ("code", "type", "status") if error.get(name)]
    kind = " ".join(labels)
    if status == 200:
        codes = (
            int(label) if re.fullmatch(r"[45]\d\d", label) else _STATUS_OF_KIND.get(label) for label in labels
        )
        status = next((code for code in codes if code), 200)
    reason = f"HTTP {status}: {words}"

    if _SHARED_CONTEXT_FULL in said.lower() or (status == 400 and _THROTTLED.search(said)):
        return Busy(reason)
    if says_malformed(f"{kind} {said}"):
        written = str(error.get("failed_generation") or "")
        return CapUsed(status, words) if says_cap_used(written) else Malformed(status, words, written)
    if "token repeat limit reached" in said:
        return Malformed(status, words, flag="repetition")
    if says_overflow(f"{kind} {said}", status):
        return WindowReached(_window(error, said))
    if status not in (401, 402, 404, 429):
        if says_filtered(f"{kind} {said}"):
            return Filtered(status, words)
        if says_cap_used(said):
            return CapUsed(status, words)
    rejected = Rejected(status, words, kind, str(error.get("param") or ""))
    # One request that is larger than a whole minute's allowance can never go through.
    if rejected.is_out_of_credit or (status == 429 and said.startswith("Request too large")):
        return rejected
    temporary = status in (200, 408, 409, 429) or (status >= 500 and status != 501)
    if not {"true": True, "false": False}.get(headers.get("x-should-retry", ""), temporary):
        return rejected
    return (Busy if status in _BUSY_STATUSES else Fault)(reason, retry_hint(headers))


def retry_hint(headers: Mapping[str, str]) -> float | None:
    """Return the seconds to wait, from the first header that makes sense."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            seconds = float(headers.get(name, "")) * unit
        except ValueError:
            continue
        if math.isfinite(seconds) and seconds >= 0:
            return seconds
    try:
        seconds = parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
    return seconds if 0 <= seconds < 7 * 86_400 else None


def _innermost(payload: Any) -> dict[str, Any]:
    """Unwrap an error. Gemini puts it in an array, and Ollama passes on its runner's as a string of JSON."""
    if isinstance(payload, list) and payload:
        return _innermost(payload[0])
    if isinstance(payload, dict):
        inner = payload.get("error") or payload.get("errors")
        return _innermost(inner) if inner else payload
    if isinstance(payload, str) and payload.startswith("{"):
        try:
            return _innermost(json.loads(payload))
        except ValueError:
            pass
    return {"message": payload} if isinstance(payload, str) else {}


def _words(error: dict[str, Any]) -> str:
    words = str(error.get("message") or error.get("detail") or "")
    metadata = error.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):
        cause = _innermost(metadata["raw"])
        words += f": {_words(cause)} {cause.get('code') or ''}"
    return words


def _window(error: dict[str, Any], words: str) -> int | None:
    if window := as_count(error.get("n_ctx")):
        return window
    stated = _WINDOW_SIZE.search(words)
    return int(stated[1].replace(",", "")) if stated and "bytes" not in words else None
