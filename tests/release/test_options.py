"""Every keyword and flag that a release took is still taken. Add to these tables; never take from them.

Each is given to a command whose input does not exist. An option that is taken leaves that as the complaint.
"""

import pytest

import handofftax
from tests.release.command_line import command, json_of

MISSING = "nowhere.jsonl"
NEVER_REACHED = "http://127.0.0.1:9"
POLICY = '{"chunk": 2}'

# For each option, values that must be taken. True is a flag without a value.
STUDY = {"config": ["a"], "check": ["answer"]}
GOAL = {
    "depth": [5],
    "objective": ["success", "step-accuracy", "cost-per-success"],
    "chunk": ["2,4"],
    "note_tokens": ["0,300"],
    "method": ["posterior", "paper"],
}
CHOICE = {"target": [0.9], "margin": [1], "job_budget": ["200k"], "no_cache": [True]}
SPENDING = {"budget": ["10M"], "dry_run": [True], "prices": ["3,15"], "progress": [True]}
CONNECTION = {
    "base_url": [NEVER_REACHED],
    "concurrency": [2],
    "requests_per_minute": [60],
    "tokens_per_minute": [9000],
    "timeout": [5],
    "proxy": [NEVER_REACHED],
    "header": ["X-Team: a"],
    "ray": ["local"],
}
TASK = {"study": ["a"], "seed": [1], "system": ["Answer."], "step_tokens": [40], "set": ["people=3"]}
MODEL = {
    "model": ["sim/flat"],
    "temperature": [0.5],
    "thinking": ["low"],
    "max_output_tokens": [64],
    "window": ["32k"],
    "extra_body": ['{"top_k": 1}'],
}
WORK = STUDY | SPENDING | TASK | MODEL | CONNECTION
NOTES = {"note_prompt": ["Sum up."], "note_model": ["sim/flat"], "keep_recent": [2]}
CALIBRATION = WORK | GOAL | NOTES | {"within": [4]}
WHAT_IF = {"prices": ["3,15"], "window": ["32k"], "step_tokens": [40], "base_tokens": [900], "tax": [0.02]}
PLAN = STUDY | GOAL | CHOICE | WHAT_IF
COLUMNS = ("load", "success", "failure", "count", "problem", "answer", "thinking", "arm", "cost")
FRAMEWORKS = ("python", "langchain", "langgraph", "deepagents", "openai-agents", "pydantic-ai", "inspect")

OPTIONS = {
    "advise": CALIBRATION | CHOICE,
    "measure": CALIBRATION
    | {"preset": ["paper"], "episodes": [4], "probe": ["samples", "thinking", "verifier", "batch"]}
    | {"problems": [10], "samples": [3], "levels": ["2,4"]},
    "plan": PLAN,
    "trial": STUDY
    | GOAL
    | CHOICE
    | SPENDING
    | CONNECTION
    | {"episodes": [4], "early": ["2,3"], "baseline": [POLICY], "policy": [POLICY]}
    | {"prediction": [1, 2, 3, 4, 5, 6], "against": ["b"]},
    "run": WORK | {"policy": [POLICY], "out": ["a.jsonl"], "episodes": [4], "depth": [5]},
    "fit": {name: ["a"] for name in (*COLUMNS, "conversation", "step", "score", "baseline", "study")}
    | {"where": ["a=1"], "pass_mark": [0.5], "bins": [4], "decimal_mark": ["point", "comma"], "seed": [1]}
    | {"thresholds": ["8k,16k"], "note_tokens": [300], "tax": [0.02], "prices": ["3,15"], "same_task": [True]}
    | {"base_tokens": [900], "step_tokens": [40], "depth": [5]},
    "tune": SPENDING
    | NOTES
    | {"episodes": [4], "policies": [MISSING], "baseline": [POLICY], "margin": [5], "study": ["a"]}
    | {"seed": [1], "objective": ["success", "cost-per-success"], "concurrency": [2], "timeout": [5]}
    | {"threshold": ["8k,16k"], "chunk": ["2,4"], "note_tokens": ["300,900"], "strategy": ["note,mask,reset"]}
    | {"model": ["openai/gpt-5-mini"], "window": ["32k"]},
    "report": PLAN | {"out": ["a.html"], "figures": ["a"], "examples": [1]},
    "export": PLAN | {"to": ["policy", "profile", "calls", *FRAMEWORKS, "anthropic"], "out": ["a.json"]},
}

STATED_WORKLOAD = {"base_tokens": 900, "step_tokens": 40, "depth": 5}
NEEDS = {
    ("measure", "episodes"): {"preset": "paper"},
    ("measure", "problems"): {"probe": "samples"},
    ("measure", "samples"): {"probe": "samples"},
    ("measure", "levels"): {"probe": "batch"},
    ("trial", "against"): {"prediction": 2},
    **{("fit", name): STATED_WORKLOAD for name in STATED_WORKLOAD},
}
ALWAYS = {
    "advise": {"model": "sim/ledger"},
    "measure": {"model": "sim/ledger"},
    "run": {"model": "sim/ledger", "policy": POLICY},
    "tune": {"command": "true", "cases": MISSING, "episodes": 2},
}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def complaint_in_python(name, options):
    if name == "trial" and "policy" in options:
        options["policies"] = [options.pop("policy")]
    with pytest.raises(handofftax.BadInput) as caught:
        getattr(handofftax, name)(*([] if name == "tune" else [MISSING]), **options)
    return caught.value.message


def complaint_on_the_command_line(name, options):
    words = [] if name == "tune" else [MISSING]
    for option, value in options.items():
        if option != "progress":  # A command always shows it.
            words += [f"--{option.replace('_', '-')}", *([] if value is True else [value])]
    error = json_of(name, *words, status=2)["error"]
    return "usage" if error["code"] == "usage" else error["message"]


@pytest.mark.parametrize("complaint", [complaint_in_python, complaint_on_the_command_line])
@pytest.mark.parametrize("name", OPTIONS)
def test_every_released_option_is_taken(name, complaint):
    def tried(option, value):
        return complaint(name, ALWAYS.get(name, {}) | NEEDS.get((name, option), {}) | {option: value})

    assert MISSING not in tried("never_released", 1)
    complaints = {(option, v): tried(option, v) for option, values in OPTIONS[name].items() for v in values}
    assert {given: words for given, words in complaints.items() if MISSING not in words} == {}


def test_paper_takes_its_flags():
    _, shown = command("paper", "--help")
    assert {"--out", "--no-figures"} <= set(shown.split())


def test_the_version_is_printed():
    status, shown = command("--version")
    assert status == 0
    assert shown[0].isdigit()
