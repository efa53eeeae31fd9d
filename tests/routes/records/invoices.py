"""A clerk of known truth on loopback: it errs more in a batch and less with effort, and never twice alike."""

import json
import re
from dataclasses import dataclass
from random import Random

from tests.routes.replay.desk import luck

LONG_RULES = "Rule. " * 660 + "End with ANSWER: <json>."
SHORT_RULES = "Extract the amount. End with ANSWER: <json>."
PRICES = "0.1,0.4"
EFFORTS = {None: (1, 0), "low": (1, 50), "medium": (0.6, 200), "high": (0.45, 600)}
"""The share of its own errors that is left, and the tokens that a call thinks for."""


def truth(number):
    return {"company": "Initech Inc.", "amount": Random(number).randint(10, 999)}


def write_invoices(path, count=300, first=0):
    words = (
        "Invoice INV-{} from Initech Inc. for {amount} dollars, payable in thirty days to the usual account."
    )
    rows = ({"input": words.format(n, **truth(n)), "target": truth(n)} for n in range(first, first + count))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@dataclass
class Clerk:
    slips: float = 0.10
    hopeless: float = 0.015
    """The share of invoices that it never gets right."""
    per_neighbour: float = 0.002
    chatty: bool = False
    """It adds a `reason` in words that vary."""
    checks: bool = False
    """As a verifier, it sees every wrong answer."""

    def failure(self, load, batch, effort=None, model="clerk"):
        """Of one sample, on an invoice that is not hopeless."""
        own = self.slips * EFFORTS[effort][0] * (0.1 if model.endswith("expert") else 1)
        return own + 6e-6 * load + self.per_neighbour * (batch - 1)

    def __call__(self, call):
        rng, effort = Random(f"{call.body['seed']}{call.body['model']}"), call.body.get("reasoning_effort")
        if "VERDICT" in call.last:
            said = "\n".join(message["content"] for message in call.messages)
            right = json.dumps(truth(int(re.search(r"INV-(\d+)", said)[1]))) in said
            return f"VERDICT: {'WRONG' if self.checks and not right else 'RIGHT'}"
        numbers = list(map(int, re.findall(r"INV-(\d+)", call.last)))
        failure = self.failure(call.prompt_tokens, len(numbers), effort, call.body["model"])
        answers = [f"ANSWER: {json.dumps(self._read(number, failure, rng))}" for number in numbers]
        headed = (f"RECORD {place}:\n{each}" for place, each in enumerate(answers, 1))
        payload = call.answer("\n".join(headed) if answers[1:] else answers[0])
        for name in {"completion_tokens", "total_tokens"} & payload["usage"].keys():
            payload["usage"][name] += EFFORTS[effort][1]
        return payload

    def _read(self, number, failure, rng):
        found = truth(number)
        if luck("hopeless", number) < self.hopeless or rng.random() < failure:
            found["amount"] += rng.randint(1, 50)
        return found | ({"reason": f"see line {rng.randint(1, 7)}"} if self.chatty else {})
