def forecasts_in(content):
    """Return a plan's JSON without what only a study has: its place, its next steps and its observed runs."""
    if isinstance(content, dict):
        kept = content.keys() - {"study", "next_steps", "observed"}
        return {key: forecasts_in(content[key]) for key in kept}
    return [*map(forecasts_in, content)] if isinstance(content, list) else content
