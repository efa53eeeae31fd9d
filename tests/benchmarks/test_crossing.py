from pathlib import Path

import pytest

from benchmarks.crossing.tables import TABLES
from benchmarks.width.tables import branches_table

PAGE = Path(__file__).parents[2] / "docs" / "evidence.md"


@pytest.mark.parametrize("table", (*TABLES, branches_table), ids=lambda table: table.__name__)
def test_the_published_tables_are_the_trials_results(table):
    assert f"\n\n{table()}\n\n" in PAGE.read_text(encoding="utf-8")
