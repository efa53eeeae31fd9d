"""What a study's stored calls say of the next ones: how prompts are counted, and what replies are like."""

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from handofftax.core.calls import Reply
from handofftax.core.messages import Message, estimate_tokens
from handofftax.core.policy import Policy
from handofftax.core.verifier import verdict_in
from handofftax.measuring.run.samples import StoredSample
from handofftax.study.calls import CallKind
from handofftax.study.store import Study
from handofftax.tasks import grading
from handofftax.tasks.agent.batches import records_in, split_reply
from handofftax.tasks.agent.caps import RAISED
from handofftax.tasks.agent.conversation import ALONE
from handofftax.tasks.agent.judge import JUDGE_KIND
from handofftax.tasks.base import Step
from handofftax.tasks.tools import said

_RECORDS = 1500
_OTHER_CALLS = 200
_TOKENS_PER_MESSAGE = 4
DISAGREEING, REJECTING = "how often samples disagree", "what a verifier rejects"
THINKING = "how long the model thinks"


@dataclass(kw_only=True)
class EarlierCalls:
    steps: list[list[StoredSample]]
    """Each stored step's samples, in the order in which they were drawn."""
    source: str = ""
    calls: int = 0
    batched: bool = False
    prompt_scale: float = 1.0
    """The server's count of a prompt, over `rough_size`."""
    cached_first: float = 0.0
    """The tokens read from the cache by a step's first sample."""
    cached_share: tuple[float, float] = (0.0, 0.0)
    """The share of the prompt that was, for a first sample and for a later one."""
    outputs: dict[str, float] = field(default_factory=dict)
    """The output tokens of a call that is no step, by its kind."""
    rejected: float = 0.0
    """The share of replies that a verifier rejects."""
    asked_again: float = 0.0
    """The calls with a larger cap, for each call of a step."""
    output_asked_again: float = 0.0
    """The mean output of one of those."""
    unknown: tuple[str, ...] = ()
    """What the policy does that no stored call did."""


def rough_size(messages: Sequence[Message]) -> int:
    return sum(estimate_tokens(message.text) + _TOKENS_PER_MESSAGE for message in messages)


def unmeasured(policy: Policy) -> list[str]:
    """Return the parts of a policy whose cost cannot be told without calls."""
    parts = {
        DISAGREEING: policy.ahead_by or policy.vote_rule == "selector",
        REJECTING: policy.verify,
        THINKING: policy.thinking,
    }
    return [words for words, applies in parts.items() if applies]


def earlier_calls_in(study: Study, config: str, policy: Policy, step: Step) -> EarlierCalls | None:
    """Describe the study's calls that are most like the policy's.

    `step` is one of the task's, to read ballots by.
    """
    # What was asked again is forecast from the first replies that called for it.
    every = [kind for kind in study.kinds_of_call(config) if not kind.design.endswith(ALONE)]
    kinds = [kind for kind in every if RAISED not in kind.kind]
    needs_samples = DISAGREEING in unmeasured(policy)

    def distance(kind: CallKind) -> tuple[bool, bool, float]:
        named = dict(re.findall(r"(\w+)=(\S+)", kind.design))
        thinking = kind.kind.partition(" ")[2] or named.get("thinking")
        apart = abs(math.log(int(named.get("batch", 1)) / (policy.batch or 1)))
        return str(thinking) != str(policy.thinking), needs_samples and not kind.repeats, apart

    if not (answers := [kind for kind in kinds if kind.kind == "step" or kind.kind.startswith("thinking ")]):
        return None
    nearest = min(map(distance, answers))
    chosen = [kind for kind in answers if distance(kind) == nearest]
    repeated = needs_samples and not nearest[1]
    steps: list[list[StoredSample]] = []
    firsts, laters, rough, cut_off = [], [], 0, 0
    for call, replies in study.stored_samples(chosen, _RECORDS, repeated=repeated):
        prompt = study.prompt(call)
        count = records_in(prompt[-1].content)
        parts = [split_reply(reply, count) if count > 1 else [reply] for reply in replies]
        steps += [_samples(step, own) for own in zip(*parts, strict=True)]
        firsts.append(replies[0].usage)
        laters += [reply.usage for reply in replies[1:]]
        cut_off += sum(reply.finish == "capped" for reply in replies)
        rough += rough_size(prompt)
        if len(steps) >= _RECORDS:
            break
    if not steps:
        return None
    others = {
        name: [
            replies[0]
            for _, replies in study.stored_samples(
                [each for each in kinds if each.kind.startswith(name)], _OTHER_CALLS
            )
        ]
        for name in (f"verify {policy.verify}", "select", "note", JUDGE_KIND)
    }
    bases = {(kind.job, kind.design, kind.kind + RAISED) for kind in chosen}
    raised = [kind for kind in every if (kind.job, kind.design, kind.kind.rstrip("0123456789")) in bases]
    again = [replies[0] for _, replies in study.stored_samples(raised, _OTHER_CALLS)]
    tries = len(again) / max(1, sum(reply.finish != "capped" for reply in again))
    reviews = others[f"verify {policy.verify}"]
    known = {DISAGREEING: not nearest[1], REJECTING: bool(reviews), THINKING: not nearest[0]}
    shares = [
        sum(each.cached_tokens or 0 for each in used) / max(1, sum(each.prompt_tokens for each in used))
        for used in (firsts, laters or firsts)
    ]
    return EarlierCalls(
        steps=steps,
        source=str(study.folder),
        calls=len(firsts) + len(laters),
        batched=len(steps) > len(firsts),
        prompt_scale=sum(each.prompt_tokens for each in firsts) / rough,
        cached_first=fmean(each.cached_tokens or 0 for each in firsts),
        cached_share=(shares[0], shares[1]),
        outputs={
            name.partition(" ")[0]: fmean(each.usage.output_tokens for each in replies)
            for name, replies in others.items()
            if replies
        },
        asked_again=tries * cut_off / (len(firsts) + len(laters)),
        output_asked_again=fmean(reply.usage.output_tokens for reply in again) if again else 0.0,
        rejected=fmean(verdict_in(each.text) is False for each in reviews) if reviews else 0.0,
        unknown=tuple(words for words in unmeasured(policy) if not known[words]),
    )


def _samples(step: Step, replies: Sequence[Reply]) -> list[StoredSample]:
    seen: list[Hashable] = []
    samples = []
    for reply in replies:
        ballot = grading.ballot_of(step, said(reply)) if reply.finish == "stop" else None
        seen.append(ballot)
        first = next(n for n, each in enumerate(seen) if grading.same_ballot(step.grader, each, ballot))
        samples.append(
            StoredSample(None if ballot is None else first, len(reply.text), reply.usage.output_tokens)
        )
    return samples
