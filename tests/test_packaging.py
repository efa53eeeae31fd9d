import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_source_file_and_runs_the_main_job_without_any_extra(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
        sources = [path for path in (ROOT / "src").rglob("*.*") if "__pycache__" not in path.parts]
        assert {path.relative_to(ROOT / "src").as_posix() for path in sources} <= set(archive.namelist())

    extras = ["xllamacpp", "gguf", "polars", "matplotlib", "ray", "langchain", "openai", "pydantic_ai"]
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({extras}))\n"
        "import handofftax.cli as cli; assert 'site' in cli.__file__.split('/'); cli.main()"
    )
    words = ["advise", "--model", "sim/ledger", "--depth", "10", "--budget", "200k", "--json"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    ran = subprocess.run(
        [sys.executable, "-c", code, *words], cwd=tmp_path, env=environment, capture_output=True
    )
    assert ran.returncode == 0, ran.stderr.decode()
    assert (tmp_path / json.loads(ran.stdout)["report"]).is_file()
