"""Upgrades of a profile file."""

from typing import Any

from handofftax.study.upgrades.documents import with_todays_codes


def upgraded_profile(content: Any) -> Any:
    """Return the content of a profile file of version 1 as today's release would have written it."""
    if not (
        isinstance(content, dict) and content.get("version") == 1 and isinstance(content.get("draws"), dict)
    ):
        return content
    content = with_todays_codes(content)
    draws, job = content["draws"], content.get("job")
    if isinstance(caveats := draws.get("caveats", []), list):
        # A borrowed curve was once marked by its warning alone.
        draws.setdefault(
            "borrowed", any(isinstance(each, dict) and each.get("code") == "borrowed" for each in caveats)
        )
    # A margin chose the design only after a probe, and there one point was the default.
    if isinstance(job, dict) and (job.get("margin") == 1 or not draws.get("probes")):
        job["margin"] = None
    return content
