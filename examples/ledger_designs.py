"""One agent against sub-agents and against a vote, on the job in ledger_agent.py.

    handofftax tune --command "python examples/ledger_designs.py" --cases examples/cases.jsonl \\
        --policies examples/designs.jsonl --episodes 90

A policy's `options` mean whatever this program makes of them. Here the orchestrator is plain code: it gives
each worker a share of the pages, and adds up their answers.
"""

import json
import os
from collections import Counter

from ledger_agent import connect, solve, true_total

from handofftax.integrations import Compactor


def main():
    model, simulated = connect(__doc__)
    case = json.loads(os.environ["HANDOFFTAX_CASE"])
    options = json.loads(os.environ["HANDOFFTAX_POLICY"]).get("options", {})
    usages, compactors = [], []

    def chat(*request):
        reply = model(*request)
        usages.append(reply["usage"])
        return reply

    def worker(pages):
        compactors.append(compactor := Compactor(write_note=chat))
        return solve(case, compactor, chat, pages)

    def attempt():
        pages = range(1, case["pages"] + 1)
        share = -(-len(pages) // options.get("workers", 1))
        totals = [worker(pages[first : first + share]) for first in range(0, len(pages), share)]
        return None if None in totals else sum(totals)

    [(answer, _)] = Counter(attempt() for _ in range(options.get("attempts", 1))).most_common(1)
    outcome = {
        "success": answer == true_total(case),
        "usage": usages,  # One for each call of every agent, so each is priced at its own size.
        "handoffs": sum(compactor.handoffs for compactor in compactors),
        "simulated": simulated,
    }
    print(json.dumps(outcome))


if __name__ == "__main__":
    main()
