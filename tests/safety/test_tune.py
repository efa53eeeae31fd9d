"""`tune` runs only what the user named, notices an edited agent, keeps no key, and keeps to its budget."""

import json
import random
import runpy
import shlex
import shutil
import sqlite3
import string
import sys
from contextlib import chdir, closing
from pathlib import Path

import pytest

import handofftax
from handofftax.cli import execute
from handofftax.core.errors import BadInput

PYTHON = f"{shlex.quote(sys.executable)} -S -B"
DESIGNS = [{"name": "a"}, {"name": "b"}]
OUTCOME = {"success": True, "loads": [1000, 1500], "handoffs": 0}
REPORT = """
import json
print("ran", file=open("ran.log", "a"))
print(json.dumps({"success": GOOD, "loads": [1000, 1500], "handoffs": 0}))
"""
SHELL_AGENT = """echo ran >> ran.log; echo '{"success": true, "loads": [1000], "handoffs": 0}'"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)


def replace_in(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def runs(folder="."):
    """Return how often the agent has run in a folder since this was last asked."""
    log = Path(folder, "ran.log")
    count = len(log.read_text().splitlines()) if log.exists() else 0
    log.unlink(missing_ok=True)
    return count


def tune(command, **options):
    return handofftax.tune(command, **{"cases": range(30), "policies": DESIGNS, "episodes": 4} | options)


def change_setup(study, **fields):
    """Change a study as its sender could. A field that is None is removed."""
    with closing(sqlite3.connect(Path(study, "study.sqlite"))) as db, db:
        where = "WHERE kind = 'tune:' AND name = 'setup'"
        setup = json.loads(db.execute(f"SELECT body FROM documents {where}").fetchone()[0]) | fields
        body = json.dumps({name: value for name, value in setup.items() if value is not None})
        db.execute(f"UPDATE documents SET body = ? {where}", (body,))


@pytest.fixture
def checkouts():
    """`main` holds a tuned agent. `branch` is a copy of it, in which the agent fails every case."""
    write({"main/agent.sh": SHELL_AGENT})
    with chdir("main"):
        tune("sh agent.sh", episodes=30, study="s")
    runs("main")
    shutil.copytree("main", "branch")
    replace_in("branch/agent.sh", "true", "false")


def test_a_copied_study_runs_nothing_until_its_command_is_named_and_then_runs_it_here(checkouts, capsys):
    with chdir("branch"):
        assert execute(["trial", "s", "--gate", "--target", "0.5"]) == 2
        to_type = shlex.split(capsys.readouterr().err.splitlines()[-1])
        assert (to_type[-2:], runs(), runs("../main")) == (["--command", "sh agent.sh"], 0, 0)
        assert execute(to_type[1:]) == 3
        assert execute(["trial", "s", "--gate"]) == 3
    assert (runs("branch"), runs("main")) == (60, 0)


def test_a_trusted_command_runs_beside_its_study_but_never_in_place_of_this_checkout(checkouts):
    assert handofftax.trial("main/s", gate=True).gate.passed
    assert runs("main") == 30
    with chdir("branch"), pytest.raises(BadInput, match="the one in the current folder"):
        handofftax.trial("../main/s", gate=True)
    assert runs("main") == 0


@pytest.mark.parametrize(
    "fields",
    [{"agent": "sh agent.sh \x1b[2K\r\u202e\n"}, {"folder": "../../branch"}, {"cases": ["other"] * 30}],
)
def test_a_study_that_was_swapped_in_place_is_not_trusted(fields, checkouts):
    change_setup("main/s", **fields)
    with chdir("main"), pytest.raises(BadInput, match="until you name it") as refusal:
        handofftax.trial("s")
    assert [line.isprintable() for line in str(refusal.value).split("\n")] == [True, True]
    assert runs("main") + runs("branch") == 0


IMPORTS = "from tools.settings import GOOD" + REPORT
EDITS = {
    "a script": (f"{PYTHON} agent.py", {"agent.py": "GOOD = True" + REPORT}),
    "an import": (
        f"{PYTHON} app/agent.py",
        {"app/tools/settings.py": "GOOD = True", "app/agent.py": IMPORTS},
    ),
    "a package": (
        f"env PYTHONPATH=lib {PYTHON} -m bot",
        {"lib/bot/settings.py": "GOOD = True", "lib/bot/__main__.py": "from .settings import GOOD" + REPORT},
    ),
    "an argument": (
        f"{PYTHON} agent.py --config=settings",
        {
            "settings": "True",
            "agent.py": "import sys; GOOD = 'True' in open(sys.argv[1][9:]).read()" + REPORT,
        },
    ),
    "a prompt": (
        f"{PYTHON} agent.py",
        {"prompt.md": "True", "agent.py": "GOOD = 'True' in open('prompt.md').read()" + REPORT},
    ),
    "a wrapper": (
        "sh -c 'sh run.sh'",
        {"tools/settings.py": "GOOD = True", "agent.py": IMPORTS, "run.sh": f"{PYTHON} agent.py"},
    ),
    "a project": (f"sh -c 'cd app && {PYTHON} agent.py'", {"app/agent.py": "GOOD = True" + REPORT}),
}


@pytest.mark.parametrize("kind", EDITS)
def test_the_same_tuning_starts_afresh_after_an_edit_and_keeps_the_earlier_runs(kind):
    command, files = EDITS[kind]
    write(files)

    def successes_and_runs():
        return sum(option.succeeded for option in tune(command).options), runs() + runs("app")

    write({"unrelated.py": "a = 1"})
    assert successes_and_runs() == (4, 4)
    if kind != "a project":
        write({"unrelated.py": "a = 2"})
    assert successes_and_runs() == (4, 0)
    replace_in(next(iter(files)), "True", "False")
    assert [successes_and_runs(), successes_and_runs()] == [(0, 4), (0, 0)]
    replace_in(next(iter(files)), "False", "True")
    assert successes_and_runs() == (4, 0)


def test_files_that_the_agent_or_handofftax_write_are_not_edits():
    write(
        {
            "agent.sh": SHELL_AGENT + '; echo "$HANDOFFTAX_RUN" | tee -a "$@" >&2',
            "old.json": "",
            "notes.md": "",
        }
    )
    command = "sh agent.sh old.json new.json"
    study = tune(command).study
    handofftax.report(study)
    handofftax.export(study, out="policy.json")
    write({"notes.md": "Unrelated.", "other.py": ""})
    tune(command, episodes=6)
    tune(command, episodes=6)
    assert runs() == 6


def test_a_function_starts_afresh_when_its_file_changes_but_not_when_its_limit_does():
    script = f"""
import handofftax
def agent(case, policy):
    print("ran", file=(log := open("ran.log", "a")))
    log.close()
    return {OUTCOME}
plan = handofftax.tune(agent, range(9), policies={DESIGNS}, episodes=4)
"""
    write({"script.py": script})
    for old, new, bought, successes in [
        ("", "", 4, 4),
        ("episodes=4", "episodes=6", 2, 6),
        ("True", "False", 6, 0),
    ]:
        replace_in("script.py", old, new)
        plan = runpy.run_path("script.py")["plan"]
        assert (runs(), sum(option.succeeded for option in plan.options)) == (bought, successes)


def test_a_function_in_a_notebook_starts_afresh_when_what_it_calls_changes():
    cells = {"__name__": "notebook"}
    exec(f"def agent(case, policy): return {OUTCOME} | dict(success=solve())", cells)
    for solved in (True, False):
        exec(f"def solve(): return {solved}", cells)
        assert sum(option.succeeded for option in tune(cells["agent"]).options) == 4 * solved


def test_a_trial_of_an_edited_agent_buys_new_runs_and_a_new_tuning_shows_no_old_trial():
    write({"agent.sh": SHELL_AGENT})
    tune("sh agent.sh", study="s")
    for _ in range(2):
        assert handofftax.trial("s", episodes=3).arms[0].observed.value == 1
    assert runs() == 4 + 6
    replace_in("agent.sh", "true", "false")
    trial = handofftax.trial("s", episodes=3)
    assert (trial.arms[0].observed.value, runs()) == (0, 6)
    assert "model_changed" in [warning.code for warning in trial.warnings]
    assert "Forecast beside outcome" in handofftax.report("s").html
    tune("sh agent.sh", study="s")
    assert "Forecast beside outcome" not in handofftax.report("s").html


def made_up_key(prefix, length=36):
    return prefix + "".join(random.Random(prefix).choices(string.ascii_letters + string.digits, k=length))


def test_a_tuning_with_no_fingerprint_and_a_key_in_its_stored_command_buys_nothing_again():
    write({"agent.sh": SHELL_AGENT})
    command = f"sh agent.sh --auth {made_up_key('')}"
    study = tune(command).study.rename("studies/tune-cases-0a1b2c")
    change_setup(study, files=None, agent=command)
    assert made_up_key("") not in handofftax.report(study).html
    assert (tune(command).study, runs()) == (study, 4)


def test_keys_reach_the_agent_and_nothing_that_is_stored_or_shown(capsys):
    header, flag, filed, in_case = map(
        made_up_key, ("", "h" + "f_", "AI" + "za", "gh" + "p_"), (36, 34, 35, 36)
    )
    crash = 'case $HANDOFFTAX_RUN in 1) echo "401: /v1?key=$(cat .token)" >&2; exit 1;;'
    crash += ' 2) echo "${2#* }"; exit;; esac'
    agent = f'echo "$HANDOFFTAX_CASE $*" >> seen.log; {crash}; {SHELL_AGENT}'
    cases = "".join(json.dumps({"id": n, "task": f"Push with {in_case}."}) + "\n" for n in range(4))
    write({".token": filed, "agent.sh": agent, "cases.jsonl": cases})
    command = f"sh agent.sh -H 'x-api-key: {header}' --auth {flag}"
    words = ["tune", "--command", command, "--cases", "cases.jsonl", "--episodes", "10", "--study", "s"]
    assert [execute(words), execute(words), runs()] == [0, 0, 8]
    assert execute(["trial", "s", "--gate"]) == 2
    assert execute(["trial", "s", "--gate", "--command", command]) == 0
    assert [execute(["report", "s"]), execute(["export", "s", "--to", "calls"])] == [0, 0]

    seen = Path("seen.log").read_text().splitlines()
    assert [all(key in line for key in (header, flag, in_case)) for line in seen] == [True] * 14
    kept = b"".join(file.read_bytes() for file in Path("s").iterdir()) + "".join(capsys.readouterr()).encode()
    assert [key for key in (header, flag, filed, in_case) if key.encode() in kept] == []


def test_a_key_in_a_list_of_cases_reaches_the_trial_and_one_in_a_policy_is_refused():
    key, seen = made_up_key("gh" + "p_"), []

    def agent(case, policy):
        seen.append(case["token"])
        return OUTCOME

    tune(agent, cases=[{"token": key}], study="s")
    handofftax.trial("s", task=agent)
    assert (seen, key.encode() in Path("s/study.sqlite").read_bytes()) == ([key] * 6, False)
    with pytest.raises(BadInput, match="through the environment"):
        tune(agent, policies=[{}, {"options": {"api_key": key}}])


class Stuck:
    """On a quarter of the cases it spends ten times the usual, and then crashes or reports no cost."""

    def __init__(self, *, crashes=True):
        self.bills, self.crashes = [], crashes

    def __call__(self, case, policy):
        # A budget in money is refused if the very first outcome has no cost.
        stuck = case % 4 == 0 and (self.crashes or len(self.bills) > 0)
        self.bills.append(5 if stuck else 0.5)
        if stuck and self.crashes:
            raise RecursionError("step limit")
        return OUTCOME | {"cost_usd": None if stuck else 0.5}


@pytest.mark.parametrize("crashes", [True, False])
@pytest.mark.parametrize("budget", [20, 100])
def test_runs_of_unknown_cost_are_charged_and_stop_the_spending(budget, crashes):
    agent = Stuck(crashes=crashes)
    for _ in range(2):
        plan = tune(agent, cases=range(48), episodes=1000, budget=f"{budget}usd")
    assert budget / 2 < sum(agent.bills) <= budget
    assert plan.spent.usd == 0.5 * len(agent.bills)
    assert any("as the costliest one" in warning.message for warning in plan.warnings)


def test_a_case_that_crashes_again_is_a_failure():
    plan = tune(agent := Stuck(), cases=range(48), episodes=120)
    assert (len(agent.bills), plan.choice.success.value) == (120, pytest.approx(0.75, abs=0.05))
    assert "step limit" in str(plan)
