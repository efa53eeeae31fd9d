import json
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from PIL import Image

import handofftax
from handofftax import BadInput, cli
from handofftax.reporting import chart_files
from handofftax.reporting.charts import Chart, Label, linear, rows
from handofftax.reporting.page.votes import votes_section
from tests.report.pages import HOSTILE, HOSTILE_NAME, charts, sections, words


def test_a_measured_study_has_every_section_that_it_has_data_for(ledger):
    assert sections(ledger.html) == [
        *("designs", "curve", "depth", "chunks", "tax", "regime"),
        *("trial", "failures", "notes", "settings", "next"),
    ]
    assert ledger.path.read_text(encoding="utf-8") == ledger.html
    shown = words(ledger.html)
    assert "These results are simulated" in shown
    assert "handofftax measure ledger" in shown and "--note-tokens 150,600" in shown
    assert not re.search(r"\b(nan|inf|None)\b", ledger.html.partition("<body>")[2])


def test_no_absolute_path_is_shown(ledger, hostile):
    for page in (ledger.path, hostile):
        html = page.read_text(encoding="utf-8")
        assert "private" in str(page) and "private" not in html


def test_the_command_takes_plans_options_and_writes_figures(ledger, tmp_path, capsys):
    out, folder = tmp_path / "new" / "page.html", tmp_path / "figures"
    options = [
        "--depth",
        "12",
        "--step-tokens",
        "700",
        "--chunk",
        "3,4",
        "--note-tokens",
        "150",
        "--examples",
        "0",
    ]
    command = ["report", str(ledger.path.parent), "--out", str(out), "--figures", str(folder), *options]
    assert cli.execute([*command, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    html = out.read_text(encoding="utf-8")
    assert result["report"] == str(out)
    assert "The job has 12 steps, and each adds about 700 tokens" in words(html)
    assert not {"failures", "notes"} & set(sections(html))
    # Another step size replaces the one that was asked for: it is not a second resizing.
    stop = html.partition('<template id="at-20-200">')[2].partition("</template>")[0]
    assert (
        stop.count('data-code="resized"') == 1 and "700" not in stop.partition("<ul")[2].partition("</ul")[0]
    )

    assert result["figures"] == [str(folder / f"{n}.{kind}") for n in charts(html) for kind in ("svg", "png")]
    with Image.open(folder / "depth.png") as picture:
        colours = {colour for _, colour in picture.convert("RGB").getcolors(10**6)}
    assert {(0x1F, 0x5F, 0xD1), (0xB9, 0x50, 0x0A)} <= colours
    assert "Simulated." in "".join(ElementTree.parse(folder / "depth.svg").getroot().itertext())


def test_text_stays_text_in_a_figure():
    label = Label((0, 0.5), HOSTILE_NAME)
    chart = Chart(name="own", title=HOSTILE_NAME, x=linear("x", [1]), y=rows(1), labels=[label])
    svg = ElementTree.fromstring(chart_files.images(chart, HOSTILE)["svg"])
    assert "".join(svg.itertext()).count(HOSTILE_NAME) == 2
    assert not [each for each in svg.iter() if each.tag.endswith(("script", "img"))]


def test_the_page_needs_no_extra_and_the_figures_name_theirs(hostile, tmp_path):
    study = shutil.copytree(hostile.parent, tmp_path / "study")
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['matplotlib', 'polars', 'PIL']))\n"
        "from handofftax.cli import execute\n"
        "print(execute(['report', sys.argv[1], '--figures', 'f']), execute(['report', sys.argv[1]]))"
    )
    ran = subprocess.run([sys.executable, "-c", script, study], cwd=tmp_path, capture_output=True, text=True)
    assert ran.stdout.endswith("2 0\n")
    assert "'figures' extra" in ran.stderr


def test_bad_input_is_refused_before_any_work(ledger, tmp_path):
    study = ledger.path.parent
    for message, folder, options in (
        ("There is no study", tmp_path, {}),
        ("is a folder", study, {"out": tmp_path}),
        ("would destroy", study, {"out": study / "study.sqlite"}),
        ("Name a folder", study, {"figures": ledger.path}),
        ("examples must be a whole number", study, {"examples": -1}),
        ("Did you mean depth", study, {"dept": 3}),
    ):
        with pytest.raises(BadInput, match=message):
            handofftax.report(folder, **options)


def test_fits_report_before_they_add_up_to_a_plan(tmp_path):
    table = tmp_path / "private" / "samples.csv"
    table.parent.mkdir()
    lines = [
        f"{problem},{int((problem + n) % 4 > 0)},{100 * (1 + n % 2)}"
        for problem in range(20)
        for n in range(8)
    ]
    table.write_text("\n".join(["problem,success,thinking", *lines]))
    handofftax.fit(table, study=table.parent / "study", where="thinking=100")
    html = handofftax.report(table.parent / "study").html
    assert "data-1-votes" in charts(html)
    assert "20 of 80 trials failed" in words(html) and "no curve" in words(html)
    assert 'id="controls"' not in html and "private" not in html


def test_a_tuned_study_shows_its_own_plan(tmp_path):
    def agent(case, policy):
        limit = policy.compact_at_tokens or 10**6
        loads = [500 + 500 * step % limit for step in range(20)]
        return {"success": limit < 6000 or case["n"] % 4 == 0, "loads": loads, "handoffs": 10_000 // limit}

    plan = handofftax.tune(agent, cases=[{"n": n} for n in range(12)], episodes=30, study=tmp_path)
    html = handofftax.report(tmp_path).html
    assert sections(html) == ["designs", "curve", "settings", "next"]
    assert json.dumps(plan.policy.to_dict()) in words(html)
    assert f"{plan.choice.success.value:.1%}" in words(html)
    assert 'id="controls"' not in html
    with pytest.raises(BadInput, match="takes no --depth"):
        handofftax.report(tmp_path, depth=5)


def test_probes_are_drawn_against_their_tokens(tmp_path):
    for probe in ("samples", "thinking"):
        handofftax.measure("hanoi", model="sim/low-correlation", study=tmp_path, probe=probe, problems=60)
    html = handofftax.report(tmp_path).html
    assert sections(html) == ["designs", "votes", "settings", "next"]
    plan = handofftax.plan(tmp_path)
    assert json.dumps(plan.policy.to_dict(), ensure_ascii=False) in words(html)
    (chart,) = votes_section(plan.profile.probes, plan.policy).charts
    drawn = {dots.name: [dot.at for dot in dots.dots] for dots in chart.dots}
    thinking = next(probe for probe in plan.profile.probes if probe.name == "thinking")
    expected = [(rule.prompt_tokens + rule.output_tokens, rule.failure.value) for rule in thinking.rules[1:]]
    assert drawn["Thinking longer"] == sorted(expected) and len(drawn["Votes"]) > 2
