"""Where an adapter's policy comes from, and which parts of it compaction can apply."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from handofftax.core.errors import BadArgument, BadInput
from handofftax.core.policy import Policy
from handofftax.data import files

POLICY_VARIABLE = "HANDOFFTAX_POLICY"

PolicySource: TypeAlias = Policy | Mapping[str, Any] | str | os.PathLike[str] | None

_APPLIED = {
    "chunk",
    "compact_at_tokens",
    "note_tokens",
    "strategy",
    "note_prompt",
    "note_model",
    "keep_recent",
    "version",
    "name",  # These two are for the agent itself.
    "options",
}


class PolicyWarning(UserWarning):
    """The agent is running, but not quite as its policy says."""


def load_policy(source: PolicySource = None) -> Policy:
    """A policy from a `Policy`, a dict, JSON text or a file; with no source, from HANDOFFTAX_POLICY."""
    origin = "The policy"
    if source is None:
        origin, source = POLICY_VARIABLE, os.environ.get(POLICY_VARIABLE, "").strip()
        if not source:
            raise BadInput(f"No policy: pass one, or set {POLICY_VARIABLE} to its JSON or its file.")
    if isinstance(source, Policy):
        return source
    if isinstance(source, Mapping):
        return files.to_struct(dict(source), Policy, origin)
    if not isinstance(source, str | os.PathLike):
        raise BadArgument(f"A policy is a Policy, a dict, JSON text or a file, not {type(source).__name__}.")
    if isinstance(source, str) and source.lstrip().startswith(("{", "[")):
        return files.parse_struct(source, Policy, origin)
    return files.read_struct(Path(source), Policy)


def is_for_records(policy: Policy) -> bool:
    """Whether its reset only keeps records apart, and its point is how each of them is answered."""
    afresh = policy.handoff == "reset" and policy.chunk == (policy.batch or 1)
    return afresh and not _APPLIED.issuperset(policy.to_dict())


def unapplied(policy: Policy) -> list[str]:
    """Return the fields of a policy that compaction does not apply."""
    return [name for name in policy.to_dict() if name not in _APPLIED]


def left_out(policy: Policy) -> str | None:
    """Words for the parts of a policy that compaction does not apply, if it has any."""
    if policy.handoff == "state":
        raise BadInput(
            "Strategy 'state' needs a task that can write its own state. "
            "An agent's messages can be compacted by 'note', 'reset' or 'mask'."
        )
    if not (parts := unapplied(policy)):
        return None
    purpose = "This policy is for independent records, and `handofftax run` applies all of it. "
    return (purpose if is_for_records(policy) else "") + (
        f"Compaction does not apply this policy's {', '.join(parts)}. "
        "Its forecast holds only if your agent does that itself."
    )
