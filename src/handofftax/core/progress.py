"""How long jobs say where they are, without knowing who listens."""

from handofftax.core.calls import Spent


class Progress:
    """A listener for progress that ignores everything. The terminal subclasses it."""

    def stage(self, words: str) -> None:
        """Report that a new part of the job has begun, such as a download or a round."""

    def advance(self, share: float | None, spent: Spent | None = None) -> None:
        """Report the share of the job that is done, where known, and what it has cost."""

    def tell(self, words: str) -> None:
        """Report something that the user should know now."""


SILENT = Progress()
