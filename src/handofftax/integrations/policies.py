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
    """Load a policy from a `Policy`, a dict, JSON text or a file, or else from HANDOFFTAX_POLICY."""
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
    """Return whether a policy's reset only keeps records apart, and its point is how each is answered."""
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


def require_adaptable(policy: Policy) -> None:
    """Raise an error that names the part of a policy which no adapter can carry out, if it has one."""
    if policy.handoff == "state":
        raise BadInput(
            "Strategy 'state' needs a task that can write its own state. "
            "An agent's messages can be compacted by 'note', 'reset' or 'mask'."
        )
    if policy.ensemble:
        cause = (
            "It takes every sample from the agent's own model. `handofftax run` applies all of the policy."
        )
    elif policy.batch:
        cause = "It sees one request at a time. `handofftax run` puts several records into a call."
    else:
        cause = "Set that on your agent's own model, and give the adapter the policy without it."
    if parts := unapplied(policy):
        raise BadInput(f"An adapter cannot apply this policy's {', '.join(parts)}. {cause}", "not_applicable")
