"""Off-the-shelf agents: transcripts as results and as a start, each one's limits, and the bill."""

import json
import random
from itertools import count
from pathlib import Path

import pytest

import handofftax
from handofftax import Compactor, tune
from handofftax.core import prices
from handofftax.core.calls import Fault
from handofftax.core.errors import BadInput
from handofftax.core.policy import Policy
from handofftax.routes.agent.estimate.costs import AgentPrices
from handofftax.routes.agent.last_line import read_outcome
from tests.routes.agent.agent import Agent
from tests.routes.agent.conftest import shown

CASES, MODEL = list(range(40)), "gpt-5.3-codex"
TIERED = "input=1,output=5,cache_read=0.1,cache_write=1.25;above=100k,input=5,output=25"


class Codex:
    """Writes a rollout as the Codex CLI does, and keeps its true bill."""

    def __init__(self, steps=40):
        self.steps, self.numbers, self.policies, self.usd = steps, count(), set(), 0.0

    def __call__(self, case, policy, folder="rollouts"):
        self.policies.add(policy)
        number, load, sent, total = next(self.numbers), 10_000, 0, 0
        lines = [("session_meta", {"id": f"{folder}{number}", "cli_version": "0.177.3"})]
        lines += [("turn_context", {"model": MODEL})]

        def call(load, cached, output):
            nonlocal total
            total += load + output
            self.usd += prices.lookup(f"openai/{MODEL}").cost(load, output, cached)
            last = {"input_tokens": load, "cached_input_tokens": cached, "output_tokens": output}
            info = {"last_token_usage": last, "total_token_usage": {"input_tokens": total}}
            lines.append(
                ("event_msg", {"type": "token_count", "info": info | {"model_context_window": 258_400}})
            )

        for step in range(self.steps):
            if step and sent > (policy.compact_at_tokens or 240_000):
                call(load, 0, 800)
                lines.append(("compacted", {"message": "word " * 640}))
                load, sent = 14_000, 9000
            lines.append(
                ("response_item", {"type": "function_call", "name": "sh", "arguments": "{}", "call_id": "c"})
            )
            call(load, sent, 100)
            sent, load = load, load + 2000
        Path(folder).mkdir(exist_ok=True)
        path = Path(folder, f"rollout-{number}.jsonl")
        path.write_text("".join(json.dumps({"type": kind, "payload": body}) + "\n" for kind, body in lines))
        return {"success": random.Random(number).random() < 0.8, "transcript": path}


def test_a_transcript_gives_the_steps_the_handoffs_and_the_bill_and_tells_what_can_be_tried():
    plan = tune(codex := Codex(), CASES, episodes=30, margin=5, concurrency=1)
    assert plan.spent.usd == pytest.approx(codex.usd)
    assert {(policy.handoff, policy.note_tokens) for policy in codex.policies if policy.hands_off} == {
        ("note", 300)
    }
    assert all(option.steps == pytest.approx(40) for option in plan.options)
    assert all(option.reached == option.episodes * option.policy.hands_off for option in plan.options)
    assert (plan.agent, "Codex's default" in shown(plan)) == ("codex", True)


def test_with_no_threshold_a_coding_agent_may_compact_by_its_own_default():
    plan = tune(Codex(steps=130), CASES, episodes=10, threshold="60k", concurrency=1, study="s")
    assert plan.baseline.reached == plan.baseline.episodes > 2


@pytest.mark.parametrize("form", ["transcript", "usage"])
def test_handoffs_that_nothing_marks_are_counted_where_the_load_falls(form):
    def agent(case, policy):
        contexts = [4, 4, 4] if policy.hands_off else [12]
        step = [{"role": "user", "content": "word " * 800}, {"role": "assistant", "content": f"Case {case}."}]
        Path("t.jsonl").write_text("\n".join(json.dumps({"messages": step * steps}) for steps in contexts))
        usage = [{"prompt_tokens": 1000 * (step + 1)} for steps in contexts for step in range(steps)]
        return {"success": True, form: usage if form == "usage" else "t.jsonl"}

    plan = tune(agent, CASES, policies=[{}, {"chunk": 4}], episodes=12, concurrency=1, study="s")
    runs = map(json.loads, handofftax.export("s", to="calls").text.splitlines())
    assert {(run["policy"]["chunk"], run["handoffs"]) for run in runs} == {(None, 0), (4, 2)}
    assert plan.episodes == 12


@pytest.mark.parametrize("content", [None, "", "not json", '{"a": 1}\n'])
def test_a_transcript_that_cannot_be_read_is_a_fault_that_names_it(content):
    if content is not None:
        Path("t.jsonl").write_text(content)
    with pytest.raises(Fault, match=r"t\.jsonl"):
        read_outcome({"success": True, "transcript": "t.jsonl"})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"agent": "codex", "strategy": "mask"}, "Codex has no setting for any --strategy"),
        ({"agent": "codex", "policies": [{}, {"chunk": 3}]}, "policy's chunk"),
        ({"agent": "claude-code", "note_prompt": "Be brief."}, "--note-prompt"),
        ({"agent": "claude-code", "threshold": "30k"}, "earlier than 67,000"),
    ],
)
def test_what_the_agent_cannot_do_is_refused_before_any_run(options, words):
    with pytest.raises(BadInput, match=words):
        tune(Agent(), CASES, episodes=20, **options)
    assert not Path("studies").exists()


def test_a_study_of_transcripts_gives_the_baseline_a_short_list_and_the_bill():
    recorder = Codex(steps=160)
    for case in range(6):
        recorder(case, Policy(compact_at_tokens=200_000), "recorded")
    advice = handofftax.advise("recorded", study="s")
    dry = tune(Codex(), CASES, episodes=12, study="s", dry_run=True)
    assert dry.usd == pytest.approx(2 * recorder.usd, rel=0.01)

    plan = tune(codex := Codex(steps=160), CASES, episodes=12, study="s", concurrency=1)
    sizes = sorted(policy.compact_at_tokens for policy in codex.policies)
    assert (sizes[0], sizes[-1]) == (advice.policy.compact_at_tokens, advice.today.compact_at_tokens)
    assert 3 <= len(sizes) <= 4
    assert plan.baseline.policy.compact_at_tokens == pytest.approx(200_000, rel=0.02)
    setting = handofftax.export("s", to="codex").text
    assert setting == f"model_auto_compact_token_limit = {plan.policy.compact_at_tokens}\n"


@pytest.mark.parametrize("as_list", [True, False])
@pytest.mark.parametrize("steps", [10, 90])
def test_each_call_is_priced_at_its_own_size_with_its_cache_writes(steps, as_list):
    rates, loads = prices.parse(TIERED), range(10_000, 10_000 + 2000 * steps, 2000)
    compactor, usages, true = Compactor({}), [], 0.0
    for load, read in zip(loads, [0, *loads], strict=False):
        counts = {"cache_read_input_tokens": read, "cache_creation_input_tokens": load - read}
        usages.append({"input_tokens": 0, "output_tokens": 200, **counts})
        compactor.compact([{"role": "user", "content": "x"}])
        compactor.record({"usage": usages[-1]})
        true += rates.cost(load, 200, read, load - read)
    outcome = read_outcome({"success": True, "usage": usages} if as_list else compactor.outcome(True))
    assert AgentPrices(prices=rates).usd(Policy(), outcome) == pytest.approx(true)


def test_calls_that_name_their_models_are_priced_by_each():
    usage = [{"model": name, "prompt_tokens": 100_000} for name in ("gpt-4o", "gpt-4o-mini")]
    assert AgentPrices().usd(Policy(), read_outcome({"success": True, "usage": usage})) == pytest.approx(
        0.265
    )


@pytest.mark.parametrize("concurrency", [1, 8])
def test_a_money_budget_holds_within_one_run_for_each_in_flight(concurrency):
    def change(outcome, case, policy):  # Runs suddenly cost 30 times what any has before.
        return outcome | {"cost_usd": 0.1 if len(agent.calls) < 20 else 3.0}

    spent = tune(agent := Agent(change), CASES, budget="4usd", concurrency=concurrency).spent.usd
    assert 4 < spent <= 4 + 3 * concurrency
