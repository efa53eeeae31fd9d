"""Worlds whose truth is known, played as a model. They prove the method, and are never a result.

The model learns the right reply from the request's tag, and fails as its world says.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from random import Random
from typing import Any

from msgspec.structs import replace

from handofftax.core.calls import ModelInfo, ModelSettings, Reply, Request, Tag, WindowReached
from handofftax.core.errors import BadInput
from handofftax.core.messages import CALL_LABEL, CHARACTERS_PER_TOKEN, ToolCall, estimate_tokens, tools_text
from handofftax.core.usage import Usage
from handofftax.models.simulator.catalogue import REDUNDANT_WORLDS, WORLDS
from handofftax.models.simulator.world import EFFORTS, SamplingTraits, World, difficulty, luck

_FILLER = " Nothing else is open."
_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")
_PLAIN = SamplingTraits()


@dataclass(frozen=True)
class Simulator:
    world: World
    seed: int = 0
    window: int | None = None

    async def __call__(self, request: Request, /) -> Reply:
        load, key = self.load(request), request.key
        chance = luck(self.seed, key.design, key.episode, key.step, key.kind, key.sample)
        return self.reply(request, load, right=chance < math.exp(-self.loss(request, load)))

    def load(self, request: Request) -> int:
        load = sum(estimate_tokens(message.text) for message in request.messages)
        load += estimate_tokens(tools_text(request.tools))
        if self.window is not None and load > self.window:
            raise WindowReached(self.window)
        return load

    def loss(self, request: Request, load: int) -> float:
        """Return the nats that this call loses, its episode's difficulty included."""
        tag = _tag(request)
        if request.key.kind == "note":
            loss = self.world.note(tag.note_tokens).check_loss
        else:
            loss = self.world.step_loss(
                load,
                step=request.key.step,
                position=tag.position,
                generation=tag.generation,
                chunk=tag.chunk,
                note_tokens=tag.note_tokens,
                errors=tag.errors,
            ).item() + self.world.loss_apart(tag.unseen_branches, merges=tag.merges)
        return loss * difficulty(self.seed, request.key.episode, self.world.difficulty_variance)

    def reply(self, request: Request, load: int, *, right: bool) -> Reply:
        tag = _tag(request)
        text = tag.right if right else tag.wrong
        if request.key.kind == "note" and (tag.facts or {}).get("sized", True):
            text = _padded(text, self.world.note(tag.note_tokens).produced)
        return Reply(text=text, usage=Usage(load, estimate_tokens(text)), served_by="simulator")


def _tag(request: Request) -> Tag:
    if request.tag is None:
        raise BadInput("A simulated model can only play a task whose steps have a target or sample replies.")
    return request.tag


def _padded(note: str, tokens: int) -> str:
    """Pad a note to its length. A longer one is left whole, since its check may read any part of it."""
    missing = tokens * CHARACTERS_PER_TOKEN - len(note) - 1
    if missing <= 0:
        return note
    return f"{note}\n{(_FILLER * (missing // len(_FILLER) + 1))[1:missing]}."


@dataclass
class RedundantSimulator:
    """A simulator that can also be sampled again, think, verify, select and answer a batch.

    Notes, and a plain world's plain steps, are left to the simulator that it wraps.
    """

    plain: Simulator
    traits: SamplingTraits = _PLAIN
    name: str = ""
    """Worlds of different names share no shocks, as the models of a mixed ensemble might not."""
    thinking: int | str | None = None
    _last: tuple[object, tuple[float, float]] = field(default=(None, (0.0, 0.0)), init=False, repr=False)

    async def __call__(self, request: Request, /) -> Reply:
        reply = await self._in_words(request)
        if not request.tools or CALL_LABEL not in reply.text:
            return reply
        words, *lines = f"\n{reply.text}".split(f"\n{CALL_LABEL}")
        calls = (ToolCall(f"c{request.key.step}_{n}", *line.split(" ", 1)) for n, line in enumerate(lines))
        return replace(reply, text=words.strip(), tool_calls=tuple(calls))

    async def _in_words(self, request: Request) -> Reply:
        key, tag = request.key, request.tag
        if tag is None or key.kind == "note":
            return await self.plain(request)
        once = key.kind == "step" and not (key.sample or tag.facts or request.model)
        if once and self.traits is _PLAIN and request.thinking is None:
            return await self.plain(request)

        load, thought = self.plain.load(request), self._thinking_tokens(request)
        facts: Mapping[str, Any] = tag.facts or {}
        if "position" in facts:
            text = self._verdict(request, facts["position"], load, right=facts["reviewed"] == tag.right)
        elif "candidates" in facts:
            text = self._choice(request, [candidate == tag.right for candidate in facts["candidates"]])
        elif "records" in facts:
            text = self._batch(request, tag, load, thought, facts["records"])
        elif facts.get("reviewed", tag.right) != tag.right and self._chance(
            request, "again", self.traits.retry_repeats
        ):
            text = facts["reviewed"]
        else:
            text = self._attempt(request, tag, load, thought)
        return Reply(
            text=text,
            usage=Usage(load, estimate_tokens(text) + thought, reasoning_tokens=thought or None),
            served_by="simulator",
        )

    def _thinking_tokens(self, request: Request) -> int:
        if self.traits.thinking is None:
            return 0
        asked = self.thinking if request.thinking is None else request.thinking
        if not isinstance(asked, str):
            return self.traits.usual_thinking if asked is None else asked
        if asked not in EFFORTS:
            raise BadInput(f"A simulated model knows the efforts {', '.join(EFFORTS)}, and not {asked!r}.")
        return EFFORTS[asked]

    def _luck(self, request: Request, *names: str) -> float:
        key = request.key
        return luck(self.plain.seed, key.design, key.episode, key.step, key.kind, key.sample, *names)

    def _chance(self, request: Request, name: str, probability: float) -> bool:
        return probability > 0 and self._luck(request, name) < probability

    def _losses(self, request: Request, tag: Tag, load: int) -> tuple[float, float]:
        """Return the nats lost by this sample alone, and those lost to the note that all samples share."""
        asked = (request.key.episode, request.key.step, load, tag)
        if asked != self._last[0]:
            whole = self.plain.loss(request, load)
            own = self.plain.loss(replace(request, tag=replace(tag, chunk=0)), load) if tag.chunk else whole
            self._last = (asked, (min(own, whole), max(0.0, whole - own)))
        return self._last[1]

    def _attempt(self, request: Request, tag: Tag, load: int, thought: int, more_loss: float = 0.0) -> str:
        traits, key, seed = self.traits, request.key, self.plain.seed
        own, shared = self._losses(request, tag, load)
        right = math.exp(-own - more_loss) * (1 - traits.thinking(thought) if traits.thinking else 1)
        chance = self._luck(request)
        if shared:
            # The first sample's luck decides, so that it fails just as it does in the plain simulator.
            first = luck(seed, key.design, key.episode, key.step, "step", 0)
            if first >= math.exp(-shared):
                return tag.wrong
            chance = first / math.exp(-shared) if (key.kind, key.sample) == ("step", 0) else chance
        if traits.correlation and 0 < right < 1:
            common = luck(seed, self.name, key.episode, key.step, "common")
            if traits.law == "beta":
                size = 1 / traits.correlation - 1
                right = Random(common).betavariate(right * size, (1 - right) * size)
            elif common < traits.correlation:
                return tag.right if common / traits.correlation < right else tag.wrong
        return tag.right if chance < right else self._mistake(request, tag)

    def _mistake(self, request: Request, tag: Tag) -> str:
        if self._chance(request, "malformed", self.traits.malformed):
            return ""
        which = int(self._luck(request, "which") * self.traits.wrong_answers)
        if not which:
            return tag.wrong
        other, changed = _LAST_NUMBER.subn(lambda found: f"{which}00{found[0]}", tag.wrong)
        return other if changed else f"{tag.wrong} {which}"

    def _verdict(self, request: Request, position: str, load: int, *, right: bool) -> str:
        alarm = self.traits.false_alarms if right else self.traits.recall(position, load)
        return "VERDICT: WRONG" if self._chance(request, "alarm", alarm) else "VERDICT: RIGHT"

    def _choice(self, request: Request, right: list[bool]) -> str:
        finds = any(right) and self._chance(request, "finds", self.traits.selector_recall)
        return f"CHOICE: {right.index(finds) + 1 if finds in right else 1}"

    def _batch(
        self, request: Request, tag: Tag, load: int, thought: int, records: list[tuple[str, str]]
    ) -> str:
        others, lines = len(records) - 1, []
        for place, (right, wrong) in enumerate(records):
            alone = replace(request, key=replace(request.key, step=request.key.step + place))
            if not self._chance(alone, "left out", self.traits.left_out * others):
                own = replace(tag, right=right, wrong=wrong, facts=None)
                text = self._attempt(
                    replace(alone, tag=own), own, load, thought, self.traits.batch_loss * others
                )
                lines.append(f"RECORD {place + 1}:\n{text}")
        return "\n".join(lines)


def open_simulator(settings: ModelSettings) -> tuple[RedundantSimulator, ModelInfo]:
    """Open the model for `sim/WORLD`."""
    name = settings.name.removeprefix("sim/")
    if name in REDUNDANT_WORLDS:
        world, traits = REDUNDANT_WORLDS[name]
    elif name in WORLDS:
        world, traits = WORLDS[name], _PLAIN
    else:
        known = ", ".join([*WORLDS, *REDUNDANT_WORLDS])
        raise BadInput(f"There is no simulated world {name!r}. The worlds are: {known}.")
    plain = Simulator(world, settings.seed, settings.window)
    return RedundantSimulator(plain, traits, name, settings.thinking), ModelInfo(window=settings.window)
