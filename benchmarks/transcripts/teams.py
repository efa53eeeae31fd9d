"""A made-up team: sessions on different days, some with sub-agents. Its bill is known under every setting.

Like the agent that it plays, it imports nothing of the package.
"""

import json
import random
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.transcripts.worlds import World, dollars, play, write_run

SUBAGENT = World(steps=18, opening=22_000, pauses=0.0)
_DAY = 86_400
_NEVER = 967_000


@dataclass(frozen=True)
class Team:
    main: World = World(runs=60)  # noqa: RUF009
    subagent: World = SUBAGENT
    delegations: int = 0
    """The most that a session makes."""
    large_windows: float = 0.0
    """The share of sessions that never compact, whatever the others do."""

    def at(self, threshold: int | None) -> "Team":
        return replace(self, main=replace(self.main, today=threshold or _NEVER))

    def with_settings(self, settings: dict) -> "Team":
        """Return the team after it has pasted these settings of Claude Code's."""
        main, subagent = (
            replace(world, hour_cache=settings[key] == "1h") if key in settings else world
            for world, key in ((self.main, "promptCacheTtl"), (self.subagent, "subagentPromptCacheTtl"))
        )
        team = replace(self, main=main, subagent=subagent)
        return team.at(settings["autoCompactWindow"] - 33_000) if "autoCompactWindow" in settings else team

    def with_first_prompt_cut(self, tokens: int) -> "Team":
        return replace(self, main=replace(self.main, opening=self.main.opening - tokens))

    def with_subagents_on(self, model: str) -> "Team":
        return replace(self, subagent=replace(self.subagent, model=model))

    def sessions(self, seed: object, count: int | None = None):
        """Yield each session's name and threshold, and its sub-agents' calls by the step they precede."""
        for number in range(count or self.main.runs):
            name = f"{seed} {number}"
            choices = random.Random(f"{name} plan")
            threshold = _NEVER if choices.random() < self.large_windows else self.main.today
            steps = choices.sample(range(1, 12), choices.randint(0, self.delegations))
            yield name, threshold, {step: play(self.subagent, f"{name} {step}", threshold) for step in steps}

    def bill(self, seed: object, count: int | None = None) -> float:
        return sum(
            dollars(self.main, play(self.main, name, threshold))
            + sum(dollars(self.subagent, calls) for calls in delegated.values())
            for name, threshold, delegated in self.sessions(seed, count)
        )

    def saving(self, other: "Team", seed: object, count: int | None = None) -> float:
        return 1 - other.bill(seed, count) / self.bill(seed, count)

    def against_inline(self, seed: object, count: int | None = None) -> float:
        """Return what the sub-agents cost, over what their parents would pay to do the same steps."""
        paid = added = 0.0
        for name, threshold, delegated in self.sessions(seed, count):
            paid += sum(dollars(self.subagent, calls) for calls in delegated.values())
            added += dollars(self.main, play(self.main, name, threshold, delegated))
            added -= dollars(self.main, play(self.main, name, threshold))
        return paid / added

    def write(self, seed: object, folder: Path, first_day: int = 0) -> Path:
        """Write one session a day, in three projects."""
        folder.mkdir(parents=True, exist_ok=True)
        for number, (name, threshold, delegated) in enumerate(self.sessions(seed)):
            session, began = name.replace(" ", "-"), (first_day + number) * _DAY
            calls, own = play(self.main, name, threshold), {"cwd": f"/srv/project-{number % 3}"}
            write_run(folder / f"{session}.jsonl", self.main, session, calls, began=began, **own)
            steps = [call for call in calls if not call.summary]
            for step, work in delegated.items():
                agent, kind = f"a{step}", "Explore" if step % 2 else "general-purpose"
                (place := folder / session / "subagents").mkdir(parents=True, exist_ok=True)
                (place / f"agent-{agent}.meta.json").write_text(json.dumps({"agentType": kind}))
                own |= {"sessionId": session, "agentId": agent, "isSidechain": True}
                start = began + steps[min(step, len(steps)) - 1].time + 1
                write_run(
                    place / f"agent-{agent}.jsonl",
                    self.subagent,
                    f"{session}-{agent}",
                    work,
                    began=start,
                    **own,
                )
        return folder
