import json
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser

import pytest

import handofftax
from handofftax.cli import execute
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from tests.advice.planning.profiles import FLAT, RUNNING_EXAMPLE, measured, run_whole
from tests.api.plans import forecasts_in


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plan") / "my study"
    handofftax.measure("ledger", model="sim/ledger", study=folder, budget="1M", depth=20, prices="3,15,0.3")
    return folder


@pytest.fixture
def typed_file(tmp_path):
    path = tmp_path / "profile.json"
    path.write_text(json.dumps(RUNNING_EXAMPLE))
    return path


def words(source, **options):
    return " ".join(str(handofftax.plan(source, **options)).split())


@pytest.mark.parametrize("method", ["posterior", "paper"])
def test_an_export_gives_the_same_answer_as_its_study(study, tmp_path, method):
    handofftax.export(study, to="profile", out=tmp_path / "profile.json", method=method)
    for options in ({}, {"depth": 300, "objective": "cost-per-success"}):
        original = handofftax.plan(study, method=method, **options).to_dict()
        assert original.pop("study") == str(study)
        assert forecasts_in(handofftax.plan(tmp_path / "profile.json", **options).to_dict()) == forecasts_in(
            original
        )
    assert original["choice"]["usd"] > 0 and original["spent"]["calls"] > 0


def test_a_study_says_that_it_is_simulated_and_under_which_check(study):
    said = words(study)
    assert said.startswith("Simulated.") and "fees aside (the check 'stationary')" in said


@pytest.mark.parametrize(
    "options", [[], ["--depth", "9"], ["--target", "0.3", "--no-cache"], ["--tax", "0.9"]]
)
def test_the_suggested_commands_work_and_export_the_policy_shown(study, capsys, options):
    assert execute(["plan", str(study), *options, "--json"]) == 0
    policy = json.loads(capsys.readouterr().out)["choice"]["policy"]
    execute(["plan", str(study), *options])
    lines = [line.partition(": handofftax ")[2] for line in capsys.readouterr().out.splitlines()]
    others = [shlex.split(line) for line in lines if line and not line.startswith("export ")]
    (export,) = [shlex.split(line) for line in lines if line.startswith("export ")]
    assert execute(export) == 0
    assert json.loads(capsys.readouterr().out) == policy
    assert all(execute([*command, "--dry-run"]) == 0 for command in others)


def test_a_what_if_names_its_regime_and_what_would_change_it():
    said = words(RUNNING_EXAMPLE, depth=20)
    assert said.startswith(
        "Use a chain: hand off every 5 steps (at about 3,300 tokens), with a 300-token note."
    )
    assert "71.0% of the time, against 57.1% for one agent" in said
    assert "The curve rises" in said and "One agent would win with a tax above 0.185" in said
    flat = words(RUNNING_EXAMPLE | {"curve": FLAT}, depth=20)
    assert flat.startswith("Keep one agent.") and "The curve is flat" in flat
    thrifty = words(RUNNING_EXAMPLE | {"curve": FLAT}, depth=20, margin=2)
    assert (
        thrifty.startswith("The cheapest within 2 points of one agent: hand off once")
        and "saves 30%" in thrifty
    )


@pytest.mark.parametrize(
    ("source", "options", "opening"),
    [
        (measured((0, 2e-6), (0.05, 0.03)), {}, "It is a tie. The best bet so far"),
        (measured(g0=2), {}, "This model is too weak"),
        (replace(measured(), borrowed=True), {}, "No verdict"),
        (measured(), {"target": 0.6}, "The cheapest way to 60% success"),
        (measured(), {"target": 0.99}, "Nothing reaches 99% success"),
        (measured(notes=(0,)), {}, "Use a chain: start afresh every"),
        (measured(notes=()), {}, "The best bet so far: one agent"),
    ],
)
def test_the_first_words_are_the_answer(source, options, opening):
    assert words(source, depth=20, **options).startswith(opening)


def test_an_answer_says_what_it_saves_and_may_lose_and_when_to_stop():
    said = words(run_whole(measured(), 20), depth=20, prices="3,15")
    assert re.search(r"costs \$[\d.]+ a job in place of \$[\d.]+, which saves \d+%", said)
    assert said.index("saves") < said.index("and at most") and "nats" not in said
    tie = handofftax.plan(run_whole(measured((0, 1e-8), (0.001, 0.002)), 20), depth=20)
    assert tie.safe_to_stop and "it is safe to stop measuring." in " ".join(str(tie).split())
    assert "would settle it" not in " ".join(str(tie).split())
    for doubtful in (
        run_whole(measured((0, 2e-6), (0.05, 0.08)), 20),
        measured(notes=()),
        measured((0, 1e-8)),
    ):
        assert not handofftax.plan(doubtful, depth=20).safe_to_stop


@pytest.mark.parametrize("objective", ["success", "step-accuracy", "cost-per-success"])
@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({}, {"depth": 1}),
        ({}, {"depth": 2, "chunk": [2, 10**9]}),
        ({"curve": {"kind": "flat", "g0": 0}}, {"prices": "0,0"}),
        ({"curve": {"kind": "flat", "g0": 1e6}}, {}),
        ({"handoffs": [{"note_tokens": 0, "tax": -5}], "base_tokens": 0}, {}),
        ({"handoffs": [{"note_tokens": 10**6, "tax": 1e6}]}, {"window": "100k"}),
        ({"step_tokens": 1e-3, "difficulty_variance": 50}, {"window": 2000}),
        ({"curve": {"kind": "points", "loads": [5], "failure": [0.5]}}, {"window": 3000}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_edges_give_finite_json_and_words(changes, options, objective):
    advice = handofftax.plan(RUNNING_EXAMPLE | changes, **{"depth": 12, "objective": objective} | options)
    assert json.loads(json.dumps(advice.to_dict(), allow_nan=False))["choice"]["fits"]
    assert not {"nan", "inf", "none"} & {word.strip("%.,()").lower() for word in str(advice).split()}


def test_other_sizes_and_a_stated_tax_are_the_same_as_typing_them():
    typed = RUNNING_EXAMPLE | {
        "base_tokens": 0,
        "step_tokens": 2000,
        "handoffs": [{"note_tokens": 50, "tax": 0.1}],
    }
    given = handofftax.plan(
        RUNNING_EXAMPLE, depth=30, base_tokens=0, step_tokens="2k", tax=0.1, note_tokens=50
    )
    assert given.to_dict() == handofftax.plan(typed, depth=30).to_dict()


def test_a_profile_may_be_given_as_its_json():
    assert handofftax.plan(json.dumps(RUNNING_EXAMPLE, indent=80), depth=20).choice.chunk == 5


def test_a_missing_depth_is_said_aloud():
    assert [warning.code for warning in handofftax.plan(RUNNING_EXAMPLE).warnings] == ["default_depth"]


def test_sources_side_by_side_share_the_first_ones_job(study, typed_file):
    both = handofftax.plan(study, typed_file)
    assert [(plan.label, plan.goal.depth) for plan in both.plans] == [
        ("sim/ledger on ledger", 20),
        (str(typed_file), 20),
    ]
    assert both.to_dict()["plans"][1]["choice"] == handofftax.plan(typed_file, depth=20).to_dict()["choice"]
    assert str(both).startswith("Simulated.")


def test_the_best_of_several_follows_the_objective():
    sturdy, lean = measured(step_tokens=2000.0, slope=(1e-7, 1e-8)), measured(g0=0.01)
    assert handofftax.plan(lean, sturdy, depth=20).best.label == "profile 2"
    assert handofftax.plan(lean, sturdy, depth=20, objective="cost-per-success").best.label == "profile 1"
    assert handofftax.plan(lean, sturdy, depth=20, target=0.5).best.label == "profile 1"
    assert handofftax.plan(lean, lean, depth=20).best_probability == pytest.approx(0.5, abs=0.03)


def test_names_and_warnings_stay_text():
    hostile = "<img src=x>[bold]\x1b[2J"
    advice = handofftax.plan(replace(measured(), check=hostile, caveats=(Caveat("x", hostile),)), depth=9)
    several = handofftax.plan(RUNNING_EXAMPLE | {"label": hostile}, RUNNING_EXAMPLE, depth=9)
    for shown in (advice, several):
        tags, parser = [], HTMLParser()
        parser.handle_starttag = lambda tag, _, tags=tags: tags.append(tag)
        parser.feed(shown._repr_html_())
        assert "table" in tags and "img" not in tags
        assert "<img src=x>[bold]\\x1b[2J" in str(shown)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--depth", "0"], "depth"),
        (["--target", "90"], "target"),
        (["--tax", "nan"], "tax"),
        (["--step-tokens", "-4"], "step_tokens"),
        (["--note-tokens", "77"], "note_tokens 77"),
        (["--prices", "openai/no-such-model"], "No list price"),
        (["--check", "strict"], "Only a study"),
        (["x" * 5000], "no study or profile file"),
        (["missing.json"], "no study or profile file at missing.json"),
    ],
)
def test_bad_options_exit_2_with_their_cause(typed_file, capsys, options, cause):
    assert execute(["plan", str(typed_file), *options, "--json"]) == 2
    assert cause in json.loads(capsys.readouterr().out)["error"]["message"]


def test_a_source_of_no_known_kind_is_refused():
    with pytest.raises(BadInput, match="not 3"):
        handofftax.plan(3)


def test_a_what_if_loads_nothing_heavy(typed_file):
    code = (
        "import sys; from handofftax.cli import execute; execute(['plan', sys.argv[1]]);"
        "print({'scipy', 'aiohttp', 'genai_prices', 'sqlite3', 'jinja2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, typed_file], text=True).endswith("set()\n")
