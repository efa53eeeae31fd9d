from pathlib import Path

import pytest

from benchmarks.crossing.tables import TABLES
from benchmarks.width.tables import branches_table

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("table", (*TABLES, branches_table), ids=lambda table: table.__name__)
def test_the_published_tables_are_the_trials_results(table):
    pages = [(DOCS / name).read_text(encoding="utf-8") for name in ("evidence.md", "reference/trials.md")]
    assert sum(f"\n\n{table()}\n\n" in page for page in pages) == 1
