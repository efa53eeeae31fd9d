"""What a run has used, in the form that `handofftax tune` reads."""

from __future__ import annotations

import json
import threading
from collections import deque
from typing import Any, NamedTuple

from handofftax.core.policy import Policy

_MOST_LOADS = 100_000


class Usage(NamedTuple):
    prompt_tokens: int
    """Cached tokens included."""
    output_tokens: int = 0
    cached_tokens: int = 0


class Tally:
    def __init__(self) -> None:
        self.loads: deque[int] = deque(maxlen=_MOST_LOADS)
        self.handoffs = 0
        self.failed_notes = 0
        self.steps: Usage | None = None
        self.notes = Usage(0)
        self._lock = threading.Lock()

    def add_step(self, usage: Usage) -> None:
        with self._lock:
            self.loads.append(usage.prompt_tokens)
            self.steps = _add(self.steps or Usage(0), usage)

    def add_note(self, usage: Usage) -> None:
        with self._lock:
            self.notes = _add(self.notes, usage)


def _add(total: Usage, more: Usage) -> Usage:
    return Usage(*(a + b for a, b in zip(total, more, strict=True)))


class Reporting:
    """What every adapter can tell of the calls that passed through it."""

    policy: Policy
    _tally: Tally

    @property
    def loads(self) -> list[int]:
        """Prompt tokens of each step: the server's count, or an estimate where it gave none."""
        return list(self._tally.loads)

    @property
    def handoffs(self) -> int:
        return self._tally.handoffs

    def outcome(
        self, success: bool, *, score: float | None = None, cost_usd: float | None = None
    ) -> dict[str, Any]:
        """What a Python function returns to `tune`."""
        tally = self._tally
        optional = {
            "failed_notes": tally.failed_notes or None,
            "usage": tally.steps and _add(tally.steps, tally.notes)._asdict(),
            "note_usage": tally.notes._asdict() if tally.steps and self.policy.note_model else None,
            "score": score,
            "cost_usd": cost_usd,
        }
        given = {key: value for key, value in optional.items() if value is not None}
        return {"success": bool(success), "loads": self.loads, "handoffs": self.handoffs, **given}

    def report(self, success: bool, *, score: float | None = None, cost_usd: float | None = None) -> None:
        """Print the line that `tune` reads. It must be the command's last."""
        line = json.dumps(self.outcome(success, score=score, cost_usd=cost_usd))
        print(f"\n{line}", flush=True)  # Streamed text may have left a line open.
