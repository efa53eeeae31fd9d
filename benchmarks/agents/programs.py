"""Running coding agents with only loopback, a clean environment and an empty home.

They reach for their makers' hosts by default.
"""

import json
import os
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

INSTALLED = Path(__file__).parents[2] / ".tools/agents/node_modules"
MODEL = "gpt-5.3-codex"
"""The name that the agents are given, so that the scripted model's calls have a list price."""
WINDOW = 272_000
SMALLER_MODEL, SMALLER_WINDOW = "smaller", 128_000
"""A second model in the same configuration, which a setting for the first must leave alone."""
PROMPT = "Do the job."

CODEX = "@openai/codex-linux-*/vendor/*/bin/codex"
CODEX_CONFIG = """
model = "{model}"
model_provider = "scripted"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false
model_providers.scripted = {{ name = "scripted", base_url = "{url}", wire_api = "responses" }}
"""
_OPENCODE = {
    1: ("opencode-linux-*/bin/opencode", "--pure"),
    2: ("@opencode/cli-linux-*/bin/opencode", "--standalone"),
}
_OPENCODE_OFF = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE", "SHARE")


def is_isolated() -> bool:
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def isolate() -> None:
    """Start this program again in a network namespace of its own. It needs Linux, `unshare` and `ip`."""
    if not is_isolated():
        if os.environ.get("HANDOFFTAX_ISOLATED"):
            sys.exit("A new network namespace has more than loopback here, so no agent was run.")
        os.environ["HANDOFFTAX_ISOLATED"] = "1"
        inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, *sys.orig_argv[1:]]
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", *inside])


def _run(pattern: str, arguments: list[str], home: Path, **variables: str) -> None:
    if not is_isolated():
        raise RuntimeError("Call isolate() before running an agent.")
    with (home / "output.log").open("w") as log:
        subprocess.run(
            [min(INSTALLED.glob(pattern)), *arguments],
            cwd=home / "work",
            env={"PATH": "/usr/bin:/bin", "HOME": str(home), **variables},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            timeout=600,
            check=True,
        )


def codex(home: Path, url: str, setting: str = "", prompt: str = PROMPT) -> Path:
    """`home` must not exist yet. `setting` is pasted into its configuration. Gives the transcripts."""
    (home / "work").mkdir(parents=True)
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(setting + CODEX_CONFIG.format(model=MODEL, url=url))
    arguments = ["exec", "--json", "--skip-git-repo-check", "-s", "danger-full-access", prompt]
    _run(CODEX, arguments, home)
    return home / ".codex/sessions"


def opencode(
    home: Path, url: str, setting: str = "", prompt: str = PROMPT, model: str = MODEL, version: int = 1
) -> Path:
    """As for `codex`. It merges the setting, which is its `opencode.json`, with the provider."""
    (home / "work").mkdir(parents=True)
    (home / "work/opencode.json").write_text(setting or "{}")
    limit = {"context": SMALLER_WINDOW, "input": SMALLER_WINDOW, "output": 32_000}
    models = {MODEL: {}, SMALLER_MODEL: {"limit": limit}}
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url}, "models": models}
    own = {"provider": {"scripted": provider}, "model": f"scripted/{model}", "permission": "allow"}
    off = {f"OPENCODE_DISABLE_{name}": "1" for name in _OPENCODE_OFF}
    program, alone = _OPENCODE[version]
    arguments = ["run", alone, "--format", "json", "--title", "job", prompt]
    _run(program, arguments, home, OPENCODE_CONFIG_CONTENT=json.dumps(own), **off)
    return home / ".local/share/opencode/opencode.db"


def pi(home: Path, url: str, setting: str = "", prompt: str = PROMPT, model: str = MODEL) -> Path:
    """As for `codex`."""
    (home / "work").mkdir(parents=True)
    (own := home / ".pi/agent").mkdir(parents=True)
    (own / "settings.json").write_text(setting or "{}")
    models = [{"id": MODEL, "contextWindow": WINDOW}, {"id": SMALLER_MODEL, "contextWindow": SMALLER_WINDOW}]
    provider = {"baseUrl": url, "api": "openai-completions", "apiKey": "none", "models": models}
    (own / "models.json").write_text(json.dumps({"providers": {"scripted": provider}}))
    arguments = [str(INSTALLED / ".bin/pi"), "--provider", "scripted", "--model", model, "--print", prompt]
    _run("../../node/bin/node", arguments, home, PI_OFFLINE="1")
    return own / "sessions"


PROGRAMS = {"codex": codex, "opencode": opencode, "opencode-2": partial(opencode, version=2), "pi": pi}
