from pathlib import Path

import pytest

from benchmarks.crossing.tables import TABLES

PAGE = Path(__file__).parents[2] / "docs" / "evidence.md"


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.__name__)
def test_the_published_tables_are_the_trials_results(table):
    assert f"\n\n{table()}\n\n" in PAGE.read_text(encoding="utf-8")
