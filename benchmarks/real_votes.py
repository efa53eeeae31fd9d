"""Votes and races on real models' samples: the forecast against fresh samples, and the cost of the choice.

    python -m benchmarks.real_votes PATH/gpqa_math500_samples.jsonl.gz

The data is derived from "Best-of-Infinity" (Komiyama and others, MIT, jkomiyama/BoInf-code-publish). A line
has a `set`, a `model`, and each sample's `tokens` and `answers`: 0 is right, -1 is none, and any other number
is one wrong answer.

For each model and set, a server on loopback replays the first samples of half the problems to the probe
`samples`. Each rule is then run on all the problems, with samples that the probe could not have seen.
The models of a set have the same problems, so one unusual half misleads all their forecasts together. Every
pair is therefore probed twice: on the half that the default seed picks, and on a half of its own.
"""

import asyncio
import gzip
import json
import re
import sys
import tempfile
import threading
from collections import Counter, defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from random import Random
from statistics import mean, median

import handofftax
from handofftax.core import votes
from handofftax.core.calls import Reply
from handofftax.core.usage import Usage

RESERVED = 20
"""The samples of each problem that only the probe may see."""
REPEATS = 5
PROMPT_TOKENS = 200
"""The data does not count prompts."""
POINTS_BELOW_THE_BEST = (2, 5, 10)


@contextmanager
def replaying(problems):
    served, lock = Counter(), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            asked, text, tokens = request["messages"][-1]["content"], "", 1
            # The data has no selector, so that call gets no pick and falls back on the commonest answer.
            if (found := re.search(r"Problem (\d+)", asked)) and "CHOICE:" not in asked:
                problem = problems[int(found[1])]
                with lock:
                    sample = served[found[1]] % RESERVED
                    served[found[1]] += 1
                answer, tokens = problem["answers"][sample], problem["tokens"][sample]
                text = f"ANSWER: {answer}" if answer >= 0 else ""
            choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            usage = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": tokens}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [choice], "usage": usage}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def ballots_of(problem):
    return [
        votes.Ballot(
            Reply(text=str(answer), usage=Usage(PROMPT_TOKENS, tokens)), None if answer < 0 else answer
        )
        for answer, tokens in zip(problem["answers"][RESERVED:], problem["tokens"][RESERVED:], strict=True)
    ]


async def on_fresh_samples(policy, fresh):
    """Return the rule's share of right answers and its tokens a problem. Draws are with replacement."""
    luck, right, tokens = Random(0), 0, 0

    async def no_pick(*_):
        return Reply(text="", usage=Usage(PROMPT_TOKENS, 1))

    for ballots in fresh * REPEATS:

        async def cast(samples, earlier, ballots=ballots):
            return [*earlier, *luck.choices(ballots, k=len(samples))]

        kept, calls = await votes.choose(policy, cast, no_pick, str(luck.random()))
        right += kept.text == "0"
        tokens += sum(call.usage.tokens for call in calls)
    return right / len(fresh) / REPEATS, tokens / len(fresh) / REPEATS


def rule_of(policy):
    return handofftax.Policy(**{name: policy.get(name) for name in ("votes", "vote_rule", "ahead_by")})


def evaluate(problems, folder, seed, truth):
    """Return each rule's forecast beside what fresh samples give, and the outcome of each choice.

    `truth` keeps what fresh samples gave for each rule.
    """
    task, study = folder / "problems.jsonl", folder / "study"
    task.write_text(
        "".join(json.dumps({"input": f"Problem {n}", "target": 0}) + "\n" for n in range(len(problems)))
    )
    with replaying(problems) as url:
        model = {"model": "openai/replayed", "base_url": url, "max_output_tokens": 100_000, "concurrency": 4}
        measured = handofftax.measure(
            task, probe="samples", problems=len(problems) // 2, study=study, seed=seed, **model
        )
    rules = {rule_of(rule["policy"]): rule for rule in measured.analysis.to_dict()["rules"]}
    fresh = [*map(ballots_of, problems)]
    truth |= {policy: asyncio.run(on_fresh_samples(policy, fresh)) for policy in rules if policy not in truth}
    choices = []
    for points in POINTS_BELOW_THE_BEST:
        target = max(right for right, _ in truth.values()) - points / 100
        advice = handofftax.plan(study, objective="step-accuracy", target=target)
        right, tokens = truth[rule_of(advice.policy.to_dict())]
        cheapest = min(cost for share, cost in truth.values() if share >= target)
        choices.append((points, right >= target, advice.target.probability, tokens / cheapest))
    return [(policy, rule, *truth[policy]) for policy, rule in rules.items()], choices


def main(path):
    groups = defaultdict(list)
    with gzip.open(path, "rt") as lines:
        for row in map(json.loads, lines):
            groups[row["set"], row["model"]].append(row)
    truths = defaultdict(dict)
    print("On the default half")
    report(groups, [0] * len(groups), truths)
    print("\nEach on a half of its own")
    report(groups, range(1, len(groups) + 1), truths)


def report(groups, seeds, truths):
    forecasts, choices = defaultdict(list), defaultdict(list)
    for (name, problems), seed in zip(groups.items(), seeds, strict=True):
        with tempfile.TemporaryDirectory() as folder:
            rules, chosen = evaluate(problems, Path(folder), seed, truths[name])
        for policy, rule, right, tokens in rules:
            if not policy.vote_rule:
                held = rule["failure"]["low"] <= 1 - right <= rule["failure"]["high"]
                cost = (rule["prompt_tokens"] + rule["output_tokens"]) / tokens
                forecasts[policy.ahead_by or 0, policy.votes or 1].append(
                    (1 - rule["failure"]["value"] - right, held, cost)
                )
        for points, *outcome in chosen:
            choices[points].append(outcome)

    print("| Rule | Sets | Forecast less fresh | Mean miss | Held | Tokens, forecast / fresh |")
    for (lead, count), rows in sorted(forecasts.items()):
        errors, held, costs = zip(*rows, strict=True)
        name = f"Lead of {lead}" if lead else f"Vote of {count}"
        print(
            f"| {name} | {len(rows)} | {100 * mean(errors):+.1f} "
            f"| {100 * mean(map(abs, errors)):.1f} | {sum(held)} | {median(costs):.2f} |"
        )
    print(
        "\n| Points below the best rule | Met | Sum of stated chances | Cost / the cheapest: median, most |"
    )
    for points, rows in choices.items():
        met, chances, costs = zip(*rows, strict=True)
        print(
            f"| {points} | {sum(met)} of {len(rows)} | {sum(chances):.1f} "
            f"| {median(costs):.2f}, {max(costs):.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
