"""Independent branches, each with an agent of its own, and a merge that sees only their results."""

from __future__ import annotations

from handofftax.core import handoff
from handofftax.tasks.agent.conversation import Conversation
from handofftax.tasks.base import Step


class BranchAgents:
    """Steps before any branch are shared: every branch, and the merge, starts from that conversation."""

    def __init__(self) -> None:
        self._agents: dict[str, Conversation] = {}
        self._trunk: Conversation | None = None
        self._current: str | None = None

    def agent_for(self, step: Step, last: Conversation) -> Conversation:
        """`last` did the step before. A branch's result is its last reply, which is quoted as it stands."""
        if self._current is not None:
            self._agents[self._current] = last
        self._current = step.branch
        if step.branch is not None:
            self._trunk = trunk = self._trunk or last
            return self._agents.get(step.branch) or trunk.successor(trunk.messages, 0, exact=True)
        if self._trunk is None:
            return last
        results = "\n\n".join(
            f"The last reply on {name}:\n{agent.messages[-1].content}" for name, agent in self._agents.items()
        )
        start = self._trunk.messages + handoff.note_turns(results, user_speaks_next=True)
        self._agents, self._trunk = {}, None
        return last.successor(start, 0, exact=True)
