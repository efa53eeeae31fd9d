"""Progress on standard error: a live line in a terminal, and a plain one now and then in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from handofftax.core.calls import Spent
from handofftax.core.progress import SILENT, Progress
from handofftax.reporting.console import console, text
from handofftax.reporting.numbers import spending

_SECONDS_BETWEEN_LOG_LINES = 20


class _Shown(Progress):
    def __init__(self) -> None:
        self.console = console(stderr=True)
        self._stage = "Starting"
        self._share: float | None = None
        self._spent: Spent | None = None
        self._start: tuple[float, float] | None = None
        self._logged_at = time.monotonic()
        self.live = Live(
            console=self.console, get_renderable=self._line, transient=True, redirect_stdout=False
        )

    def stage(self, words: str) -> None:
        self._stage = words
        if self._spent is None:
            self._share = self._start = None
            if not self.console.is_terminal:
                self.tell(words)

    def advance(self, share: float | None, spent: Spent | None = None) -> None:
        now = time.monotonic()
        # Replaying stored calls is quick, and says nothing of how long the rest will take.
        replaying = spent is not None and self._spent is not None and spent.calls == self._spent.calls
        if share is not None and (self._start is None or (replaying and now - self._start[0] < 1)):
            self._start = (now, share)
        self._share, self._spent = share, spent or self._spent
        if not self.console.is_terminal and now - self._logged_at > _SECONDS_BETWEEN_LOG_LINES:
            self.tell(f"{self._stage}: {self._status()}")

    def tell(self, words: str) -> None:
        self._logged_at = time.monotonic()
        self.console.print(text(words), soft_wrap=True)

    def _status(self) -> str:
        parts = [spending(self._spent)] if self._spent else []
        if self._share is not None and self._start is not None and self._share > self._start[1]:
            since, share_then = self._start
            left = (time.monotonic() - since) * max(0.0, 1 - self._share) / (self._share - share_then)
            parts.append(f"up to {left // 60:.0f}:{int(left % 60):02d} left")
        return ", ".join(parts)

    def _line(self) -> Table:
        line = Table.grid(padding=(0, 2))
        bar = ProgressBar(total=None if self._share is None else 1, completed=self._share or 0, width=20)
        line.add_row(text(self._stage, "bold"), bar, text(self._status()))
        return line


@contextmanager
def shown_progress(wanted: bool) -> Iterator[Progress]:
    if not wanted:
        yield SILENT
        return
    shown = _Shown()
    if not shown.console.is_terminal:
        yield shown
        return
    with shown.live:
        yield shown
