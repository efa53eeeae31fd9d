"""Print a study's forecast for one agent, the best chain and an agent for each branch, as JSON.

A second argument asks for the forecast at another width.
"""

import json
import sys

import handofftax

if __name__ == "__main__":
    advice = handofftax.plan(sys.argv[1], width=int(sys.argv[2]) if sys.argv[2:] else None)
    each_branch = next(each for each in advice.options if each.policy.branches and not each.handoffs)
    designs = {"single": advice.single, "chain": advice.best_chain, "branches": each_branch}
    content = {name: option.to_dict() for name, option in designs.items()}
    print(
        json.dumps(
            content | {"choice": advice.policy.to_dict(), "spent": advice.to_dict()["spent"]}, indent=1
        )
    )
