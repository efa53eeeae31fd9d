"""A LangChain agent with a tool, whose job has independent branches. It totals three shops' ledgers.

    handofftax tune --command "python examples/research_agent.py" --cases examples/cases.jsonl \
        --policies examples/research_designs.jsonl --episodes 120

The model is simulated, and slips more often as its prompt grows. Put your own in its place.
"""

import json
import os
import random
import re

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from handofftax.integrations.langchain import HandoffMiddleware

SHOPS, PAGES = ("north", "south", "west"), 2
BRANCHES = {shop: f"Total pages 1 to {PAGES} of the {shop} shop's ledger." for shop in SHOPS}
MERGE = "Add up the shops' totals. End with a line 'ANSWER: total'."


def sales(shop, page):
    return random.Random(f"{shop} {page}").randint(10, 99)


def read_page(shop: str, page: int) -> str:
    """Read one page of a shop's ledger."""
    return (
        f"The {shop} shop's page {page} shows sales of {sales(shop, page)}. " + "Nothing else of note. " * 200
    )


def is_right(reply):
    total = sum(sales(shop, page) for shop in SHOPS for page in range(1, PAGES + 1))
    return reply.endswith(f"ANSWER: {total}")


def research(case, policy=None):
    """Solve one case under a policy, which is by default the one in HANDOFFTAX_POLICY."""
    model = SimulatedModel(luck=random.Random(f"{case} {policy} {os.getenv('HANDOFFTAX_RUN')}"))
    handoff = HandoffMiddleware(policy)
    agent = create_agent(model, [read_page], middleware=[handoff])

    def run_agent(messages):
        return agent.invoke({"messages": messages})["messages"]

    reply = handoff.run_branches(BRANCHES, run_agent, MERGE)
    return handoff.outcome(is_right(reply)) | {"simulated": True}


class SimulatedModel(BaseChatModel):
    luck: random.Random

    @property
    def _llm_type(self):
        return "simulated"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        seen = "\n".join(message.text for message in messages)
        load, asked = len(seen) // 4, [each.text for each in messages if each.type == "human"][-1]
        reply = self._reply(seen, asked, slips=self.luck.random() < (load / 10_000) ** 2)
        reply.usage_metadata = {"input_tokens": load, "output_tokens": 20, "total_tokens": load + 20}
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def _reply(self, seen, asked, slips):
        error = self.luck.randint(1, 9) if slips else 0
        pages = sorted(set(re.findall(r"The (\w+) shop's page (\d+) shows sales of (\d+)", seen)))
        totals = dict(re.findall(r"The (\w+) shop's total is (\d+)", seen))
        if "handoff note now" in asked:
            facts = ["The {} shop's page {} shows sales of {}.".format(*page) for page in pages]
            facts += ["The {} shop's total is {}.".format(*total) for total in totals.items()]
            return AIMessage("\n".join(facts))
        if MERGE in seen:
            return AIMessage(f"ANSWER: {sum(map(int, totals.values())) + error}")
        shop = re.findall(r"of the (\w+) shop's ledger", seen)[-1]
        read = [int(amount) for name, _, amount in pages if name == shop]
        if len(read) == PAGES:
            return AIMessage(f"The {shop} shop's total is {sum(read) + error}.")
        call = {
            "name": "read_page",
            "args": {"shop": shop, "page": len(read) + 1},
            "id": f"{shop}{len(read)}",
        }
        return AIMessage("", tool_calls=[call])


if __name__ == "__main__":
    print(json.dumps(research(os.environ["HANDOFFTAX_CASE"])))
