"""The test of replay on a real model: forecast five policies from unlabelled runs, then run each for real.

python -m benchmarks.granite record      # unlabelled runs of `orders`, as a file of messages
python -m benchmarks.granite forecast    # replay alone; commit this before the next stage
python -m benchmarks.granite trial       # fresh episodes, graded by the task; it resumes
python -m benchmarks.granite.tables
"""

import asyncio
import json
import sys
from pathlib import Path

from msgspec.structs import replace

from benchmarks.granite.design import CHUNK, DEPTH, EPISODES, MODEL, POLICIES, RESULTS, TASK
from handofftax import models
from handofftax.core.budget import Budget
from handofftax.core.calls import Connection, ModelSettings
from handofftax.core.policy import ONE_AGENT
from handofftax.core.usage import Usage
from handofftax.core.wire import chat, decode_tools
from handofftax.data.recordings import Recording
from handofftax.routes.transcripts.replay.design import ReplayDesign
from handofftax.routes.transcripts.replay.rounds import JOB, run_replay
from handofftax.study.configuration import Configuration, RequestSettings
from handofftax.study.session import JobSetup, open_session
from handofftax.study.store import Study
from handofftax.tasks.agent.chain import run_chain
from handofftax.tasks.agent.conversation import Caller
from handofftax.tasks.base import Episode
from handofftax.tasks.loading import TaskRecipe
from handofftax.tasks.recorded.scripts import scripts_of

RECORDED_RUNS, RECORDED_DEPTH = 12, 11
FIRST_FRESH_EPISODE = 1000
CAP = 64
SETTINGS = ModelSettings(name=MODEL, temperature=0.0)


async def run_episode(model, index, depth, policy):
    """The graded calls, and every request with its reply."""
    graded, calls = [], []

    async def watched(request):
        calls.append((request, await model(request)))
        return calls[-1][1]

    made = TASK.episode(index, depth)
    # Replay knows nothing of what the task says that a note must carry, so the trial leaves that out too.
    episode = Episode(made.system, made.steps, tools=made.tools, examples=made.examples)
    caller = Caller(
        model=watched, design="", episode=index, max_output_tokens=CAP, prefill=False, check="answer"
    )
    await run_chain(episode, policy, depth, caller, graded.append)
    return graded, calls


async def record(model):
    with (RESULTS / "recorded.jsonl").open("w") as file:
        for index in range(RECORDED_RUNS):
            _, calls = await run_episode(model, index, RECORDED_DEPTH, ONE_AGENT)
            # The last request holds every earlier step with its result.
            last = calls[-1][0]
            run = {
                "messages": chat.encode_messages(last.messages[:-1]),
                "tools": chat.encode_tools(last.tools),
            }
            print(json.dumps(run), file=file, flush=True)


async def forecast():
    runs = map(json.loads, (RESULTS / "recorded.jsonl").read_text().splitlines())
    scripts = scripts_of(
        Recording(
            run=str(n),
            messages=tuple(chat.decode_messages(run["messages"])),
            tools=decode_tools(run["tools"]),
        )
        for n, run in enumerate(runs)
    )
    task = scripts.task("recorded")
    settings = RequestSettings(
        task=task.name, task_settings=dict(task.settings), model=SETTINGS, max_output_tokens=CAP
    )
    setup = JobSetup(configuration=Configuration(settings=settings, recipe=TaskRecipe(source="")), task=task)
    ways = {replace(policy, chunk=None): name for name, policy in POLICIES.items() if policy.hands_off}
    design = ReplayDesign(scripts=scripts.each, ways=tuple(ways), lookahead=CHUNK)
    with Study.open(Path("studies/granite-replay"), write=True) as study:
        async with open_session(study, setup, JOB, Budget()) as session:
            findings = await run_replay(session, design)
    following = [min(CHUNK, DEPTH - done) for done in range(CHUNK, DEPTH, CHUNK)]
    lost = {ways[each.policy]: sum(map(each.changed_within, following)) / DEPTH for each in findings.handoffs}
    ranked = dict(sorted({"one agent": 0.0, **lost}.items(), key=lambda item: item[1]))
    found = {"share_of_steps_lost": ranked, "replay": findings.to_dict()}
    (RESULTS / "forecast.json").write_text(json.dumps(found, indent=1) + "\n")


async def trial(model):
    path = RESULTS / "trial.jsonl"
    for number in range(len(path.read_text().splitlines()) if path.exists() else 0, EPISODES):
        replies = {}

        async def shared(request, replies=replies):
            # At temperature 0 the arms' identical requests, such as their first steps, are asked once.
            key = (request.messages, bool(request.tools), request.max_output_tokens)
            if key not in replies:
                replies[key] = await model(request)
            return replies[key]

        row = {}
        for name, policy in POLICIES.items():
            graded, calls = await run_episode(shared, FIRST_FRESH_EPISODE + number, DEPTH, policy)
            steps = [call for call in graded if call.kind == "step"]
            row[name] = {
                "right": [int(step.checks["answer"]) for step in steps],
                "handoffs": steps[-1].generation,
                "tokens": sum((reply.usage for _, reply in calls), Usage()).tokens,
            }
        with path.open("a") as file:
            print(json.dumps(row), file=file)


async def main(stage):
    RESULTS.mkdir(exist_ok=True)
    if stage == "forecast":
        return await forecast()
    async with models.open_model(SETTINGS, Connection()) as (model, _):
        return await {"record": record, "trial": trial}[stage](model)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
