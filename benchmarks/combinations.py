"""`advise --target` on records, against the best combination by brute force. The model is simulated."""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import numpy as np

import handofftax
from tests.models.server import ChatServer
from tests.routes.records.invoices import EFFORTS, LONG_RULES, PRICES, SHORT_RULES, Clerk, write_invoices

TARGET = 0.95
BATCHES = (1, 2, 5, 10, 15, 20, 25, 30, 50, 100)
RULES = (*({"votes": count} for count in range(1, 10)), *({"ahead_by": lead} for lead in (2, 3)))
_RECORDS = 30_000
_FIRST_SEED = 300


def decided(clerk, failure, batch, votes=None, ahead_by=None):
    """The share of records right, and the calls that a batch takes. This shares no code with the package."""
    rng, most = np.random.default_rng(0), votes or 10 * ahead_by
    chance = np.where(rng.random(_RECORDS) < clerk.hopeless, 1.0, failure)
    counts, taken = np.zeros((_RECORDS, 51), dtype=np.int8), np.zeros(_RECORDS)
    racing = np.arange(_RECORDS)
    for _ in range(most):
        wrong = rng.random(len(racing)) < chance[racing]
        counts[racing, wrong * rng.integers(1, 51, len(racing))] += 1
        taken[racing] += 1
        if ahead_by:
            second, first = np.sort(counts[racing])[:, -2:].T
            racing = racing[first - second < ahead_by]
    leaders = counts == counts.max(axis=1, keepdims=True)
    return (leaders[:, 0] / leaders.sum(axis=1)).mean(), taken.reshape(-1, batch).max(axis=1).mean()


def brute_force(clerk, server, rules, folder):
    """Each combination's true rate and dollars for a thousand, with a call's size taken from a real one."""
    known = {}
    for batch in BATCHES:
        policy = {"chunk": batch, "batch": batch, "note_tokens": 0}
        file = write_invoices(folder / f"{batch}.jsonl", batch)
        call = handofftax.run(
            file, policy=policy, depth=batch, study=folder / f"s{batch}", **_on(server, rules)
        )
        for effort, rule in product(EFFORTS, RULES):
            failure = clerk.failure(call.spent.prompt_tokens, batch, effort)
            right, calls = decided(clerk, failure, batch, **rule)
            usd = calls * (call.spent.usd + 0.4e-6 * EFFORTS[effort][1]) * 1000 / batch
            known[batch, effort, rule.get("votes"), rule.get("ahead_by")] = right, usd
    return known


def _on(server, rules):
    return {"model": "openai/clerk", "base_url": server.url, "system": rules, "prices": PRICES}


def advised(known, server, rules, folder, seed, records):
    """The choice's true rate and cost, its forecast, and what the search spent."""
    file = write_invoices(folder / "labelled.jsonl", records, first=10_000 * seed)
    asked = {"target": TARGET, "budget": "5usd", "seed": seed, "study": folder / f"seed{seed}"}
    advice = handofftax.advise(file, **asked, **_on(server, rules))
    server.calls.clear()
    own, forecast = advice.policy, advice.choice.step_accuracy
    votes = own.votes or (None if own.ahead_by else 1)
    right, usd = known[own.batch or 1, own.thinking, votes, own.ahead_by]
    return right, usd, forecast.value, forecast.low <= right <= forecast.high, advice.spent.usd


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--records", type=int, default=300)
    options, clerk = parser.parse_args(), Clerk()
    seeds = range(_FIRST_SEED, _FIRST_SEED + options.seeds)
    print(
        "| Instructions | Best | Reached | Over the best: mean, most | Within 1.2 | Bias | Covered | Search |"
    )
    print("|---" * 8 + "|")
    for name, rules in {"1,000 tokens": LONG_RULES, "10 tokens": SHORT_RULES}.items():
        with ChatServer(clerk) as server, tempfile.TemporaryDirectory() as scratch:
            known = brute_force(clerk, server, rules, folder := Path(scratch))
            rows = [advised(known, server, rules, folder, seed, options.records) for seed in seeds]
        best = min(usd for right, usd in known.values() if right >= TARGET)
        right, usd, forecast, covered, spent = np.array(rows).T
        reached, ratios = right >= TARGET, usd / best
        print(
            f"| {name} | ${best:.3f} | {reached.sum()} | {ratios.mean():.2f}, {ratios.max():.2f} "
            f"| {(reached & (ratios <= 1.2)).sum()} | {100 * (forecast - right).mean():+.1f} "
            f"| {covered.sum():.0f} | ${spent.mean():.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
