"""A policy in a few words."""

from handofftax.core.policy import Policy

VERIFIERS = {"self": "a self-check", "fresh": "a fresh verifier"}


def describe(policy: Policy) -> str:
    if not policy.hands_off:
        parts = [] if policy.branches else ["one agent"]
    elif policy.batch and policy.chunk == policy.batch and policy.handoff == "reset":
        parts = []
    else:
        verb = {"note": "hand off", "reset": "reset", "mask": "mask", "state": "pass state"}[policy.handoff]
        every = "every step" if policy.chunk == 1 else f"every {policy.chunk} steps"
        parts = [f"{verb} {every}" if policy.chunk else f"{verb} at {policy.compact_at_tokens:,} tokens"]
        if policy.handoff == "note":
            parts.append(f"{policy.note_tokens}-token note")
    extras = {
        "an agent a branch": policy.branches,
        f"best of {policy.votes} by a selector": policy.vote_rule == "selector",
        f"a majority of {policy.votes}": policy.vote_rule == "majority",
        f"{policy.votes} votes": policy.votes and policy.vote_rule in (None, "plurality"),
        f"ahead by {policy.ahead_by}": policy.ahead_by,
        f"from {len(policy.ensemble or ())} models": policy.ensemble,
        f"{policy.verify} verifier": policy.verify,
        f"{policy.batch} records a call": policy.batch,
        f"thinking {policy.thinking}": policy.thinking,
    }
    return ", ".join([*parts, *(words for words, given in extras.items() if given)])


def rule_name(policy: Policy) -> str:
    """How a step is decided, whatever the handoffs."""
    parts = {
        f"best of {policy.votes} by a selector": policy.vote_rule == "selector",
        f"{policy.votes} votes": policy.votes and policy.vote_rule != "selector",
        f"first ahead by {policy.ahead_by}": policy.ahead_by,
        f"from {len(policy.ensemble or ())} models": policy.ensemble,
        f"{policy.batch} records a call": policy.batch,
        f"{policy.thinking} effort": isinstance(policy.thinking, str),
        f"thinking for {policy.thinking} tokens": isinstance(policy.thinking, int),
        VERIFIERS.get(policy.verify or "", ""): policy.verify,
    }
    return " ".join(words for words, given in parts.items() if given) or "one plain call"
