"""The lines to paste, for each framework. Whatever a policy holds is written as a literal, never as code."""

from textwrap import wrap

from handofftax.core.errors import BadInput
from handofftax.core.handoff import note_request
from handofftax.core.policy import Policy
from handofftax.integrations.policies import beyond_compaction, require_adaptable

__all__ = ["FRAMEWORKS", "snippet"]

ANTHROPIC_LEAST_THRESHOLD = 50_000

# The extra to install, the imports, and the use. `@` marks where the adapter's arguments end.
_ADAPTERS = {
    "python": (
        None,
        "from handofftax.integrations import Compactor",
        """\
def write_note(messages, max_tokens, tools):
    request = {"tools": tools} if tools else {}  # The same tools keep the prompt cache warm.
    return client.chat.completions.create(
        model=model, messages=messages, max_completion_tokens=max_tokens, **request
    )


handoff = Compactor(policy, write_note@)


def next_reply(messages, tools=None, **request):
    def ask(messages, tools, checking):
        for_steps = ("tool_choice", "parallel_tool_calls", "response_format")
        given = {key: value for key, value in request.items() if not (checking and key in for_steps)}
        given |= {"tools": tools} if tools else {}
        return client.chat.completions.create(model=model, messages=messages, **given)

    return handoff.decide(messages, ask, tools=tools)""",
    ),
    "langchain": (
        "langchain",
        "from handofftax.integrations.langchain import HandoffMiddleware\n"
        "from langchain.agents import create_agent",
        "handoff = HandoffMiddleware(policy@)\nagent = create_agent(model, tools, middleware=[handoff])",
    ),
    "langgraph": (
        "langgraph",
        "from handofftax.integrations.langgraph import HandoffModel",
        """\
handoff = HandoffModel(model.bind_tools(tools), policy@)


def call_model(state):
    return {"messages": [handoff.invoke(state["messages"])]}""",
    ),
    "deepagents": (
        "deepagents",
        "from deepagents import create_deep_agent\n"
        "from handofftax.integrations.deepagents import HandoffMiddleware",
        "handoff = HandoffMiddleware(policy@)\nagent = create_deep_agent(model, tools, middleware=[handoff])",
    ),
    "openai-agents": (
        "openai-agents",
        "from agents import Agent\nfrom handofftax.integrations.openai_agents import HandoffModel",
        'handoff = HandoffModel(model, policy@)\nagent = Agent(name="agent", model=handoff, tools=tools)',
    ),
    "pydantic-ai": (
        "pydantic-ai",
        "from handofftax.integrations.pydantic_ai import HandoffCapability\nfrom pydantic_ai import Agent",
        "handoff = HandoffCapability(policy@)\nagent = Agent(model, tools=tools, capabilities=[handoff])",
    ),
    "inspect": (
        "inspect",
        "from handofftax.integrations.inspect_ai import Handoff\nfrom inspect_ai.agent import react",
        "handoff = Handoff(policy@)\nagent = react(tools=tools, model=handoff.model())",
    ),
}

_RUN_LANGCHAIN = 'return agent.invoke({"messages": messages})["messages"]'
# The imports, and the lines that run the agent from a list of messages and return its whole conversation.
_BRANCH_AGENTS = {
    "python": ("", "return run_loop(messages)  # Your own loop around next_reply."),
    "langchain": ("", _RUN_LANGCHAIN),
    "deepagents": ("", _RUN_LANGCHAIN),
    "langgraph": (
        "",
        'return graph.invoke({"messages": messages})["messages"]  # Your graph, with call_model.',
    ),
    "openai-agents": (
        "from agents import Runner",
        "return (await Runner.run(agent, messages)).to_input_list()",
    ),
    "pydantic-ai": ("", "return (await agent.run(message_history=messages)).all_messages()"),
    "inspect": (
        "from inspect_ai.agent import run",
        "turns = [each for each in messages if each.role != 'system']  # The agent adds its own.\n"
        "    return (await run(agent, turns)).messages",
    ),
}
_SOLVE = '''


{kind}def run_agent(messages):
    {run}


{kind}def solve(branches, merge):
    """`branches` has the request for each branch by its name, and `merge` is the request that joins them."""
    return {call}(branches, run_agent, merge)'''

FRAMEWORKS = (*_ADAPTERS, "anthropic")

_ON_DEMAND = '''\
betas = ["compact-2026-09-04"]  # Pass these with every request.
instructions = {instructions!r}


def compact_if_due(client, messages, last_reply, **request):
    """Call it before each request but the first, and carry on with the list that it returns."""
{measure}
        return messages
    compaction = {{"type": "summarize", "instructions": instructions}}
    # A compaction request refuses whatever only shapes a reply.
    for name in ("context_management", "stop_sequences", "output_format"):
        request.pop(name, None)
    if request.get("tool_choice", {{}}).get("type") in ("any", "tool"):
        del request["tool_choice"]
    if "output_config" in request:
        request["output_config"] = {{k: v for k, v in request["output_config"].items() if k != "format"}}
    reply = client.beta.messages.create(messages=messages, betas=betas, compaction=compaction, **request)
    if any(block.type == "compaction" and block.content for block in reply.content):
        return [reply.to_param()]
    return messages  # The note failed, so the history stays.'''

_BY_STEPS = """\
    if sum(message["role"] == "assistant" for message in messages[1:]) < {}:"""

_BY_TOKENS = """\
    passes = [each for each in last_reply.usage.iterations or () if each.type == "message"]
    usage = passes[-1] if passes else last_reply.usage  # The total sums the passes of a server's tool loop.
    cached = (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
    steps = sum(message["role"] == "assistant" for message in messages[1:])
    if steps < 2 or usage.input_tokens + cached + usage.output_tokens <= {}:"""


def snippet(framework: str, policy: Policy, window: int | None = None) -> str:
    """Return Python code that applies `policy` in `framework`.

    A `window` shows the threshold as its share.
    """
    if framework not in FRAMEWORKS:
        raise BadInput(f"Unknown framework {framework!r}. Choose from: {', '.join(FRAMEWORKS)}.")
    require_adaptable(policy)
    lost = beyond_compaction(policy) if framework == "anthropic" else []
    if lost := lost + (["options"] if policy.options else []):
        raise BadInput(
            f"The code for {framework} cannot apply this policy's {', '.join(lost)}, "
            "so the forecast would not hold. Export it --to policy, and apply it in your own code or with "
            "`handofftax run`.",
            "not_applicable",
        )
    remarks = [_in_words(policy, window), *_other_parts(policy)]
    more, code = _anthropic(policy) if framework == "anthropic" else _adapter(framework, policy)
    comments = [f"# {line}" for remark in (*remarks, *more) if remark for line in wrap(remark, 100)]
    return "\n".join([*comments, code, ""])


def _in_words(policy: Policy, window: int | None) -> str:
    if not policy.hands_off:
        return "No compaction." if policy.branches else "One agent throughout: no compaction."
    what = {
        "note": f"Hand off with a note of {policy.note_tokens:,} tokens",
        "mask": "Blank old tool results",
    }
    size = None
    if tokens := policy.compact_at_tokens:
        size = f"{tokens:,} prompt tokens" + (f" ({tokens / window:.1%} of the window)" if window else "")
    if policy.chunk is None:
        when = f"above {size}"
    else:
        when = "after every step" if policy.chunk == 1 else f"after every {policy.chunk:,} steps"
        when += f", which was near {size}" if size else ""
    return f"{what.get(policy.handoff, 'Reset the context')} {when}."


def _other_parts(policy: Policy) -> list[str]:
    parts = {
        f"Each step takes {policy.votes} samples, and keeps one before any tool runs.": policy.votes,
        f"Each step samples until one answer leads by {policy.ahead_by}.": policy.ahead_by,
        "Each reply is checked, and asked for once more if the check rejects it.": policy.verify,
        "Each branch gets a context of its own: call solve(branches, merge).": policy.branches,
    }
    return [words for words, applies in parts.items() if applies]


def _adapter(framework: str, policy: Policy) -> tuple[list[str], str]:
    extra, imports, use = _ADAPTERS[framework]
    remarks = [f"Needs handofftax's '{extra}' extra."] if extra else []
    if policy.hands_off:
        remarks.append(
            "The first user message is kept as the task. If it is only the first step, pass keep_first=0."
        )
    if policy.branches:
        more, run = _BRANCH_AGENTS[framework]
        imports += f"\n{more}" if more else ""
        kind, call = (
            ("async ", "await handoff.arun_branches") if "await" in run else ("", "handoff.run_branches")
        )
        use += _SOLVE.format(kind=kind, run=run, call=call)
    writers = ""
    if policy.note_model and policy.handoff == "note":
        writers = f", note_models={{{policy.note_model!r}: note_model}}"
        remarks.append("Define note_model as the model that writes the notes.")
    fields = "".join(f"    {key!r}: {value!r},\n" for key, value in policy.to_dict().items())
    setting = f'policy = os.environ.get("HANDOFFTAX_POLICY") or {{  # `handofftax tune` sets it.\n{fields}}}'
    gap = "\n\n\n" if use.startswith("def ") else "\n"
    return remarks, f"import os\n\n{imports}\n\n{setting}{gap}{use.replace('@', writers)}"


def _anthropic(policy: Policy) -> tuple[list[str], str]:
    use = "Pass it with every request: client.beta.messages.create(**request, **compaction)."
    if not policy.hands_off:
        return [use], "compaction = {}"
    if policy.handoff == "reset":
        raise BadInput("Anthropic's server cannot reset a context. Export this policy --to python.")
    tokens = policy.compact_at_tokens
    if policy.handoff == "mask":
        unit, value = ("input_tokens", tokens) if tokens else ("tool_uses", policy.chunk)
        edit: dict[str, object] = {
            "type": "clear_tool_uses_20250919",
            "trigger": {"type": unit, "value": value},
            "keep": {"type": "tool_uses", "value": 1 + -(-policy.keep_recent // 2)},
        }
        return [use], _setting("context-management-2025-06-27", edit)

    if lost := [name for name in ("keep_recent", "note_model") if getattr(policy, name)]:
        message = f"Anthropic's server cannot apply {' or '.join(lost)}. Export this policy --to python."
        raise BadInput(message, "not_applicable")
    remarks = ["The server places the note in its own way, and drops the task, so the request asks for it."]
    instructions = note_request(policy.note_tokens, prompt=policy.note_prompt)
    instructions += " Begin the note by restating the task in full."
    if tokens and tokens >= ANTHROPIC_LEAST_THRESHOLD:
        edit = {
            "type": "compact_20260112",
            "trigger": {"type": "input_tokens", "value": tokens},
            "instructions": instructions,
        }
        return [*remarks, use], _setting("compact-2026-01-12", edit)
    remarks.append(
        f"Its own threshold starts at {ANTHROPIC_LEAST_THRESHOLD:,} tokens, so this asks on demand."
    )
    measure = _BY_STEPS.format(policy.chunk) if policy.chunk else _BY_TOKENS.format(tokens)
    return remarks, _ON_DEMAND.format(instructions=instructions, measure=measure)


def _setting(beta: str, edit: dict[str, object]) -> str:
    fields = "".join(f"    {key!r}: {value!r},\n" for key, value in edit.items())
    setting = f'{{"betas": ["{beta}"], "context_management": {{"edits": [edit]}}}}'
    return f"edit = {{\n{fields}}}\ncompaction = {setting}"
