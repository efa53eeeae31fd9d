"""The client's CPU per call, beside Inspect AI and a bare aiohttp loop: `python -m benchmarks.client`.

Each client holds the same 30-step conversations, 400 tokens a step, 32 at a time, in a process of its own.
Start-up is taken out by subtracting a run of one conversation. handofftax runs under a token budget, and
grades and stores every call; Inspect writes its usual log; the bare loop keeps nothing.
"""

import asyncio
import sys
import tempfile
from statistics import median

from benchmarks.loopback import chat_server, measured, tally

STEPS, STEP_TOKENS, AT_ONCE, REPEATS = 30, 400, 32, 3
SYSTEM = "Keep the count."


def step_text(episode, step):
    return (
        f"Episode {episode}, step {step}. ".ljust(32) + "The crates were moved to bay 12. " * 47 + "How many?"
    )


def bare(url, episodes, _):
    import aiohttp

    async def converse(http, waiting):
        for episode in waiting:
            messages = [{"role": "system", "content": SYSTEM}]
            for step in range(STEPS):
                messages.append({"role": "user", "content": step_text(episode, step)})
                body = {"model": "stub", "messages": messages, "max_tokens": 512}
                async with http.post(f"{url}/chat/completions", json=body) as response:
                    messages.append((await response.json())["choices"][0]["message"])

    async def main():
        waiting = iter(range(episodes))
        async with aiohttp.ClientSession() as http:
            await asyncio.gather(*(converse(http, waiting) for _ in range(AT_ONCE)))

    asyncio.run(main())


def crates(seed):
    import handofftax

    return handofftax.Episode(SYSTEM, [handofftax.Step(step_text(seed, n), "1") for n in range(STEPS)])


def ours(url, episodes, folder, task=None):
    import handofftax

    options = {"model": "openai/stub", "base_url": url, "concurrency": AT_ONCE, "budget": "10B"}
    done = handofftax.run(task or crates, policy={}, episodes=episodes, depth=STEPS, study=folder, **options)
    assert done.spent.calls == episodes * STEPS


def ours_on_the_ledger(url, episodes, folder):
    ours(url, episodes, folder, "ledger")


def inspect(url, episodes, folder):
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ChatMessageSystem, ChatMessageUser
    from inspect_ai.solver import solver

    @solver
    def converse():
        async def solve(state, generate):
            state.messages = [ChatMessageSystem(content=SYSTEM)]
            for step in range(STEPS):
                state.messages.append(ChatMessageUser(content=step_text(state.sample_id, step)))
                state = await generate(state)
            return state

        return solve

    [log] = inspect_ai.eval(
        inspect_ai.Task([Sample("Begin.") for _ in range(episodes)], solver=converse()),
        model="openai-api/stub/stub",
        model_base_url=url,
        model_args={"api_key": "none"},
        max_connections=AT_ONCE,
        max_tokens=512,
        log_dir=folder,
        display="none",
    )
    assert log.status == "success"


EPISODES = {bare: 640, ours: 640, ours_on_the_ledger: 640, inspect: 33}


def milliseconds_a_call(client, url):
    seconds = []
    for episodes in (1, EPISODES[client]):
        with tempfile.TemporaryDirectory() as folder:
            seconds.append(
                measured("-m", "benchmarks.client", client.__name__, url, episodes, folder).cpu_seconds
            )
        assert tally(url)["calls"] == episodes * STEPS
    return 1000 * (seconds[1] - seconds[0]) / ((EPISODES[client] - 1) * STEPS)


def main():
    with chat_server() as url:
        rounds = [{client: milliseconds_a_call(client, url) for client in EPISODES} for _ in range(REPEATS)]
    cost = {client: median(each[client] for each in rounds) for client in EPISODES}
    print(f"{'client':<22}{'ms a call':>10}{'x bare':>8}{'Inspect / it':>14}")
    for client, each in cost.items():
        print(f"{client.__name__:<22}{each:>10.3f}{each / cost[bare]:>8.2f}{cost[inspect] / each:>14.1f}")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        name, base_url, count, study = sys.argv[1:]
        globals()[name](base_url, int(count), study)
