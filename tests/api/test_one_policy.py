"""One study gives one policy, whichever command is asked."""

import html
import json

import numpy as np
import pytest

import handofftax
from tests.data.readers import samples
from tests.data.readers.samples import write

CURVE = "load,n,failures\n" + "".join(f"{load},2000,{4 + load // 500}\n" for load in range(0, 90_000, 6000))


def fitted(folder):
    rng = np.random.default_rng(0)
    for n in range(12):
        loads = np.cumsum([4000, *rng.lognormal(7, 1, rng.integers(10, 50))]).astype(int).tolist()
        write(folder, f"runs/{n}.traj.json", samples.mini_swe(f"i{n}", loads))
    table = write(folder, "curve.csv", CURVE)
    return handofftax.fit(table, folder / "runs", tax=0.03, seed=3, study=folder / "study").guidance.policy


def calibrated(folder):
    return handofftax.advise("ledger", model="sim/knee", budget="500k", study=folder / "study").policy


def calibrated_then_fitted(folder):
    calibrated(folder)
    return fitted(folder)


def probed(folder):
    calibrated(folder)
    handofftax.measure("ledger", model="sim/knee", probe="samples", budget="500k", study=folder / "study")
    return handofftax.plan(folder / "study").policy


def tuned(folder):
    def agent(case, policy):
        limit = policy.compact_at_tokens
        loads = [1000 + 500 * step % (limit - 1000 if limit else 10**9) for step in range(30)]
        return {
            "success": bool(limit) or case % 3 == 0,
            "loads": loads,
            "handoffs": 14_500 // (limit or 10**9),
        }

    options = {"threshold": "4k,8k", "note_tokens": 300, "study": folder / "study"}
    return handofftax.tune(agent, range(30), episodes=60, **options).policy


@pytest.mark.parametrize("make", [fitted, calibrated, calibrated_then_fitted, probed, tuned])
def test_fit_plan_report_and_export_agree(make, tmp_path):
    policy, study = make(tmp_path), tmp_path / "study"
    assert policy.hands_off
    assert handofftax.plan(study).policy == policy
    assert json.loads(handofftax.export(study, objective="success").text) == policy.to_dict()
    shown = html.unescape(handofftax.report(study).path.read_text(encoding="utf-8"))
    assert f'"compact_at_tokens": {policy.compact_at_tokens}' in shown
    assert f'"chunk": {json.dumps(policy.chunk)}' in shown
    if make in (calibrated, probed):
        handofftax.export(study, to="profile", out=tmp_path / "profile.json")
        assert handofftax.plan(tmp_path / "profile.json").policy == policy
