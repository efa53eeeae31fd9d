"""One cut: the next few actions from the full history, from each way of handing off, and behind padding.

Each action is asked for after the recorded ones before it, so no tool is ever run.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from handofftax.advice.bill import USUAL_CACHE
from handofftax.core.calls import CallKey, Model, Reply, Request, Tag, WindowReached
from handofftax.core.handoff.engine import Engine, Prompt, drive_async
from handofftax.core.handoff.notes import NoteCall, as_note
from handofftax.core.handoff.splice import Memory
from handofftax.core.handoff.turns import OWN_MESSAGES
from handofftax.core.messages import Message
from handofftax.core.policy import Policy
from handofftax.routes.transcripts.replay.design import CutRequests, ReplayDesign, start_of_work
from handofftax.routes.transcripts.replay.estimate import Continuation, ReplayedCut
from handofftax.routes.transcripts.replay.findings import ChangedAction
from handofftax.study.runner import design_name
from handofftax.tasks.recorded.actions import agrees, fetches_again, literals

_RECORDED = "recorded"
_SIMULATED_MISTAKE = "CALL: a_simulated_mistake {}"


@dataclass
class Replayer:
    design: ReplayDesign
    model: Model
    max_output_tokens: int
    thinking_tokens: int = 0
    asked: Callable[[], None] = lambda: None
    _done: dict[tuple[int, int], ReplayedCut] = field(default_factory=dict)

    @property
    def cuts(self) -> list[ReplayedCut]:
        return [self._done[key] for key in sorted(self._done)]

    async def run(self, piece: CutRequests, ways: Sequence[Policy]) -> None:
        """Replay one cut. A cut that meets the window is left out, and so is its padding."""
        key = piece.number, piece.cut
        cut = _Cut(self.design, *key, self.model, self.max_output_tokens, self.thinking_tokens, self.asked)
        with suppress(WindowReached):
            if not piece.padded:
                self._done[key] = await cut.compare(ways)
            elif key in self._done:
                await cut.pad(self._done[key])


@dataclass
class _Cut:
    design: ReplayDesign
    number: int
    """The number of the script."""
    cut: int
    """The number of the first action after it, from 0."""
    model: Model
    max_output_tokens: int
    thinking_tokens: int
    asked: Callable[[], None]

    def __post_init__(self) -> None:
        self._script = script = self.design.scripts[self.number]
        self._history = script.messages[: script.actions[self.cut]]

    async def compare(self, ways: Sequence[Policy]) -> ReplayedCut:
        script = self._script
        if script.loads[len(self._history)] >= USUAL_CACHE.shortest:
            # Notes and actions all extend this prompt, and some providers cache only where a prompt ended.
            await self._ask(_RECORDED, self.cut - 1, script.messages[: script.actions[self.cut - 1]])
        replayed = ReplayedCut(script.run, await self._continue(_RECORDED, self._history))
        handed = {way: await self._hand_off(way) for way in ways}
        for way, (prompt, note) in handed.items():
            if prompt.note_failure:
                replayed.failed_notes.add(way)
            elif prompt.tail is not None:
                with suppress(WindowReached):
                    replayed.handoffs[way] = await self._continue(
                        _name(way), tuple(prompt.messages), (way, note, replayed.full)
                    )
        return replayed

    async def pad(self, replayed: ReplayedCut) -> None:
        start = start_of_work(self._script)
        for size, padding in self.design.paddings(self.number).items():
            padded = (*self._history[:start], *padding, *self._history[start:])
            replayed.padded[size] = await self._continue(f"padded={size}", padded)

    async def _hand_off(self, way: Policy) -> tuple[Prompt[Message], str]:
        notes: list[str] = []

        async def write(call: NoteCall[Message]) -> Reply | Exception:
            # Ways that differ only in their tail share a note.
            key = CallKey(_name(replace(way, keep_recent=0)), self.number, self.cut, "note", len(notes))
            notes.append("")
            request = Request(
                key=key,
                messages=tuple(call.messages),
                tools=self._script.tools if call.with_tools else (),
                max_output_tokens=call.max_tokens + self.thinking_tokens,
                model=way.note_model,
                tag=Tag(right="The work so far.", wrong="The work so far.", note_tokens=way.note_tokens),
            )
            try:
                reply = as_note(await self.model(request))
            except WindowReached as error:
                return error
            notes[-1] = reply.text
            return reply

        engine = Engine(OWN_MESSAGES, replace(way, chunk=1), self._script.keep_first)
        turns = [OWN_MESSAGES.read(message) for message in self._history]
        return await drive_async(engine.prepare(self._history, turns, Memory(), 0), write), "".join(
            notes[-1:]
        )

    async def _continue(
        self, design: str, start: tuple[Message, ...], handoff: tuple[Policy, str, Continuation] | None = None
    ) -> Continuation:
        script, after, way = self._script, Continuation(), handoff and handoff[0]
        lacked: set[str] = set()
        for ahead, place in enumerate(script.actions[self.cut : self.cut + self.design.lookahead]):
            messages, recorded = start + script.messages[len(self._history) : place], script.messages[place]
            reply = await self._ask(design, self.cut + ahead, messages, way)
            action = Message("assistant", reply.text, reply.tool_calls)
            differs = reply.finish != "stop" or not agrees(action, recorded, script.tools)
            reread = differs and fetches_again(action, script.messages[script.opening : place])
            after.load = after.load or reply.usage.prompt_tokens
            after.differs.append(differs)
            after.reread.append(reread)
            # The recording has by now shown it a fact that it went without, and would still be without.
            its_own = handoff is not None and not handoff[2].differs[ahead]
            after.leaked.append(its_own and not differs and bool(lacked & literals(recorded)))
            if handoff and its_own and differs:
                if not reread:
                    seen = " ".join(message.text for message in messages).casefold()
                    lacked |= {literal for literal in literals(recorded) if literal not in seen}
                after.example = after.example or ChangedAction(
                    policy=handoff[0], note=handoff[1], recorded=recorded.shown, action=action.shown
                )
        return after

    async def _ask(
        self, design: str, action: int, messages: tuple[Message, ...], way: Policy | None = None
    ) -> Reply:
        tag = Tag(right=self._script.messages[self._script.actions[action]].shown, wrong=_SIMULATED_MISTAKE)
        if way is not None:
            position = action - self.cut + 1
            tag = replace(tag, position=position, generation=1, chunk=self.cut, note_tokens=way.note_tokens)
        request = Request(
            key=CallKey(design if way is None else f"{design} cut={self.cut}", self.number, action),
            messages=messages,
            tools=self._script.tools,
            max_output_tokens=self.max_output_tokens + self.thinking_tokens,
            tag=tag,
        )
        reply = await self.model(request)
        self.asked()
        return reply


def _name(way: Policy) -> str:
    return design_name(replace(way, chunk=1)).removeprefix("chunk=1 ")
