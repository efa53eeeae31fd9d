"""The levers of every agent in some transcripts: ranked, and added to that agent's advice and setting."""

from collections.abc import Mapping, Sequence

from msgspec import structs

from handofftax.advice.recorded.levers import AgentLevers
from handofftax.advice.recorded.results import Lever
from handofftax.advice.recorded.savings import COST
from handofftax.core.estimates import Estimate
from handofftax.integrations.settings import with_keys
from handofftax.routes.transcripts.results import AgentAdvice


def with_levers(
    agents: Sequence[AgentAdvice], of_agent: Mapping[str | None, AgentLevers]
) -> tuple[list[AgentAdvice], list[Lever]]:
    """Return the advice with each agent's levers in its setting, and all the levers, the best first.

    The advised levers come first, led by those that cannot change the work. Then the larger saving leads.
    """
    levers, together = [], {}
    for advice in whole_agents(agents):
        threshold = _threshold(advice)
        if own := of_agent.get(advice.agent):
            found, together[advice.agent, advice.model] = own.beside(threshold)
            levers += found
        else:
            levers.append(threshold)
    bills = {agent: float(own.recording.today[COST].sum()) for agent, own in of_agent.items()}
    levers.sort(
        key=lambda each: (
            not each.advised,
            each.advised and each.changes_work,
            -each.saving.value * (bills.get(each.agent) or 1),
        )
    )
    advised = [
        structs.replace(_with_settings(each, levers), combined=together.get((each.agent, each.model)))
        for each in agents
    ]
    return advised, levers


def whole_agents(agents: Sequence[AgentAdvice]) -> list[AgentAdvice]:
    """Return the advice for all of each agent's runs. It comes before the advice for each of its models."""
    firsts: dict[str | None, AgentAdvice] = {}
    for each in agents:
        firsts.setdefault(each.agent, each)
    return list(firsts.values())


def more_settings(levers: Sequence[Lever], agent: str | None) -> dict[str, object]:
    """Return the keys that carry out an agent's advised levers, beside its threshold."""
    own = (each for each in levers if each.advised and each.agent == agent)
    return {key: value for each in own for key, value in each.settings.items()}


def _threshold(advice: AgentAdvice) -> Lever:
    choice, today = advice.choice, advice.today.usd
    return Lever(
        name="threshold",
        agent=advice.agent,
        value=choice.policy.compact_at_tokens,
        saving=choice.saving or Estimate(0.0, 0.0, 0.0),
        usd=None if today is None else today - (choice.usd or 0),
        advised=choice.changes,
    )


def _with_settings(advice: AgentAdvice, levers: Sequence[Lever]) -> AgentAdvice:
    if advice.setting is None or not (more := more_settings(levers, advice.agent)):
        return advice
    text = with_keys(advice.setting.text if advice.choice.changes else "{}", more)
    return structs.replace(advice, setting=structs.replace(advice.setting, text=text))
