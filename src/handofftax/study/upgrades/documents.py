"""Upgrades of the JSON documents in a study."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import sqlite3

_MERGED_CODES = {
    "already_compacted": "cost_only",
    "same_steps": "cost_only",
    "reasoning_used_cap": "capped",
    "repetition": "malformed_output",
    "cached_counted_twice": "settled",
    "constant_column": "no_curve",
    "no_load": "no_curve",
    "nothing_to_plan": "no_curve",
    "two_levels": "no_curve",
    "few_episodes": "few_runs",
    "few_problems": "few_runs",
    "few_samples": "few_runs",
    "file_skipped": "left_out",
    "incomplete": "left_out",
    "scores_unused": "left_out",
    "unfinished": "left_out",
    "unused_notes": "failed_notes",
    "unpriced": "no_price",
    "never_reached": "no_handoff",
    "one_step": "no_handoff",
    "too_short": "no_handoff",
    "cap_ignored": "billed_past_cap",
}
_DROPPED_CODES = ("stated_tax", "tax_clipped", "thresholds", "unused_columns")
_BACKEND_SENTENCE = "held to the backend that answered first: "


def upgrade_documents(db: sqlite3.Connection, version: int) -> None:
    """Bring the documents up to `version`, whose tables the study has just been given."""
    if version != 3:
        return
    routes: set[str] = set()
    for number, kind, name, text in db.execute("SELECT rowid, * FROM documents").fetchall():
        if kind.startswith("tune:") and kind.endswith(("/run", "/round")):
            continue
        body = json.loads(text)
        routes |= _routes_of(kind, name, body)
        # A tuning's cases are the user's own JSON, and may look like anything.
        body = body if (kind, name) == ("tune:", "setup") else _upgraded(kind, name, with_todays_codes(body))
        db.execute("UPDATE documents SET body = ? WHERE rowid = ?", (json.dumps(body), number))
    db.executemany(
        "INSERT INTO documents VALUES ('evidence', ?, 'true')", [(route,) for route in sorted(routes)]
    )


def with_todays_codes(value: Any) -> Any:
    """Return JSON with each warning under today's code, and without those that are no longer given."""
    if isinstance(value, list):
        return [
            with_todays_codes(each)
            for each in value
            if not (_is_warning(each) and each["code"] in _DROPPED_CODES)
        ]
    if _is_warning(value):
        return value | {"code": _MERGED_CODES.get(value["code"], value["code"])}
    return {key: with_todays_codes(each) for key, each in value.items()} if isinstance(value, dict) else value


def _is_warning(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"code", "message"} and isinstance(value["code"], str)


def _routes_of(kind: str, name: str, body: Any) -> set[str]:
    """Tell from a document which evidence an older study holds, since it did not say."""
    if kind == "fit":
        parts, summary = body["parts"], body["summary"]
        is_traced = parts.get("advice") or (parts.get("runs") and summary.get("workload"))
        is_only_traced = is_traced and not (summary.get("observations") or "tax" in parts)
        return (
            {"transcripts"}
            if is_only_traced and parts.get("advice")
            else {"tables", *(["transcripts"] if is_traced else [])}
        )
    if kind == "configuration":
        return {"steps"} if body.get("aim") else set()
    if kind.endswith("/probe"):
        return {"records" if body["independent"] else "steps"}
    return {"agent"} if (kind, name) == ("tune:", "setup") else set()


def _upgraded(kind: str, name: str, body: Any) -> Any:
    if kind == "configuration" and body.get("info"):
        settled = body["info"].get("settled", {})
        settled.update({field: how.removeprefix(_BACKEND_SENTENCE) for field, how in settled.items()})
    elif kind.endswith("/advice") and name == "goal" and body.get("margin") == 1:
        body["margin"] = None  # One point was the default, which is now the absence of a margin.
    elif kind.endswith("/trial/forecast"):
        body["cost"] = {"prompt_tokens": body.get("tokens_per_episode", 0)}
    elif kind == "tune:forecast":
        body["cost"] = {key: body[key] for key in ("calls", "prompt_tokens", "output_tokens", "usd")}
        body["forecasts"] = [
            {"success": rate, "step_accuracy": {end: (rate[end] or 0) ** (1 / body["depth"]) for end in rate}}
            for rate in body["success"]
        ]
    elif kind == "tune:trial":
        body["of_agent"] = True
    elif kind == "fit":
        for row in body["summary"].get("thresholds", ()):
            row.setdefault("saving_low", row["saving"])
            row.setdefault("saving_high", row["saving"])
        if body["summary"].get("workload"):
            body["parts"]["traced"] = True
    return body
