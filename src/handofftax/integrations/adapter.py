"""The part of a public adapter that is the same in every framework: its policy, and what it can report."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, Generic

from handofftax.core.handoff.turns import M, MessageFormat
from handofftax.core.policy import Policy
from handofftax.core.usage import Usage
from handofftax.integrations.compaction import Compaction
from handofftax.integrations.policies import PolicySource


class Adapter(Generic[M]):
    policy: Policy

    def _start(
        self,
        form: MessageFormat[M],
        policy: PolicySource,
        keep_first: int | None,
        note_models: Mapping[str, Any] | None,
    ) -> None:
        self._compaction = Compaction(form, policy, keep_first, note_models)
        self.policy = self._compaction.policy

    @property
    def loads(self) -> list[int]:
        """Prompt tokens of each step: the server's count, or an estimate where it gave none."""
        return list(self._compaction.loads)

    @property
    def handoffs(self) -> int:
        return self._compaction.handoffs

    def outcome(
        self, success: bool, *, score: float | None = None, cost_usd: float | None = None
    ) -> dict[str, Any]:
        """What a Python function returns to `tune`."""
        steps, notes = self._compaction.step_usage, self._compaction.note_usage
        optional = {
            "failed_notes": self._compaction.failed_notes or None,
            "usage": _counts(steps + notes) if steps.prompt_tokens else None,
            "note_usage": _counts(notes) if steps.prompt_tokens and self.policy.note_model else None,
            "score": score,
            "cost_usd": cost_usd,
        }
        given = {key: value for key, value in optional.items() if value is not None}
        return {"success": bool(success), "loads": self.loads, "handoffs": self.handoffs, **given}

    def report(self, success: bool, *, score: float | None = None, cost_usd: float | None = None) -> None:
        """Print the line that `tune` reads. It must be the command's last."""
        line = json.dumps(self.outcome(success, score=score, cost_usd=cost_usd))
        print(f"\n{line}", flush=True)  # Streamed text may have left a line open.


def _counts(usage: Usage) -> dict[str, int]:
    written = {"cache_write_tokens": usage.cache_write_tokens} if usage.cache_write_tokens else {}
    return {
        "prompt_tokens": usage.prompt_tokens,
        "output_tokens": usage.output_tokens,
        "cached_tokens": usage.cached_tokens or 0,
        **written,
    }
