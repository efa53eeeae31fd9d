"""What each definition of a step's failure asks, in words."""

DEFINITIONS = {
    "answer": "the answer is right",
    "format": "the reply has an answer line",
    "strict": "the reply has an answer line, and is right",
    "stationary": "the balance moves by the true amount, fees aside",
    "increment": "the balance moves by the true amount",
    "balance": "the balance itself is right",
}


def what_passes(check: str) -> list[str]:
    """Return a sentence on when a step counts as right, unless that is simply when its answer is."""
    if check == "answer":
        return []
    if check in DEFINITIONS:
        return [f"A step counts as right when {DEFINITIONS[check]} (the check '{check}')."]
    return [
        f"Steps are graded by the check '{check}'."
        if check.isidentifier()
        else f"Steps are graded by {check}."
    ]
