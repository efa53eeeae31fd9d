"""The real Codex CLI, tuned through examples/codex_agent.py, from its transcripts to its setting.

The scripted model must end by writing down a code that an early step showed. It loses the code in a long
prompt, and a summary keeps it only if the request asks for every id. So just one way of compacting works.
"""

import json
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.agents.model import Job, serving
from benchmarks.agents.programs import CODEX, CODEX_CONFIG, INSTALLED, MODEL, codex, is_isolated
from handofftax.core.handoff import NOTE_PROMPTS

ROOT = Path(__file__).parents[2]
CASES, RUNS, THRESHOLD, LONGEST_READ = 12, 24, 20_000, 26_000
_CODE = re.compile(r"CODE-\d+")


@dataclass
class Recall(Job):
    steps: int = 14

    def command(self, step, prompt):
        if step == 2:
            return "cat code.txt"
        if step == self.steps + 1:
            code = _CODE.search(prompt) if len(prompt) // 4 <= LONGEST_READ else None
            return f"echo {code[0] if code else 'lost'} > answer.txt"
        return super().command(step, prompt)

    def answer(self, request):
        text, command, billed = super().answer(request)
        code = _CODE.search(self.prompts[-1])
        if billed.summary and code and "List every name, id" in json.dumps(request["input"][-1]):
            text = f"{code[0]} {text}"
        return text, command, billed


@dataclass
class Threads:
    """A job for each conversation that reaches the server."""

    jobs: dict[str, Recall] = field(default_factory=dict)

    @property
    def calls(self):
        return [call for job in self.jobs.values() for call in job.calls]

    def answer(self, request):
        return self.jobs.setdefault(request["prompt_cache_key"], Recall()).answer(request)


def check(folder, dollars, prices):
    """Yields whether each thing that should hold does."""
    if not is_isolated():
        raise RuntimeError("Call isolate() before running an agent.")
    home = folder / "codex-tuned"
    for part in (".codex", "bin"):
        (home / part).mkdir(parents=True)
    (home / "bin/codex").symlink_to(min(INSTALLED.glob(CODEX)))
    with (home / "cases.jsonl").open("w") as cases:
        for number in range(CASES):
            (repo := home / f"repo-{number}").mkdir()
            (repo / "code.txt").write_text(f"CODE-{1000 + number}\n")
            case = {"folder": repo.name, "prompt": "Write down the code.", "check": "cmp code.txt answer.txt"}
            print(json.dumps(case), file=cases)

    def handofftax(*words):
        variables = {"PATH": f"{home}/bin:/usr/bin:/bin", "HOME": str(home), "PYTHONPATH": f"{ROOT}/src"}
        command = [sys.executable, "-m", "handofftax", *map(str, words)]
        return subprocess.run(
            command, cwd=home, env=variables, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    with serving(Recall()) as url:
        handofftax("advise", codex(folder / "codex-recorded", url), "--study", "s", "--prices", prices)
    example = shlex.join([sys.executable, f"{ROOT}/examples/codex_agent.py", "-s", "danger-full-access"])
    with serving(threads := Threads()) as url:
        (home / ".codex/config.toml").write_text(CODEX_CONFIG.format(model=MODEL, url=url))
        arguments = ["--study", "s", "--command", example, "--cases", "cases.jsonl", "--episodes", RUNS]
        arguments += ["--threshold", THRESHOLD, "--note-prompt", "facts", "--note-prompt", "decisions"]
        plan = json.loads(handofftax("tune", *arguments, "--prices", prices, "--concurrency", 1, "--json"))
    print(handofftax("plan", "s"))

    setting = handofftax("export", "s", "--to", "codex")
    with serving(job := Recall()) as url:
        codex(folder / "codex-set", url, setting)
    asked = [prompt for call, prompt in zip(job.calls, job.prompts, strict=True) if call.summary]
    billed, logged = plan["spent"]["usd"], dollars(threads)
    facts = {
        f"{plan['episodes']} runs of Codex, with no fault": plan["episodes"] == RUNS
        and plan["agent"] == "codex",
        "It chose the one prompt that works": plan["choice"]["policy"].get("note_prompt")
        == NOTE_PROMPTS["facts"],
        f"It billed ${billed:.4f}, and the server ${logged:.4f}": abs(billed / logged - 1) < 0.001,
        "With the exported setting, Codex asked for that note": asked
        and all("List every name" in p for p in asked),
    }
    for words, held in facts.items():
        print(f"{words}: {'yes' if held else 'MISSED'}")
        yield bool(held)
