"""What a run will cost. The policy is played on some of the task, against replies like a study's stored ones.

So batches, races, retries and notes are counted by the code that will make them, and nothing is sent.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from random import Random
from statistics import fmean

from handofftax.advice.replay import EqualSteps
from handofftax.core.calls import Reply, Request
from handofftax.core.messages import CHARACTERS_PER_TOKEN, estimate_tokens, tools_text
from handofftax.core.policy import Assignment, Policy
from handofftax.core.usage import Usage
from handofftax.measuring.run.earlier_calls import THINKING, EarlierCalls, rough_size, unmeasured
from handofftax.measuring.run.samples import StoredSample, StoredSteps
from handofftax.study.dry_run import DryRun, expected_outlay, guess_sizes
from handofftax.study.session import JobSetup
from handofftax.tasks import grading
from handofftax.tasks.agent.chain import run_chain
from handofftax.tasks.agent.conversation import ALONE, Caller
from handofftax.tasks.agent.judge import is_judged
from handofftax.tasks.base import Step

_STEPS_PLAYED = 3000
_FEWEST_EPISODES = 40
_SHORT_REPLY_TOKENS = 8


async def outlay_of(setup: JobSetup, assignments: Sequence[Assignment], known: EarlierCalls | None) -> DryRun:
    task, policy = setup.task, assignments[0].policy
    if "content" not in task.settings:
        outlay = expected_outlay(assignments, task, _sizes(setup, known), setup.configuration.prices)
        return dataclasses.replace(outlay, remark=_remark(known, unmeasured(policy)))
    lengths = [task.steps_in(each.episode, each.depth) for each in assignments]
    count = min(len(assignments), max(_FEWEST_EPISODES, math.ceil(_STEPS_PLAYED / fmean(lengths))))
    # Evenly spaced, since a file may be sorted by length.
    played = [int((place + 0.5) * len(assignments) / count) for place in range(count)]
    model = _StandIn(setup, policy, known or _guess(setup, assignments[0]))
    caller = Caller(
        model=model,
        design="",
        episode=0,
        max_output_tokens=setup.configuration.settings.max_output_tokens,
        prefill=False,
        skips_oversize=task.independent,
        check="answer",
    )
    for index in played:
        episode = task.episode(assignments[index].episode, lengths[index])
        episode = dataclasses.replace(episode, steps=[_ungraded(step) for step in episode.steps])
        model.drawn.clear()
        await run_chain(episode, policy, lengths[index], caller, lambda _: None)
    scale = sum(lengths) / sum(lengths[index] for index in played)
    return DryRun(
        calls=round(scale * model.calls),
        prompt_tokens=round(scale * model.prompt_tokens),
        output_tokens=round(scale * model.output_tokens),
        usd=None if setup.configuration.prices is None else scale * model.usd,
        remark=_remark(known, model.known.unknown),
    )


def _remark(known: EarlierCalls | None, unknown: Sequence[str]) -> str:
    if known is None:
        basis = "No study of this work was found, so replies are taken to be short"
    else:
        basis = f"Replies are taken to be like {known.calls:,} in {known.source}"
    if not unknown:
        return f"{basis}." if known else f"{basis}. A small run with --episodes 5 would show their length."
    gap = f"It is not known {' or '.join(unknown)}, so expect more."
    return f"{basis}. {gap} A small run with --episodes 5 would show."


def _sizes(setup: JobSetup, known: EarlierCalls | None) -> EqualSteps:
    """Estimate the sizes of a task whose steps are made by code, which cannot be given made-up replies."""
    sizes = guess_sizes(setup.task)
    if known is None:
        return sizes
    replies = [own[0] for own in known.steps]
    said = fmean(each.characters for each in replies) / CHARACTERS_PER_TOKEN
    step = sizes.step_tokens - sizes.output_tokens + said
    scale = known.prompt_scale
    return EqualSteps(scale * sizes.base_tokens, scale * step, fmean(each.output_tokens for each in replies))


def _guess(setup: JobSetup, assignment: Assignment) -> EarlierCalls:
    """Guess at the calls, with replies no longer than the right answer."""
    steps = setup.task.episode(assignment.episode, assignment.depth).steps
    replies = [grading.samples(step)[0] for step in steps]
    samples = [[StoredSample(0, len(reply), estimate_tokens(reply))] for reply in replies]
    return EarlierCalls(steps=samples, unknown=tuple(unmeasured(assignment.policy)))


def _ungraded(step: Step) -> Step:
    """Return a step on which the user's grader is never run, though a judge's calls are counted."""
    if is_judged(step):
        return dataclasses.replace(step, target=f"is {grading.as_text(step.target)}", options=())
    return dataclasses.replace(
        step, target=None, grade=None, grader=None, answer=grading.answer_line, options=()
    )


@dataclass
class _StandIn:
    """A model that answers each step as a stored step was answered, and adds up the bill."""

    setup: JobSetup
    policy: Policy
    known: EarlierCalls
    calls: float = 0.0
    prompt_tokens: float = 0.0
    output_tokens: float = 0.0
    usd: float = 0.0
    drawn: dict[int, tuple[list[StoredSample], Iterator[StoredSample]]] = field(default_factory=dict)
    """For each of this episode's steps: its samples so far, and those to come."""

    def __post_init__(self) -> None:
        self._random, self._turns, self._stored = Random(0), itertools.count(), StoredSteps(self.known.steps)
        self._prices_of = cache(self.setup.prices_of)
        # A budget for thinking that no stored call had is taken to be used up.
        level = self.policy.thinking
        self._thought = level if isinstance(level, int) and THINKING in self.known.unknown else 0

    async def __call__(self, request: Request, /) -> Reply:
        known, key = self.known, request.key
        text, output = self._reply(request)
        prompt = known.prompt_scale * (
            rough_size(request.messages) + estimate_tokens(tools_text(request.tools))
        )
        cached = prompt * known.cached_share[key.sample > 0]
        if self.setup.task.independent and not key.sample:
            # What records share is their instructions, however many are in a call.
            cached = min(prompt, known.cached_first)
        again = known.asked_again if key.kind == "step" and self.setup.configuration.raises_cap else 0.0
        times, written = 1 + again, output + again * known.output_asked_again
        self.calls += times
        self.prompt_tokens += times * prompt
        self.output_tokens += written
        if prices := self._prices_of(request.model):
            self.usd += prices.cost(times * prompt, written, times * cached)
        return Reply(text=text, usage=Usage(round(prompt), round(output)), served_by="simulator")

    def _reply(self, request: Request) -> tuple[str, float]:
        kind, known = request.key.kind.partition(" ")[0], self.known
        if kind == "note":
            tokens = known.outputs.get(kind, self.policy.note_tokens)
            return "x" * CHARACTERS_PER_TOKEN * round(min(tokens, self.policy.note_tokens)), tokens
        if kind not in ("step", "retry"):
            rejects = kind == "verify" and self._random.random() < known.rejected
            verdict = "VERDICT: WRONG" if rejects else "VERDICT: RIGHT"
            return verdict, known.outputs.get(kind, _SHORT_REPLY_TOKENS)
        records = request.tag.facts.get("records") if request.tag and request.tag.facts else None
        count = len(records) if isinstance(records, list) else 1
        samples = [self._sample(request.key.step + place, request.key.sample) for place in range(count)]
        if request.key.design.endswith(ALONE):
            samples = [each._replace(ballot=each.ballot or 0) for each in samples]
        texts = [
            "" if each.ballot is None else f"\nANSWER: {each.ballot}".rjust(each.characters, "x")
            for each in samples
        ]
        output = sum(each.output_tokens for each in samples) + self._thought
        if count == 1:
            return texts[0], output
        headings = 0 if known.batched else count * estimate_tokens("RECORD 10:\n")
        return "\n".join(f"RECORD {n}:\n{text}" for n, text in enumerate(texts, 1)), output + headings

    def _sample(self, step: int, number: int) -> StoredSample:
        if step not in self.drawn:
            self.drawn[step] = [], self._stored.samples(next(self._turns), self._random)
        drawn, more = self.drawn[step]
        drawn += itertools.islice(more, max(0, number + 1 - len(drawn)))
        return drawn[number]
