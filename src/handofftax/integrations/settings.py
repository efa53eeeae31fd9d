"""A policy as a coding agent's own configuration, within what that agent can be told."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.handoff import note_request
from handofftax.core.policy import DEFAULT_NOTE_TOKENS, Policy
from handofftax.core.prices import split_service

CLAUDE_CODE_OFFSET = 33_000
"""It compacts about this far below the window that it is given."""
_GEMINI_WINDOW = 1_048_576
_GOOSE_SHARE = 0.8
_GEMMA_WINDOW = 256_000
_OPENCODE_OUTPUT = 32_000
_OPENCODE_RESERVE = 20_000
"""This is opencode's default. It applies to every model, so a larger one could make others compact always."""
_PI_WINDOWS = {
    r"openai-codex/gpt-6\.(1-sol|1-terra|2-sol)": 500_000,
    r"openai(-codex)?/gpt-(5\.[45]|(5\.6|6|6\.[123])-(luna|sol|terra|astra))": 272_000,
    r"google/gemini-(2\.5|3(\.\d)?)-(pro|flash)(-lite)?(-preview)?": _GEMINI_WINDOW,
}
"""The windows of pi 1.11 that differ from the price list's. The first match holds."""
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
    """The settings that a coding agent takes.

    None takes a count of steps, a mask, a reset or another note-writer.
    """

    title: str
    place: str
    """Where its setting goes."""
    write: Callable[[_Wanted], str]
    takes_prompt: bool = False
    needs_window: bool = False
    """Whether its setting is a share of the window, or a reserve."""
    needs_model: bool = False
    """Whether its setting is safe only if it is limited to one model, named as `PROVIDER/NAME`."""
    window_of: Callable[[str, int | None], int | None] = lambda model, listed: listed
    """Gives the window that it takes a model to have, from the price list's, or None if that is unknown."""
    usual_window: int | None = None
    lowest: int = 1
    highest: Callable[[int], float] = float
    """The highest threshold that it allows in a window."""
    remark: str = ""
    """An explanation, where it does not compact as its setting's number would lead a reader to expect."""
    counts_from_window: bool = False
    """Whether its setting counts down from the window, so that another model's must never stand in."""
    lifetime_keys: tuple[str, ...] = ()
    """The keys that set how long its cache lasts: for its main runs, and for sub-agents."""
    first_prompt_settings: str = ""
    """What would shrink its first prompt."""
    cheaper_model: str = ""
    subagent_model_setting: str = ""
    """A small model of its maker's, and the setting that gives its sub-agents a model."""

    def window_for(self, model: str, listed: int | None, measured: int | None, on: str | None) -> int | None:
        """Return a model's window, given the price list's and the one that was measured `on` some model."""
        may_borrow = not self.counts_from_window or on in (None, model)
        return self.window_of(model, listed) or (measured if may_borrow else None)

    def limits(self, window: int | None) -> tuple[int, int | None]:
        """Return the lowest threshold and the highest, which is unknown without a window."""
        window = window or self.usual_window
        return self.lowest, max(int(self.highest(window)), self.lowest) if window else None

    def can_set(self, window: int | None, model: str | None) -> bool:
        """Return whether enough is known to write a threshold for it."""
        has_window = window or self.usual_window or not self.needs_window
        return bool(has_window) and ("/" in (model or "").strip("/") or not self.needs_model)

    def unapplied(self, policy: Policy) -> list[str]:
        """Return the policy's fields that this agent's setting cannot carry."""
        applied = {"version", "compact_at_tokens", "name", "options"}
        if policy.handoff == "note":
            applied |= {
                "strategy",
                *(("note_prompt", "note_tokens") if self.takes_prompt and policy.note_prompt else ()),
            }
        if not policy.hands_off or policy.note_tokens == DEFAULT_NOTE_TOKENS:
            applied.add("note_tokens")
        return [name for name, value in policy.to_dict().items() if value is not None and name not in applied]


@dataclass(frozen=True)
class ConfigurationText:
    text: str
    warnings: tuple[Caveat, ...]


def with_keys(text: str, keys: Mapping[str, object]) -> str:
    """Return a JSON setting with these keys added."""
    return _line_for_each_key(json.loads(text) | dict(keys)) + "\n"


def setting(
    name: str, policy: Policy, window: int | None = None, model: str | None = None
) -> ConfigurationText:
    """Return the setting to paste for a coding agent.

    `model` is `PROVIDER/NAME` as the agent knows it. Only opencode and pi cannot do without it.
    """
    model = model and split_service(model)[0]
    agent, asked = AGENTS[name], policy.compact_at_tokens
    if policy.hands_off and asked is None:
        raise BadInput(f"{agent.title} counts tokens, not steps. Give a policy with compact_at_tokens.")
    window = window or agent.usual_window
    if asked and agent.needs_window and not window:
        raise BadInput(f"{agent.title}'s setting depends on the model's context window. Give --window.")
    if asked and not agent.can_set(window, model):
        raise BadInput(
            f"{agent.title}'s setting must name its model, or it could make other models compact after every "
            f"step. Give --model PROVIDER/NAME, as {agent.title} spells it."
        )
    lowest, highest = agent.limits(window)
    if asked and not lowest <= asked <= (highest or asked):
        way, limit = ("earlier", lowest) if asked < lowest else ("later", highest)
        raise BadInput(
            f"{agent.title}'s setting cannot make it compact {way} than {limit:,} tokens, and this policy "
            f"compacts at {asked:,}. To choose among the thresholds that it can be set to, give "
            f"--agent {name} to `advise` on its transcripts, or to `tune`.",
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


def _line_for_each_key(content: Mapping[str, object]) -> str:
    """Return JSON that is short enough to be seen whole beside the advice."""
    lines = (f"  {json.dumps({key: value}, ensure_ascii=False)[1:-1]}" for key, value in content.items())
    return "{\n" + ",\n".join(lines) + "\n}" if content else "{}"


def _claude_code(wanted: _Wanted) -> str:
    if not wanted.threshold:
        return _json({})
    entry = {"autoCompactWindow": wanted.threshold + CLAUDE_CODE_OFFSET}
    # Its /autocompact command saves an entry for one model, which overrides the general one.
    model = (wanted.model or "").rpartition("/")[2]
    return _line_for_each_key({**entry, "modelSettings": {model: entry}} if "claude" in model else entry)


def _codex(wanted: _Wanted) -> str:
    lines = [f"model_auto_compact_token_limit = {wanted.threshold}"] if wanted.threshold else []
    if wanted.prompt:
        # TOML's strings are JSON's, except that it also wants DEL escaped.
        lines.append(f"compact_prompt = {_json(wanted.prompt)}".replace("\x7f", r"\u007f"))
    return "\n".join(lines) or "# No model_auto_compact_token_limit."


def _opencode(wanted: _Wanted) -> str:
    content: dict[str, object] = {}
    if wanted.threshold:
        content["compaction"] = {"reserved": _OPENCODE_RESERVE}
        provider, _, model = (wanted.model or "").partition("/")
        most = wanted.threshold + _OPENCODE_RESERVE
        limit = {"context": max(wanted.window, most), "input": most, "output": _OPENCODE_OUTPUT}
        content["provider"] = {provider: {"models": {model: {"limit": limit}}}}
    if wanted.prompt:
        content["agent"] = {"compaction": {"prompt": wanted.prompt}}
    return _json(content)


def _gemini_cli(wanted: _Wanted) -> str:
    # The share is of its own figure, whatever the model's real window is.
    whole = _GEMMA_WINDOW if "gemma-4" in (wanted.model or "") else _GEMINI_WINDOW
    share = wanted.threshold and float(f"{wanted.threshold / whole:.7g}")
    return _json({"model": {"compressionThreshold": share}} if share else {})


def _goose(wanted: _Wanted) -> str:
    if not wanted.threshold:
        return "# No GOOSE_AUTO_COMPACT_TOKEN_LIMIT."
    lines = [f"GOOSE_AUTO_COMPACT_TOKEN_LIMIT: {wanted.threshold}"]
    if wanted.threshold > _GOOSE_SHARE * wanted.window > 0:  # It takes the lesser of the two.
        lines.append("GOOSE_AUTO_COMPACT_THRESHOLD: 0.99")
    return "\n".join(lines)


def _pi(wanted: _Wanted) -> str:
    if not wanted.threshold:
        return _json({})
    entry = {"reserveTokens": wanted.window - wanted.threshold}
    return _json({"compaction": {"modelOverrides": {wanted.model: entry}}})


def _pi_window(model: str, listed: int | None) -> int | None:
    """Return the window in pi's own list.

    A reserve counted from a larger window would make it compact after every step.
    """
    model = split_service(model)[0]
    if own := next((size for names, size in _PI_WINDOWS.items() if re.fullmatch(names, model)), None):
        return own
    agrees = model.startswith("anthropic/") or (model.startswith("openai/") and (listed or 0) <= 400_000)
    return listed if agrees else None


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
        remark=(
            f"it compacts about {CLAUDE_CODE_OFFSET:,} tokens below this number, unless "
            "CLAUDE_CODE_AUTO_COMPACT_WINDOW or a project's settings give another"
        ),
        usual_window=1_000_000,
        lowest=100_000 - CLAUDE_CODE_OFFSET,
        highest=lambda window: min(window, 1_000_000) - CLAUDE_CODE_OFFSET,
        lifetime_keys=("promptCacheTtl", "subagentPromptCacheTtl"),
        first_prompt_settings="a shorter CLAUDE.md, claudeMdExcludes or skillListingBudgetFraction",
        cheaper_model="claude-haiku-4-5",
        subagent_model_setting="CLAUDE_CODE_SUBAGENT_MODEL, or the model in a sub-agent's own file",
    ),
    "codex": CodingAgent(
        title="Codex",
        place="~/.codex/config.toml, above any [table]",
        write=_codex,
        takes_prompt=True,
        highest=lambda window: window * 9 // 10,
        first_prompt_settings="a shorter AGENTS.md, or project_doc_max_bytes",
        cheaper_model="gpt-5.6-luna",
        subagent_model_setting="default_subagent_model, under [agents]",
    ),
    "opencode": CodingAgent(
        title="opencode",
        place="opencode.json",
        write=_opencode,
        takes_prompt=True,
        needs_window=True,
        needs_model=True,
        highest=lambda window: window - min(_OPENCODE_RESERVE, window // 4),
        first_prompt_settings="a shorter AGENTS.md, or fewer entries under instructions and mcp",
    ),
    "gemini-cli": CodingAgent(
        title="Gemini CLI",
        place="~/.gemini/settings.json",
        write=_gemini_cli,
        remark="it summarises only what came before your latest message, so a single long task saves nothing",
        needs_window=True,
        usual_window=_GEMINI_WINDOW,
        first_prompt_settings="a shorter GEMINI.md",
    ),
    "goose": CodingAgent(
        title="Goose", place="~/.config/goose/config.yaml", write=_goose, highest=lambda window: 0.99 * window
    ),
    "pi": CodingAgent(
        title="pi",
        place="~/.pi/agent/settings.json",  # A project's own are ignored until it is trusted.
        remark="it compacts this many tokens below its own window for the model",
        write=_pi,
        needs_window=True,
        needs_model=True,
        window_of=_pi_window,
        counts_from_window=True,
        first_prompt_settings="a shorter AGENTS.md, --no-context-files or --no-skills",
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
