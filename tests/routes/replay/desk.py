"""An agent of known truth, and its recorded runs. It ships an order exactly when it can see the id."""

import json
import re
from dataclasses import dataclass
from hashlib import blake2b
from itertools import chain, islice
from random import Random
from statistics import mean

from handofftax.core.calls import Reply
from handofftax.core.messages import Message, ToolCall
from handofftax.core.usage import Usage
from handofftax.core.wire import chat
from handofftax.data.recordings import Recording
from handofftax.routes.transcripts.replay.cuts import Replayer
from handofftax.routes.transcripts.replay.design import ReplayDesign
from handofftax.routes.transcripts.replay.estimate import findings_of
from handofftax.tasks.builtin.orders import orders
from handofftax.tasks.recorded.scripts import scripts_of
from handofftax.tasks.tools import call_of

KEEPS, HALF, DROPS = (f"NOTE: keep this share of the ids: {share}" for share in (1, 0.5, 0))
_FOUND = re.compile(r'"customer": "([^"]+)", "order_id": "([^"]+)"')


def recorded_runs(count, *, seed=0, depth=24, **sizes):
    task = orders(seed=seed, **sizes)
    for index in range(count):
        episode = task.episode(index, depth)
        messages = [Message("system", episode.system), *episode.examples]
        for number, step in enumerate(islice(episode.steps, depth)):
            call = call_of(step.call, f"t{number}")
            messages += [Message("user", step.input), Message("assistant", "", (call,))]
            messages.append(Message("tool", step.result, tool_call_id=call.id))
        yield Recording(run=str(index), messages=tuple(messages), tools=episode.tools)


def write_runs(path, recordings):
    lines = (
        json.dumps({"messages": chat.encode_messages(each.messages), "tools": chat.encode_tools(each.tools)})
        for each in recordings
    )
    path.write_text("\n".join(lines) + "\n")
    return path


def luck(*names):
    return Random(blake2b(repr(names).encode()).digest()).random()


@dataclass
class Desk:
    refetches: bool = False
    """Without the id it looks the order up again, and does not guess."""
    slips: float = 0.0
    """The mean chance of a wrong action, whatever it can see. Some runs slip far more than others."""
    rots_above: int | None = None
    """The load from which three actions in ten go wrong."""
    seed: int = 0

    def act(self, texts):
        """From the text of each message: the words and the tool calls of its reply."""
        seen, asked = "\n".join(texts), texts[-1]
        known = dict(_FOUND.findall(seen))
        if asked.startswith("NOTE"):
            share = float(asked.split()[-1])
            kept = [(who, order) for who, order in known.items() if luck(self.seed, order) < share]
            lines = (f'"customer": "{who}", "order_id": "{order}"' for who, order in kept)
            return "\n".join([f"Orders so far: {', '.join(known)}", *lines]), []
        verb, customer = re.match(r"(\w+) (.+)'s order", asked).groups()
        rots = self.rots_above is not None and len(seen) > 4 * self.rots_above
        if luck(self.seed, seen) < 2 * self.slips * luck(self.seed, customer) + 0.3 * rots:
            return "I am not sure.", []
        if verb == "Find" or (customer not in known and self.refetches):
            return "", [("f", "find_order", {"customer": customer})]
        return "", [("s", "ship_order", {"order_id": known.get(customer, "X000")})]

    def __call__(self, call):
        """As a script for `ChatServer`."""
        words, calls = self.act([message.get("content") or "" for message in call.messages])
        return call.answer(words, tool_calls=calls)


async def replayed(desk, recordings, ways, **design):
    async def model(request):
        words, calls = desk.act([message.content for message in request.messages])
        made = tuple(ToolCall(id, name, json.dumps(arguments)) for id, name, arguments in calls)
        return Reply(text=words, tool_calls=made, usage=Usage(request.estimated_load, 9))

    design = ReplayDesign(scripts=scripts_of(recordings).each, ways=ways, **design)
    replayer = Replayer(design, model, 100)
    for piece in chain(*design.rounds):
        await replayer.run(piece, ways)
    cuts = replayer.cuts
    findings = findings_of(cuts, ways, ())
    return design, cuts, findings, {effect.policy: effect for effect in findings.handoffs}


def ships_across(design):
    """By counting: the orders that are found before a cut and shipped within sight of it, for one cut."""
    counts = []
    for number, cuts in design.cuts.items():
        script = design.scripts[number]
        asked = [script.messages[place - 1].content.split(" ", 1) for place in script.actions]
        for cut in cuts:
            counts.append(
                sum(verb == "Ship" and ["Find", who] in asked[:cut] for verb, who in asked[cut : cut + 5])
            )
    return mean(counts)
