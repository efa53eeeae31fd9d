"""A world as a model. It learns the right reply from the request's tag, and fails as the world says."""

from __future__ import annotations

import math
from dataclasses import dataclass

from handofftax.core.calls import ModelInfo, ModelSettings, Reply, Request, Tag, WindowReached
from handofftax.core.errors import BadInput
from handofftax.core.messages import CHARACTERS_PER_TOKEN, estimate_tokens
from handofftax.core.usage import Usage
from handofftax.models.simulator.catalogue import WORLDS
from handofftax.models.simulator.luck import difficulty, luck
from handofftax.models.simulator.world import World

_FILLER = " Nothing else is open."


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
        load = sum(estimate_tokens(message.content) for message in request.messages)
        if self.window is not None and load > self.window:
            raise WindowReached(self.window)
        return load

    def loss(self, request: Request, load: int) -> float:
        """Nats that this call loses, its episode's difficulty included."""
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
            ).item()
        return loss * difficulty(self.seed, request.key.episode, self.world.difficulty_variance)

    def reply(self, request: Request, load: int, *, right: bool) -> Reply:
        tag = _tag(request)
        text = tag.right if right else tag.wrong
        if request.key.kind == "note" and (tag.facts or {}).get("sized", True):
            text = _padded(text, self.world.note(tag.note_tokens).produced)
        return Reply(text=text, usage=Usage(load, estimate_tokens(text)), served_by="simulator")


def open_simulator(settings: ModelSettings) -> tuple[Simulator, ModelInfo]:
    """The model for `sim/WORLD`."""
    name = settings.name.removeprefix("sim/")
    if name not in WORLDS:
        raise BadInput(f"There is no simulated world {name!r}. The worlds are: {', '.join(WORLDS)}.")
    return Simulator(WORLDS[name], settings.seed, settings.window), ModelInfo(window=settings.window)


def _tag(request: Request) -> Tag:
    if request.tag is None:
        raise BadInput("A simulated model can only play a task whose steps have a target or sample replies.")
    return request.tag


def _padded(note: str, tokens: int) -> str:
    """A longer note is left whole, since its check may read any part of it."""
    missing = tokens * CHARACTERS_PER_TOKEN - len(note) - 1
    if missing <= 0:
        return note
    return f"{note}\n{(_FILLER * (missing // len(_FILLER) + 1))[1:missing]}."
