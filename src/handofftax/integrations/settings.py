"""A policy as a coding agent's own configuration, within what that agent can be told."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.handoff import note_request
from handofftax.core.policy import DEFAULT_NOTE_TOKENS, Policy

CLAUDE_CODE_OFFSET = 33_000
"""It compacts about this far below the window that it is given."""
_GEMINI_WINDOW = 1_048_576
_GOOSE_SHARE = 0.8
_OPENCODE_OUTPUT = 32_000
_APPROXIMATED = ("chunk", "note_tokens")
"""A threshold stands in for a count of steps, and an agent writes its summary to its own length."""


@dataclass(frozen=True)
class _Wanted:
    threshold: int | None
    prompt: str | None
    window: int
    model: str | None


@dataclass(frozen=True, kw_only=True)
class CodingAgent:
    """What one can be told. None takes a count of steps, a mask, a reset or another note-writer."""

    title: str
    place: str
    """Where its setting goes."""
    write: Callable[[_Wanted], str]
    takes_prompt: bool = False
    needs_window: bool = False
    """Its setting is a share of the window, or a reserve."""
    usual_window: int | None = None
    lowest: int = 1
    highest: Callable[[int], float] = float
    """The highest threshold that it allows in a window."""
    remark: str = ""
    """Where it does not compact as its setting's number would lead a reader to expect."""

    def limits(self, window: int | None) -> tuple[int, int | None]:
        """The lowest threshold and the highest, which is unknown without a window."""
        window = window or self.usual_window
        return self.lowest, max(int(self.highest(window)), self.lowest) if window else None

    def unapplied(self, policy: Policy) -> list[str]:
        """The policy's fields that its setting cannot carry."""
        applied = {"version", "compact_at_tokens", "name", "options"}
        if policy.handoff == "note":
            applied |= {
                "strategy",
                *("note_prompt", "note_tokens") * bool(self.takes_prompt and policy.note_prompt),
            }
        if not policy.hands_off or policy.note_tokens == DEFAULT_NOTE_TOKENS:
            applied.add("note_tokens")
        return [name for name, value in policy.to_dict().items() if value is not None and name not in applied]


@dataclass(frozen=True)
class ConfigurationText:
    text: str
    warnings: tuple[Caveat, ...]


def setting(
    name: str, policy: Policy, window: int | None = None, model: str | None = None
) -> ConfigurationText:
    """`model` is `PROVIDER/NAME` as opencode knows it. The others do not need it."""
    agent, asked = AGENTS[name], policy.compact_at_tokens
    if policy.hands_off and asked is None:
        raise BadInput(f"{agent.title} counts tokens, not steps. Give a policy with compact_at_tokens.")
    window = window or agent.usual_window
    if asked and agent.needs_window and not window:
        raise BadInput(f"{agent.title}'s setting depends on the model's context window. Give --window.")
    lowest, highest = agent.limits(window)
    if asked and not lowest <= asked <= (highest or asked):
        way, limit = ("earlier", lowest) if asked < lowest else ("later", highest)
        raise BadInput(
            f"{agent.title} cannot compact {way} than {limit:,} tokens, and this policy compacts at "
            f"{asked:,}. To choose among the thresholds that it can be set to, give --agent {name} to "
            "`advise` on its transcripts, or to `tune`.",
            "not_applicable",
        )
    lost = agent.unapplied(policy) + (["options"] if policy.options else [])
    if vital := [field for field in lost if field not in _APPROXIMATED]:
        raise BadInput(
            f"{agent.title} has no setting for this policy's {', '.join(vital)}, so the forecast would "
            "not hold. Export it --to policy, and apply it in your own code.",
            "not_applicable",
        )
    warnings = []
    if asked is None:
        message = f"This sets no threshold. {agent.title} keeps its own default, so remove any that you set."
        warnings.append(Caveat("agent_limit", message))
    if lost:
        message = (
            f"{agent.title} has no setting for this policy's {', '.join(lost)}, and compacts in its own way."
        )
        warnings.append(Caveat("not_applied", message))
    if name == "opencode" and asked and "/" not in (model or ""):
        message = (
            f"opencode applies this only if the model's limit.input is {window:,}. To set that too, export "
            "with --model PROVIDER/NAME."
        )
        warnings.append(Caveat("agent_limit", message))
    if name == "goose" and asked and not window:
        message = (
            "Goose still compacts at 80% of the window if that comes first. To lift that, give --window."
        )
        warnings.append(Caveat("agent_limit", message))
    prompt = None
    if agent.takes_prompt and policy.hands_off and policy.handoff == "note" and policy.note_prompt:
        prompt = note_request(policy.note_tokens, prompt=policy.note_prompt)
        if name == "codex":
            message = (
                "Codex ignores compact_prompt under OpenAI's own provider, which compacts on its server."
            )
            warnings.append(Caveat("not_applied", message))
    return ConfigurationText(agent.write(_Wanted(asked, prompt, window or 0, model)) + "\n", (*warnings,))


def _json(content: object) -> str:
    return json.dumps(content, indent=2, ensure_ascii=False)


def _claude_code(wanted: _Wanted) -> str:
    return _json({"autoCompactWindow": wanted.threshold + CLAUDE_CODE_OFFSET} if wanted.threshold else {})


def _codex(wanted: _Wanted) -> str:
    lines = [f"model_auto_compact_token_limit = {wanted.threshold}"] * bool(wanted.threshold)
    if wanted.prompt:
        # TOML's strings are JSON's, except that it also wants DEL escaped.
        lines.append(f"compact_prompt = {_json(wanted.prompt)}".replace("\x7f", r"\u007f"))
    return "\n".join(lines) or "# No model_auto_compact_token_limit."


def _opencode(wanted: _Wanted) -> str:
    content: dict[str, object] = {}
    if wanted.threshold:
        content["compaction"] = {"reserved": wanted.window - wanted.threshold}
        provider, _, model = (wanted.model or "").partition("/")
        if model:  # It ignores the reserve of a model that has no limit on its input.
            limit = {"context": wanted.window, "input": wanted.window, "output": _OPENCODE_OUTPUT}
            content["provider"] = {provider: {"models": {model: {"limit": limit}}}}
    if wanted.prompt:
        content["agent"] = {"compaction": {"prompt": wanted.prompt}}
    return _json(content)


def _gemini_cli(wanted: _Wanted) -> str:
    share = wanted.threshold and float(f"{wanted.threshold / wanted.window:.4g}")
    return _json({"model": {"compressionThreshold": share}} if share else {})


def _goose(wanted: _Wanted) -> str:
    if not wanted.threshold:
        return "# No GOOSE_AUTO_COMPACT_TOKEN_LIMIT."
    lines = [f"GOOSE_AUTO_COMPACT_TOKEN_LIMIT: {wanted.threshold}"]
    if wanted.threshold > _GOOSE_SHARE * wanted.window > 0:  # It takes the lesser of the two.
        lines.append("GOOSE_AUTO_COMPACT_THRESHOLD: 0.99")
    return "\n".join(lines)


def _pi(wanted: _Wanted) -> str:
    return _json(
        {"compaction": {"reserveTokens": wanted.window - wanted.threshold}} if wanted.threshold else {}
    )


def _openhands(wanted: _Wanted) -> str:
    # By default it also condenses after so many events, which could come first.
    limit = f", max_tokens={wanted.threshold}, max_size=100_000" if wanted.threshold else ""
    return (
        "from openhands.sdk.context.condenser import LLMSummarizingCondenser\n\n"
        f"condenser = LLMSummarizingCondenser(llm=llm{limit})"
    )


def _openai(wanted: _Wanted) -> str:
    entry = {"type": "compaction", "compact_threshold": wanted.threshold}
    return _json({"context_management": [entry]} if wanted.threshold else {})


AGENTS = {
    "claude-code": CodingAgent(
        title="Claude Code",
        place="~/.claude/settings.json",
        write=_claude_code,
        remark=f"it compacts about {CLAUDE_CODE_OFFSET:,} tokens below this number",
        usual_window=1_000_000,
        lowest=100_000 - CLAUDE_CODE_OFFSET,
        highest=lambda window: min(window, 1_000_000) - CLAUDE_CODE_OFFSET,
    ),
    "codex": CodingAgent(
        title="Codex",
        place="~/.codex/config.toml, above any [table]",
        write=_codex,
        takes_prompt=True,
        highest=lambda window: window * 9 // 10,
    ),
    "opencode": CodingAgent(
        title="opencode",
        place="opencode.json",
        write=_opencode,
        takes_prompt=True,
        needs_window=True,
        highest=lambda window: window - min(20_000, window // 4),
    ),
    "gemini-cli": CodingAgent(
        title="Gemini CLI",
        place="~/.gemini/settings.json",
        write=_gemini_cli,
        remark="it summarises only what came before your latest message, so a single long task saves nothing",
        needs_window=True,
        usual_window=_GEMINI_WINDOW,
    ),
    "goose": CodingAgent(
        title="Goose", place="~/.config/goose/config.yaml", write=_goose, highest=lambda window: 0.99 * window
    ),
    "pi": CodingAgent(
        title="pi",
        place="~/.pi/agent/settings.json",  # A project's own are ignored until it is trusted.
        remark="the reserve counts down from the window, so a model with another window needs another",
        write=_pi,
        needs_window=True,
        lowest=20_001,  # It keeps the last 20,000 tokens.
        highest=lambda window: window - 16_384,
    ),
    "openhands": CodingAgent(
        title="OpenHands", place="the code that makes Agent(condenser=condenser)", write=_openhands
    ),
    "openai": CodingAgent(
        title="OpenAI's Responses API", place="the body of each request", write=_openai, lowest=1000
    ),
}
