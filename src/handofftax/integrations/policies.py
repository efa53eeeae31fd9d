"""Where an adapter's policy comes from, and which parts of it an adapter can apply."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from handofftax.core.errors import BadArgument, BadInput
from handofftax.core.policy import Policy
from handofftax.data import files

POLICY_VARIABLE = "HANDOFFTAX_POLICY"

PolicySource: TypeAlias = Policy | Mapping[str, Any] | str | os.PathLike[str] | None

COMPACTING = (
    *("chunk", "compact_at_tokens", "note_tokens", "strategy"),
    *("note_prompt", "note_model", "keep_recent"),
)
DECIDING = ("votes", "vote_rule", "ahead_by", "verify")
_FOR_THE_AGENT = ("version", "name", "options")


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
    return afresh and bool(beyond_compaction(policy))


def beyond_compaction(policy: Policy) -> list[str]:
    """Return the fields of a policy that compaction alone does not apply."""
    fields = policy.to_dict()
    return [
        name for name in fields if name not in (*COMPACTING, *_FOR_THE_AGENT) and fields[name] is not False
    ]


def unapplied(policy: Policy) -> list[str]:
    """Return the fields of a policy that no adapter applies."""
    return [name for name in beyond_compaction(policy) if name not in (*DECIDING, "branches")]


def decides(policy: Policy) -> bool:
    """Return whether a step takes a vote, a race or a verifier."""
    return bool(policy.votes or policy.ahead_by or policy.verify)


def left_out(policy: Policy) -> str | None:
    """Words for the parts of a policy that an adapter leaves to the agent, if it has any."""
    if policy.handoff == "state":
        raise BadInput(
            "Strategy 'state' needs a task that can write its own state. "
            "An agent's messages can be compacted by 'note', 'reset' or 'mask'."
        )
    if policy.ensemble:
        raise BadInput(
            "An adapter takes every sample from the agent's own model, so it cannot apply this policy's "
            "ensemble. `handofftax run` can.",
            "not_applicable",
        )
    if not (parts := unapplied(policy)):
        return None
    purpose = "This policy is for independent records, and `handofftax run` applies all of it. "
    return (purpose if is_for_records(policy) else "") + (
        f"An adapter does not apply this policy's {', '.join(parts)}. "
        "Its forecast holds only if your agent does that itself."
    )
