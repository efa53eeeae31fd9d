"""Each prediction from measurement to verdict, in a world that keeps it and in one built against it.

python -m benchmarks.redundancy.predictions [NUMBER ...]
"""

import sys
import tempfile

import handofftax

CALIBRATION = {"budget": "10M", "depth": 30}
EPISODES = 50


def verdict(number: int, *, against: bool):
    world = (
        f"against-{number}"
        if against
        else {2: "rising-slowly", 5: "high-correlation", 6: "verifier"}.get(number, "rising")
    )
    with tempfile.TemporaryDirectory() as study:
        own = {"model": f"sim/{world}", "study": study}
        if number == 5:
            handofftax.measure("hanoi", probe="samples", **own)
            handofftax.measure("hanoi", probe="thinking", **own)
        elif number == 6:
            handofftax.measure("ledger", probe="verifier", problems=24, **own)
        else:
            handofftax.measure(
                "ledger", note_tokens="100,300,900" if number == 4 else None, **own, **CALIBRATION
            )
        if number == 2:
            handofftax.measure("ledger", model="sim/rising", study=study, config="steeper", **CALIBRATION)
        return world, handofftax.trial(study, prediction=number, episodes=EPISODES)


if __name__ == "__main__":
    for built_against in (True, False):
        for prediction in map(int, sys.argv[1:] or range(1, 7)):
            name, result = verdict(prediction, against=built_against)
            print(f"Prediction {prediction} on sim/{name}: {result.verdict}. {result.reason}", flush=True)
            for claim in result.claims:
                low, high = 100 * claim.gain.low, 100 * claim.gain.high
                unsure = "" if claim.binding else ", not binding"
                print(f"  {claim.words}: {low:+.1f} to {high:+.1f} points, {claim.verdict}{unsure}")
