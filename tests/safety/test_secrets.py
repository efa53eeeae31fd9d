"""Secrets in transcripts reach no request, study or page, and a study is private and ignored by git."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from random import Random

import pytest

import handofftax
from benchmarks.secrets import measure
from handofftax.core.secrets import HIDDEN, hide, hide_command, hide_json, hide_url
from tests.data.readers.samples import write
from tests.models.server import ChatServer
from tests.routes.replay.desk import DROPS, KEEPS, Desk, recorded_runs, write_runs
from tests.safety.formats import FORMATS, chat
from tests.safety.made_up import BASE62, SHAPES, made_up

EXAMPLE = Path(__file__).parents[1] / "release" / "rooms-135m"
STEPS = 7
QUICK = {"model": "openai/x", "budget": "50M", "lookahead": 2, "note_prompt": "facts", "progress": False}
posix_only = pytest.mark.skipif(os.name != "posix", reason="Windows has no such file modes")


def plant(rng):
    """Return a session with one secret of every shape in a random place, and the pieces of the secrets."""
    places = [[f"Text {n}."] for n in range(5 + 3 * STEPS)]
    pieces = []
    for shape in SHAPES:
        text, own = made_up(shape, rng)
        rng.choice(places).append(text)
        pieces += own
    system, task, description, given_system, given_description, *rest = ("\n".join(each) for each in places)

    def tools(description):
        return [
            {"type": "function", "function": {"name": "run", "description": description, "parameters": {}}}
        ]

    steps = [(rest[n], {"jobs": [{"command": rest[n + 1]}]}, rest[n + 2]) for n in range(0, len(rest), 3)]
    given = {"system": given_system, "tools": tools(given_description)}
    return (system, task, tools(description), steps), given, pieces


def files_in(folder):
    return {path.name: path.read_bytes().decode(errors="replace") for path in folder.iterdir()}


@pytest.mark.parametrize("form", FORMATS, ids=lambda form: form.__name__)
def test_planted_secrets_reach_no_request_study_or_page(tmp_path, capsys, form):
    session, given, pieces = plant(Random(form.__name__))
    content, study, seen = form(*session), tmp_path / "study", {}
    source = write(tmp_path, "run.jsonl" if isinstance(content, list) else "run.json", content)

    def parrot(call):
        seen.update({f"{name}, during the job": text for name, text in files_in(study).items()})
        return "Note. " + json.dumps(call.messages[1:-1])[-1000:]

    with ChatServer(parrot) as server:
        handofftax.advise(source, base_url=server.url, study=study, **given, **QUICK)
    seen |= files_in(study) | {"requests": json.dumps([call.body for call in server.calls])}
    for command in ("advise", "fit"):
        seen[command] = json.dumps(getattr(handofftax, command)(source, study=tmp_path / command).to_dict())
        seen |= {f"{name} of {command}": text for name, text in files_in(tmp_path / command).items()}
    seen["printed"] = "".join(capsys.readouterr())

    assert sum(piece in source.read_text() for piece in pieces) > len(pieces) / 2
    assert len(set(re.findall(r"\[hidden-\d+\]", seen["requests"]))) > len(SHAPES) / 3
    assert HIDDEN in seen["study.sqlite"] and HIDDEN in seen["study.sqlite-wal, during the job"]
    assert "report.html" in seen
    assert [(where, piece) for where, text in seen.items() for piece in pieces if piece in text] == []
    calls = [each for call in server.calls for turn in call.messages for each in turn.get("tool_calls", ())]
    assert calls and all("jobs" in json.loads(call["function"]["arguments"]) for call in calls)


@pytest.mark.parametrize("shape", SHAPES, ids=range(len(SHAPES)))
def test_each_shape_is_hidden_and_hiding_again_changes_nothing(shape):
    for seed in range(20):
        text, pieces = made_up(shape, Random(seed))
        hidden = hide(text)
        assert not any(piece in hidden for piece in pieces), text
        assert hide(hidden) == hidden


@pytest.mark.parametrize(
    "text",
    [
        "max_tokens=4096, eos_token='<|im_end|>', token_count: 12345678",
        "def login(user: str, password: str) -> None:\n    self.password = password",
        "    password = get_pw(user)\n    secret = response",
        "connect(password=settings.DB_PASSWORD, api_key=os.environ['OPENAI_API_KEY'])",
        "API_KEY=$API_KEY TOKEN=${TOKEN} SECRET=<your-secret> PASSWORD_FILE=/run/secrets/db PWD=/home/me",
        "The password is required. Reset your password to continue. --- PASS: TestLogin (0.01s)",
        "commit 3f786850e387550fdab836ed7e6dc881de23001b, call toolu_01A09q90qw90lq917835lq9",
        "id 123e4567-e89b-12d3-a456-426614174000 at http://localhost:8000/a@b, by git@host:me/repo.git",
        "from huggingface_hub import hf_hub_download_with_retries  # See sk-learn-compatible-estimators.",
        "docker run -u 1000:1000 -p 8080:80 image && mkdir -p build && sort --key 2",
    ],
)
def test_ordinary_text_stays_as_it_is(text):
    assert hide(text) == text


def test_a_placeholder_tells_secrets_apart_and_says_nothing_about_them():
    text = "A_PASSWORD={0}\nB_PASSWORD={1}\nlogin {0}"
    hidden = "A_PASSWORD=[hidden-1]\nB_PASSWORD=[hidden-2]\nlogin [hidden-1]"
    assert hide(text.format("hunter2", "hunter3")) == hide(text.format("swordfish", "open-9")) == hidden
    assert hide("DB_PASSWORD=postgres\nStart postgres.") == "DB_PASSWORD=[hidden-1]\nStart postgres."
    assert hide('password="p@ss/w0rd", so use p%40ss%2Fw0rd') == 'password="[hidden-1]", so use [hidden-1]'


def test_bodies_addresses_and_commands_lose_their_keys_and_nothing_else():
    key = "".join(Random(0).choices(BASE62, k=32))
    body = {
        "max_tokens": 9,
        "stop": ["key"],
        "api_key": "abcd",
        "headers": {"Authorization": f"Bearer {key}"},
    }
    assert hide_json(body) == body | {
        "api_key": "[hidden-1]",
        "headers": {"Authorization": "Bearer [hidden-2]"},
    }
    assert hide_url(f"https://me:pw@gateway.test/{key}/v1?a=b#c") == "https://gateway.test/[hidden-1]/v1"
    for path in (
        "openai/deployments/gpt-4o",
        f"accounts/{Random(0).randbytes(16).hex()}/ai",
        "Llama-3.1-70B",
    ):
        assert hide_url(f"https://gateway.test/{path}") == f"https://gateway.test/{path}"
    command = "KEY={0} run -H 'x-api-key: {1}' --auth {2} --token={3} -u me:{4} --max-tokens 500 {5}"
    keys = (key, "abcd1234", "letmein", "t0ken", "hunter2", key[::-1])
    assert hide_command(command.format(*keys)) == command.format(*(f"[hidden-{n}]" for n in range(1, 7)))


def test_a_password_that_only_a_short_run_labels_is_hidden_in_the_others_and_in_replies(tmp_path):
    password = "".join(Random(1).choices(BASE62, k=14))
    steps = [("Next.", {"command": f"unlock {password} {n}"}, "Done.") for n in range(STEPS)]
    write(tmp_path / "runs", "long.jsonl", chat("Work.", "Unlock.", [], steps))
    write(
        tmp_path / "runs", "short.jsonl", chat("Work.", f"PASSWORD={password}", [], [("Saved.", {}, "Yes.")])
    )

    def knowing(call):
        return call.answer(f"It is {password}.", tool_calls=[("c", "run", {"command": f"unlock {password}"})])

    with ChatServer(knowing) as server:
        handofftax.advise(tmp_path / "runs", base_url=server.url, study=tmp_path / "study", **QUICK)
    kept = "".join(files_in(tmp_path / "study").values())
    assert "It is [hidden-1]." in kept and password not in kept
    sent = json.dumps([call.body for call in server.calls])
    assert "unlock [hidden-1] 0" in sent and password not in sent
    figures, _ = measure(tmp_path / "runs")
    assert (figures["different secrets"], figures["characters hidden"]) == (1, 14 * (STEPS + 1))


def test_a_replay_tells_a_good_note_from_a_bad_one_when_every_fact_is_a_secret(tmp_path):
    runs, keys = write_runs(tmp_path / "runs.jsonl", recorded_runs(8, step_tokens=100)), []
    text = runs.read_text()
    for order in sorted(set(re.findall(r'order_id\\": \\"(\w+)', text))):
        keys.append("gh" + "p_" + "".join(Random(order).choices(BASE62, k=36)))
        text = re.sub(rf"\b{order}\b", keys[-1], text)
    runs.write_text(text)
    options = QUICK | {"note_prompt": [DROPS, KEEPS], "lookahead": 5, "study": tmp_path / "study"}
    with ChatServer(Desk()) as server:
        found = handofftax.advise(runs, base_url=server.url, **options).replay
        bought = len(server.calls)
        handofftax.advise(runs, base_url=server.url, **options)
    keeps, drops = found.handoffs
    assert (found.noise.value, keeps.policy.note_prompt, keeps.changed.value) == (0, KEEPS, 0)
    assert drops.behind.low > 0.5 and len(server.calls) == bought
    assert len(keys) > 20 and keys[0][:4] not in json.dumps([call.body for call in server.calls])


def git(*words):
    return subprocess.run(["git", *words], capture_output=True, text=True, check=True).stdout


def staged():
    git("add", "-A")
    return git("diff", "--cached", "--name-only", "-z").split("\0")[:-1]


def mode(path):
    return Path(path).stat().st_mode & 0o777


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """Transcripts, beside an empty working folder in which new files are readable by all."""
    before = os.umask(0o022)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    yield write_runs(tmp_path / "runs.jsonl", recorded_runs(1))
    os.umask(before)


@posix_only
def test_a_new_study_is_private_and_ignored(runs):
    git("init")
    study, modes = Path("studies/new"), {}

    def watching(call):
        modes.update({path.name: mode(path) for path in study.iterdir()})
        return "A note."

    with ChatServer(watching) as server:
        handofftax.advise(runs, base_url=server.url, study=study, **QUICK)
    assert {"study.sqlite", "study.sqlite-wal", "study.sqlite-shm", "study.lock"} <= modes.keys()
    assert (mode(study), mode(study / "report.html"), set(modes.values())) == (0o700, 0o600, {0o600})
    assert staged() == []


@posix_only
@pytest.mark.parametrize("folder", [".", "my [notes]"])
@pytest.mark.parametrize("in_repository", [True, False])
@pytest.mark.parametrize("rules", [None, "*.log"])
def test_a_study_in_the_users_own_folder_is_private_and_ignored_alone(runs, folder, in_repository, rules):
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    if rules:
        (folder / ".gitignore").write_text(rules)
    if in_repository:
        git("init")
    for _ in range(2):
        handofftax.advise(runs, study=folder)
    (folder / "mine.txt").write_text("Mine.")
    git("init")
    assert (mode(folder), mode(folder / "study.sqlite")) == (0o755, 0o600)
    ignore = [str(folder / ".gitignore")] if rules or not in_repository else []
    assert staged() == [*ignore, str(folder / "mine.txt")]
    if rules:
        kept = (folder / ".gitignore").read_text().splitlines()
        assert kept == [rules] if in_repository else kept[0] == rules and len(kept) == len(set(kept))


@posix_only
def test_an_older_study_is_left_alone_by_a_reader_and_made_private_by_a_writer(runs):
    git("init")
    (old := Path("old")).mkdir()
    shutil.copyfile(EXAMPLE / "study.sqlite", old / "study.sqlite")
    handofftax.plan(old)
    assert (mode(old), {path.name: mode(path) for path in old.iterdir()}) == (0o755, {"study.sqlite": 0o644})
    handofftax.advise(runs, study=old)
    assert (mode(old), mode(old / "study.sqlite"), staged()) == (0o700, 0o600, [])
