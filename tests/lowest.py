"""Installs the core and each extra alone, at the lowest versions allowed, and runs a short job in each.

python -m tests.lowest [EXTRA ...]
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

ROOT = Path(__file__).parents[1]
POLICY, NOTE, STEPS = {"chunk": 2, "note_tokens": 50}, "The count is 12.", 5
ROWS = [{"context_tokens": 1000 * (1 + n % 4), "success": n % 7 > n % 4} for n in range(200)]


def command(*words):
    ran = subprocess.run([sys.executable, "-m", "handofftax", *words, "--json"], stdout=subprocess.PIPE)
    assert ran.returncode == 0, ran.stdout
    return json.loads(ran.stdout)


def core():
    from handofftax.core.secrets import hide
    from handofftax.tasks.grading.fuzzy import alike
    from tests.models.server import ChatServer

    subprocess.run([sys.executable, "-m", "handofftax", "advise", "--help"], check=True)
    advice = command("advise", "--model", "sim/ledger", "--depth", "10", "--budget", "200k")
    assert Path(advice["report"]).is_file()
    with ChatServer() as server:
        model = ("--model", "openai/gpt-4o", "--base-url", server.url, "--budget", "1usd")
        command("run", "ledger", *model, "--policy", "{}", "--episodes", "2", "--depth", "3", "--study", "s")
    assert server.served_calls == 6
    answer_records("answers.csv")
    assert "Genève" in Path("answers.csv").read_text(encoding="utf-8")
    assert hide("AK" + "IA" + "B2" * 8) == "[hidden-1]"
    assert alike("geneva switzerland", "switzerland genva")


def answer_records(out):
    """From a file that is not in UTF-8."""
    rows = "".join(f"Où est le dépôt {n} de Genève ?,Genève\n" for n in range(8))
    Path("records.csv").write_text(f"input,target\n{rows}", encoding="cp1252")
    command("run", "records.csv", "--model", "sim/flat", "--grader", "fuzzy", "--policy", "{}", "--out", out)
    run_records("--grader", "fuzzy", "--out", "out.csv")


def run_records(*words):
    Path("records.csv").write_text("input,target\n" + "Where?,Lyon\n" * 200)
    assert (
        command("run", "records.csv", "--model", "sim/ledger", "--policy", "{}", *words)["step_accuracy"] < 1
    )


def local():
    from handofftax.measuring.setup import EMBEDDED_MODEL

    # An empty cache, so that the model is converted by these versions.
    os.environ["HANDOFFTAX_CACHE"] = str(Path.cwd())
    command("run", "ledger", "--model", EMBEDDED_MODEL, "--policy", "{}", "--episodes", "1", "--depth", "1")


def tables():
    import polars
    import zstandard

    polars.DataFrame(ROWS).write_parquet("rows.parquet")
    Path("rows.jsonl.zst").write_bytes(zstandard.compress("\n".join(map(json.dumps, ROWS)).encode()))
    write_workbook("rows.xlsx")
    for name in ("rows.parquet", "rows.jsonl.zst", "rows.xlsx"):
        command("fit", name, "--study", f"{name}.study")
    read_excel = partial(polars.read_excel, engine="openpyxl")
    for name, read in (("answers.parquet", polars.read_parquet), ("answers.xlsx", read_excel)):
        answer_records(name)
        assert len(read(name)) == 8
    for name in ("out.parquet", "out.xlsx"):
        run_records("--out", name)
    assert len(polars.read_parquet("out.parquet")) == 200


def write_workbook(name):
    from openpyxl import Workbook

    book = Workbook()
    for row in (ROWS[0].keys(), *(row.values() for row in ROWS)):
        book.active.append([*row])
    book.save(name)


def figures():
    command("paper", "--out", "figures")
    assert any(Path("figures").iterdir())


def ray():
    from tests.study.local_cluster import local_cluster

    with local_cluster() as (address, environment):
        os.environ.update(environment)
        command(
            "run", "ledger", "--model", "sim/ledger", "--policy", "{}", "--episodes", "4", "--ray", address
        )


def chat_model(received):
    from langchain_core.language_models import FakeListChatModel

    class Model(FakeListChatModel):
        def _call(self, messages, *arguments, **options):
            received.append(messages)
            return NOTE

        def bind_tools(self, tools, **options):
            return self

    return Model(responses=[NOTE])


def require_note(handoff, received):
    assert handoff.handoffs == 2
    assert f"earlier steps:\\n\\n{NOTE}" in repr(received[-1])


def langgraph():
    from langgraph.graph import START, MessagesState, StateGraph

    from handofftax.integrations.langgraph import HandoffModel

    handoff = HandoffModel(chat_model(received := []), POLICY)
    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": [handoff.invoke(state["messages"])]})
    talk_to(builder.add_edge(START, "model").compile())
    require_note(handoff, received)


def talk_to(graph):
    messages = []
    for _ in range(STEPS):
        messages = graph.invoke({"messages": [*messages, ("user", "Two more.")]})["messages"]


def langchain():
    from langchain.agents import create_agent

    from handofftax.integrations.langchain import HandoffMiddleware

    talk_to(create_agent(chat_model(received := []), middleware=[handoff := HandoffMiddleware(POLICY)]))
    require_note(handoff, received)


def deepagents():
    from deepagents import create_deep_agent

    from handofftax.integrations.deepagents import HandoffMiddleware

    talk_to(create_deep_agent(chat_model(received := []), middleware=[handoff := HandoffMiddleware(POLICY)]))
    require_note(handoff, received)


def openai_agents():
    from agents import Agent, Runner
    from agents.testing import ScriptedModel, assistant_message

    from handofftax.integrations.openai_agents import HandoffModel

    model = ScriptedModel([[assistant_message(NOTE)] for _ in range(STEPS + 2)])
    agent, items = Agent("agent", model=(handoff := HandoffModel(model, POLICY))), []
    for _ in range(STEPS):
        items = Runner.run_sync(agent, [*items, {"role": "user", "content": "Two more."}]).to_input_list()
    require_note(handoff, model.calls)


def pydantic_ai():
    from pydantic_ai import Agent, ModelResponse, TextPart
    from pydantic_ai.models.function import FunctionModel

    from handofftax.integrations.pydantic_ai import HandoffCapability

    def answer(messages, _):
        received.append(messages)
        return ModelResponse([TextPart(NOTE)])

    received, messages = [], []
    agent = Agent(FunctionModel(answer), capabilities=[handoff := HandoffCapability(POLICY)])
    for _ in range(STEPS):
        messages = agent.run_sync("Two more.", message_history=messages).all_messages()
    require_note(handoff, received)


def inspect():
    from inspect_ai.agent import AgentState
    from inspect_ai.model import ChatMessageUser, ModelOutput, ModelUsage, get_model

    from handofftax.integrations.inspect_ai import Handoff

    def answer(messages, *_):
        received.append(messages)
        return ModelOutput.from_content("m", NOTE).model_copy(update={"usage": ModelUsage(input_tokens=9)})

    async def converse():
        state, step = AgentState(messages=[]), handoff.model(get_model("mockllm/m", custom_outputs=answer))
        for _ in range(STEPS):
            state.messages.append(ChatMessageUser(content="Two more."))
            await step(state, [])

    received, handoff = [], Handoff(POLICY)
    asyncio.run(converse())
    require_note(handoff, received)


def passes(name):
    started, uv = time.monotonic(), [sys.executable, "-m", "uv", "--quiet"]
    wanted = [str(ROOT) if name == "core" else f"{ROOT}[{name}]"]
    # With the project's file as requirements, its dependencies are direct ones.
    declared = ["--requirements", ROOT / "pyproject.toml", *["--extra", name] * (name != "core")]
    offline = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "PYTHONPATH": str(ROOT)}
    with tempfile.TemporaryDirectory() as folder:
        python = Path(folder, "venv", "bin", "python")
        for words in (
            [*uv, "venv", "--python", sys.executable, "venv"],
            [*uv, "pip", "install", "--python", python, "--resolution", "lowest-direct", *declared, *wanted],
            [python, "-c", f"import tests.lowest; tests.lowest.{name.replace('-', '_')}()"],
        ):
            ran = subprocess.run(words, cwd=folder, env=os.environ | offline, capture_output=True, text=True)
            if ran.returncode:
                print(f"{name} failed:\n{ran.stdout[-2000:]}{ran.stderr[-4000:]}", flush=True)
                return False
    print(f"{name} works at its lowest versions ({time.monotonic() - started:.0f} s)", flush=True)
    return True


if __name__ == "__main__":
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    with ThreadPoolExecutor(2) as pool:
        sys.exit(not all([*pool.map(passes, sys.argv[1:] or ["core", *extras])]))
