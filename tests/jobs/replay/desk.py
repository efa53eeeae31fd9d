"""An agent of known truth, and its recorded runs. It ships an order exactly when it can see the id."""

import json
import re
from dataclasses import dataclass
from hashlib import blake2b
from itertools import islice
from random import Random

from handofftax.core.messages import Message
from handofftax.core.wire import chat
from handofftax.data.recordings import Recording
from handofftax.tasks.builtin.orders import orders
from handofftax.tasks.tools import call_of

KEEPS, HALF, DROPS = "NOTE: keep every id.", "NOTE: keep half of the ids.", "NOTE: keep no id."
_FOUND = re.compile(r'"customer": "([^"]+)", "order_id": "(\w+)"')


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
            share = {KEEPS: 1, HALF: 0.5, DROPS: 0}[asked]
            kept = [(who, order) for who, order in known.items() if luck(self.seed, order) < share]
            return "Orders so far:" + "".join(f'\n"customer": "{w}", "order_id": "{o}"' for w, o in kept), []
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
