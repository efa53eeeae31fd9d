"""Runs the Codex CLI on one case, for `handofftax tune`.

    handofftax tune --command "python examples/codex_agent.py" --cases cases.jsonl --budget 20usd

A case is {"folder": "repo", "prompt": "Fix the failing test.", "check": "pytest -q"}. Codex works in a copy
of the folder, and the run succeeds if the check then does. The check runs code that the agent wrote, outside
Codex's sandbox. Arguments go to `codex exec`, in place of `--sandbox workspace-write`.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import handofftax

case = json.loads(os.environ["HANDOFFTAX_CASE"])
setting = handofftax.export(os.environ["HANDOFFTAX_POLICY"], to="codex").text
overrides = [f"--config={line}" for line in setting.split("\n") if line and not line.startswith("#")]
command = ["codex", "exec", "--json", "--skip-git-repo-check", *overrides]
command += sys.argv[1:] or ["--sandbox", "workspace-write"]

with tempfile.TemporaryDirectory() as scratch:
    work = shutil.copytree(case["folder"], Path(scratch, "work"), symlinks=True)
    codex = subprocess.run([*command, "--", case["prompt"]], cwd=work, stdout=subprocess.PIPE, check=True)
    check = subprocess.run(case["check"], shell=True, cwd=work, stdout=sys.stderr, check=False)

thread = next(
    event["thread_id"] for event in map(json.loads, codex.stdout.splitlines()) if "thread_id" in event
)
home = Path(os.getenv("CODEX_HOME", "~/.codex")).expanduser()
transcript = next(home.glob(f"sessions/**/*{thread}.jsonl"))
print(json.dumps({"success": check.returncode == 0, "transcript": str(transcript)}))
