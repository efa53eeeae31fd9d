"""A policy in a few words."""

import json
from collections.abc import Iterable, Iterator

from handofftax.core.handoff import NOTE_PROMPTS
from handofftax.core.policy import Policy

VERIFIERS = {"self": "a self-check", "fresh": "a fresh verifier"}
_LONGEST_QUOTATION = 32
_NAME_OF_PROMPT = {prompt: name for name, prompt in NOTE_PROMPTS.items()}


def describe(policy: Policy) -> str:
    if not policy.hands_off:
        parts = [] if policy.is_own_design else ["one agent"]
    elif policy.batch and policy.chunk == policy.batch and policy.handoff == "reset":
        parts = []
    else:
        verb = {"note": "hand off", "reset": "reset", "mask": "mask", "state": "pass state"}[policy.handoff]
        every = "every step" if policy.chunk == 1 else f"every {policy.chunk} steps"
        parts = [f"{verb} {every}" if policy.chunk else f"{verb} at {policy.compact_at_tokens:,} tokens"]
        if policy.handoff == "note":
            parts.append(f"{policy.note_tokens}-token note")
    own = policy.name or _options_words(policy)
    first = (own, "an agent for each branch" if policy.branches else "")
    return ", ".join([*filter(None, first), *parts, *_rule_parts(policy)])


def _rule_parts(policy: Policy) -> list[str]:
    """Return the words for each thing that the policy adds to one plain call."""
    parts = {
        f"{policy.batch} records a call": policy.batch,
        f"{policy.thinking} thinking effort": isinstance(policy.thinking, str),
        f"{policy.thinking} thinking tokens": isinstance(policy.thinking, int),
        f"the model's pick of {policy.votes} samples": policy.vote_rule == "selector",
        f"a majority of {policy.votes} votes": policy.vote_rule == "majority",
        f"{policy.votes} votes": policy.votes and policy.vote_rule in (None, "plurality"),
        f"votes until one answer leads by {policy.ahead_by}": policy.ahead_by,
        f"from {len(policy.ensemble or ())} models": policy.ensemble,
        VERIFIERS.get(policy.verify or "", ""): policy.verify,
    }
    return [words for words, given in parts.items() if given]


def _options_words(policy: Policy) -> str:
    pairs = (
        f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in (policy.options or {}).items()
    )
    words = " ".join(pairs)
    return words if len(words) <= _LONGEST_QUOTATION else f"{words[: _LONGEST_QUOTATION - 1]}…"


def prompt_names(policies: Iterable[Policy]) -> dict[str, str]:
    """Return a short name for each note prompt of these policies. A user's own prompts are numbered."""
    prompts = sorted(
        {p.note_prompt for p in policies if p.note_prompt and p.hands_off and p.handoff == "note"}
    )
    own = [each for each in prompts if each not in _NAME_OF_PROMPT]
    return {
        each: f"prompt {own.index(each) + 1}" if each in own else f"prompt '{_NAME_OF_PROMPT[each]}'"
        for each in prompts
    }


def prompt_texts(policies: Iterable[Policy], *, ours: bool = False) -> Iterator[str]:
    """Yield the text of each of the user's note prompts after its name, and with `ours` the built-in ones."""
    for prompt, name in prompt_names(policies).items():
        if ours or prompt not in _NAME_OF_PROMPT:
            yield f"{name.capitalize()}: {prompt}"


def told_apart(policies: Iterable[Policy], *, always: bool = True) -> dict[Policy, str]:
    """Return a distinct name for each policy. Unless `always`, note prompts are named only if they differ."""
    every = list(dict.fromkeys(policies))
    chains = [policy for policy in every if policy.hands_off]
    prompts = (
        prompt_names(every)
        if len({p.note_prompt for p in chains if p.handoff == "note"}) > 1 or always
        else {}
    )
    varies = len({policy.keep_recent for policy in chains}) > 1

    def words(policy: Policy) -> str:
        twins = [other for other in every if other.name == policy.name and other.options != policy.options]
        details = {
            f" by {policy.note_model}": policy.note_model,
            f", {prompts.get(policy.note_prompt or '')}": policy.note_prompt in prompts,
            f", keeping {policy.keep_recent}": policy.keep_recent and varies,
            f", {_options_words(policy)}": policy.name and policy.options and twins,
        }
        return describe(policy) + "".join(part for part, given in details.items() if given)

    named = {policy: words(policy) for policy in every}
    alike = {name: [policy for policy in every if named[policy] == name] for name in named.values()}
    return {
        policy: name if len(alike[name]) == 1 else f"{name} ({_what_differs(policy, alike[name])})"
        for policy, name in named.items()
    }


def _what_differs(policy: Policy, alike: list[Policy]) -> str:
    fields = [
        name
        for name in Policy.__struct_fields__
        if any(getattr(p, name) != getattr(policy, name) for p in alike)
    ]
    return ", ".join(f"{name} {json.dumps(getattr(policy, name), ensure_ascii=False)}" for name in fields)


def rule_name(policy: Policy) -> str:
    """Return the words for how the policy decides a step, whatever its handoffs are."""
    return ", ".join(_rule_parts(policy)) or "one plain call"


def way(policy: Policy) -> str:
    """Return the words for a policy on independent records."""
    return describe(policy).replace("reset every step", "one record a call")
