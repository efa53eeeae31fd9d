"""A prediction's claims, and the verdict that they add up to."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from handofftax.core.blocks import GAP, Aside, Block, Headline, Paragraph, ResultTable, cautions
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.display import Displayable
from handofftax.core.estimates import Estimate, as_json
from handofftax.reporting.numbers import points, spending

Verdict = Literal["supported", "contradicted", "undecided"]

STATEMENTS = {
    1: "The winner flips at the depth that the curve and the tax predict, and sooner when steps are larger.",
    2: "A model with a flatter curve keeps one agent ahead to a greater depth.",
    3: "The predicted chunk size beats both one step an agent and one agent for all.",
    4: "Some note length beats both shorter and longer ones.",
    5: "At equal budget, a vote beats longer thinking just when its floor is below the thinking floor.",
    6: "A fresh verifier removes more failures than a self-check, and the gap grows with load.",
}
FEWEST_EPISODES = 10


class Claim(Struct, frozen=True, kw_only=True):
    words: str
    gain: Estimate
    """Fewer failures a step, failed notes included. The claim is that it is above 0."""
    episodes: int
    binding: bool = True
    """False where the measurements left the forecast unsure, so that a miss says nothing of the theory."""
    verdict: Verdict = "undecided"


class PredictionResult(Struct, Displayable, frozen=True, kw_only=True):
    """One of the paper's six predictions put to the test, from `trial(prediction=...)`.

    Attributes:
        version: Of the form in which a study keeps it.
        prediction: Its number, from 1 to 6.
        statement: What the paper predicts.
        verdict: `supported`, `contradicted` or `undecided`.
        reason: Why, in a sentence.
        claims: Each comparison that was run: its `words`, `gain`, `episodes` and own `verdict`.
        spent: The calls, tokens and money that it took.
        warnings: Each has a `code` and a `message`.
    """

    version: int = 1
    prediction: int
    statement: str
    verdict: Verdict
    reason: str
    claims: tuple[Claim, ...] = ()
    spent: Spent = Spent()
    warnings: tuple[Caveat, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return dict(as_json(self))

    def blocks(self) -> Iterator[Block]:
        yield Headline(f"Prediction {self.prediction}: {self.verdict}.")
        yield from (Paragraph(self.statement), Paragraph(self.reason))
        if self.claims:
            rows = [
                (
                    each.words + (" (not a sure forecast)" if not each.binding else ""),
                    points(each.gain),
                    f"{each.episodes:,}",
                    each.verdict,
                )
                for each in self.claims
            ]
            yield from (GAP, ResultTable(["Claim", "Lead", "Episodes", "Outcome"], rows), GAP)
            yield Aside(
                "A lead is in failures per hundred steps, on paired episodes that no measurement saw, with "
                f"its 95% interval. Spent: {spending(self.spent)}."
            )
        yield from cautions(self.warnings)


def judge(number: int, claims: Sequence[Claim], spent: Spent) -> PredictionResult:
    """Judge a prediction.

    It is supported when every claim's 95% interval is above 0, and contradicted when a binding one's is
    below.
    """
    claims = [msgspec.structs.replace(claim, verdict=_verdict(claim)) for claim in claims]
    against = [claim for claim in claims if claim.verdict == "contradicted"]
    verdict: Verdict = "undecided"
    if binding := [claim for claim in against if claim.binding]:
        verdict, reason = "contradicted", f"The opposite happened to this claim: {binding[0].words}."
    elif all(claim.verdict == "supported" for claim in claims):
        verdict, reason = "supported", "Every claim held."
    elif against:
        reason = (
            "A claim failed, but the measurements had not made it a sure one. Measure more, and try again."
        )
    else:
        reason = "Some claim's interval includes 0. More --episodes, or a larger --budget, would narrow it."
    return PredictionResult(
        prediction=number,
        statement=STATEMENTS[number],
        verdict=verdict,
        reason=reason,
        claims=tuple(claims),
        spent=spent,
    )


def _verdict(claim: Claim) -> Verdict:
    if claim.episodes < FEWEST_EPISODES:
        return "undecided"
    if (claim.gain.low or 0) > 0:
        return "supported"
    return "contradicted" if (claim.gain.high or 0) < 0 else "undecided"
