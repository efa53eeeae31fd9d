import json
import math
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

import handofftax
from handofftax.advice.goal import Goal
from handofftax.advice.planning.joint import make_plan
from handofftax.advice.profile import CurveDraws, TaxShape
from handofftax.advice.profile_file import parse_profile, profile_to_dict
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from tests.advice.planning.profiles import RUNNING_EXAMPLE, measured, typed

KINDS = [
    ({"kind": "flat", "g0": 0.01}, 0.01),
    ({"kind": "linear", "g0": 0.002, "slope": 5e-6}, 0.027),
    ({"kind": "knee", "g0": 0.01, "knee": 4000, "slope": 1e-5}, 0.02),
    ({"kind": "saturating", "g0": 0.02, "g_max": 0.2, "scale": 5000}, 0.2 - 0.18 / math.e),
    ({"kind": "points", "loads": [0, 10_000], "failure": [0.1, 0.5]}, -math.log(0.7)),
]


def exported(profile):
    return json.loads(json.dumps(profile_to_dict(profile), allow_nan=False))


@pytest.mark.parametrize(("curve", "loss"), KINDS)
def test_each_kind_of_curve_is_read_and_written(curve, loss):
    assert typed(curve=curve).curve(np.array([5000.0])) == pytest.approx([loss])
    assert exported(typed(curve=curve)).items() >= {"version": 2, **RUNNING_EXAMPLE, "curve": curve}.items()


@pytest.mark.parametrize("kind", ["Flat", " FLAT ", "flat."])
def test_a_kind_is_read_as_people_type_it(kind):
    assert exported(typed(curve={"kind": kind, "g0": 0.01}))["curve"] == {"kind": "flat", "g0": 0.01}


def test_a_typed_profile_keeps_every_digit():
    handoffs = [{"note_tokens": 300, "tax": 0.0123456789}]
    assert exported(typed(handoffs=handoffs))["handoffs"] == handoffs


def test_difficulty_spreads_the_losses():
    plan = make_plan(typed(difficulty_variance=0.3), Goal(depth=20))
    assert plan.single.success.value == pytest.approx((1 + 0.3 * 0.56) ** (-1 / 0.3))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "what if.json"
    path.write_text(json.dumps(RUNNING_EXAMPLE | {"window": "32k"}, indent=2), encoding, newline="\r\n")
    assert handofftax.plan(path).profile.window == 32_000


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"curve": {"kind": "wavy"}}, "kind"),
        ({"curve": {"kind": "linear", "g0": 0.1}}, "slope"),
        ({"curve": {"kind": "flat", "g0": -0.1}}, "g0"),
        ({"curve": {"kind": "flat", "g0": math.nan}}, "g0"),
        ({"curve": {"kind": "points", "loads": [1, 2], "failure": [0.1, 1.2]}}, "failure"),
        ({"curve": {"kind": "points", "loads": [2, 1], "failure": [0.1, 0.2]}}, "loads"),
        ({"step_tokens": -400}, "step_tokens"),
        ({"step_tokens": 0}, "step_tokens"),
        ({"base_tokens": math.inf}, "base_tokens"),
        ({"difficulty_variance": -1}, "difficulty_variance"),
        ({"handoffs": [{"note_tokens": -1, "tax": 0}]}, "note_tokens"),
        ({"handoffs": [{"note_tokens": 1, "tax": math.nan}]}, "tax"),
        ({"handoffs": [{"note_tokens": 1, "tax": 0}] * 2}, "their own note_tokens"),
        ({"windw": 100}, "window"),
        ({"version": 3, "novelty": 1}, "newer handofftax"),
    ],
)
def test_bad_input_names_its_field(changes, cause):
    with pytest.raises(BadInput, match=f"^mine.json.*{cause}"):
        parse_profile(RUNNING_EXAMPLE | changes, "mine.json")


def test_every_field_of_a_measured_profile_survives():
    rng = np.random.default_rng(0)
    drawn = {part.name: rng.random(400) for part in fields(TaxShape) if part.type == "Floats"}
    shape = TaxShape(**drawn | {"weights": rng.random((400, 4)), "generations": 4})
    profile = measured(
        window=30_000,
        check="strict",
        caveats=(Caveat("drift", "Steps get harder."),),
        by_step=CurveDraws(np.array([1.0, 9.0]), rng.random((400, 2)) / 100),
        before_errors=measured(g0=0.001),
    )
    profile = replace(
        profile, handoffs=(replace(profile.handoffs[0], shape=shape, note_loss=rng.random(400) / 99),)
    )
    again = parse_profile(exported(profile)).profile
    assert make_plan(again, Goal(depth=30)).to_dict() == make_plan(profile, Goal(depth=30)).to_dict()
    assert exported(again) == exported(profile)


def test_an_edit_to_an_export_is_used_or_refused_and_never_ignored():
    content = exported(measured())
    assert parse_profile(content | {"step_tokens": 900}).profile.step_tokens == 900
    content["handoffs"][0]["tax"] = 0.3
    with pytest.raises(BadInput, match="handoffs was edited"):
        parse_profile(content)
    del content["draws"]
    assert make_plan(parse_profile(content).profile, Goal(depth=20)).tax.value == pytest.approx(0.3)


@pytest.mark.parametrize(
    "damage", [{"curve": None}, {"difficulty_variance": {"shape": [3], "float64": "AA"}}]
)
def test_damaged_draws_are_refused(damage):
    content = exported(measured())
    with pytest.raises(BadInput, match="draws are damaged"):
        parse_profile(content | {"draws": content["draws"] | damage})


def test_a_profile_saved_at_version_1_still_gives_its_answer():
    plan = handofftax.plan(Path(__file__).parent / "planning" / "profile-v1.json")
    assert (plan.verdict, plan.goal.depth, plan.choice.chunk, plan.spent.calls) == ("chain", 50, 3, 2013)
    assert plan.choice.success.value == pytest.approx(0.30836, abs=1e-4)


def test_a_first_version_profile_with_a_borrowed_curve_still_gives_no_verdict():
    content = profile_to_dict(measured(caveats=(Caveat("borrowed", "From elsewhere."),)))
    del content["draws"]["borrowed"], content["draws"]["recorded"]
    assert handofftax.plan(content | {"version": 1}, depth=20).verdict == "undecided"
