"""The command for the probe that would open more designs."""

import json
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from handofftax.app.report.joint_words import OPENS
from handofftax.jobs.study import DEFAULT_CONFIG

if TYPE_CHECKING:
    from handofftax.app.api.plan_results import Advice
    from handofftax.jobs.configuration import Configuration

_CEILING = "2M"
_WARM = 0.7


def next_probe(advice: "Advice", configuration: "Configuration", *, remote: bool) -> tuple[str, str]:
    """Its purpose, and the command. That repeats every setting, since a study pools no others."""
    recipe, settings = configuration.recipe, configuration.settings
    model = settings.model
    # At temperature 0 a vote has nothing to count, so another probe comes first.
    first, *rest = sorted(advice.unmeasured, key=lambda name: name == "samples" and model.temperature == 0)
    cold = first == "samples" and model.temperature == 0
    values = [
        ("model", model.name),
        *(("base-url", url) for url in configuration.base_urls),
        *(("set", f"{name}={json.dumps(value)}") for name, value in recipe.options.items()),
        ("system", recipe.system),
        ("depth", recipe.depth),
        ("seed", recipe.seed or None),
        ("temperature", _WARM if cold else model.temperature),
        ("thinking", model.thinking),
        ("window", model.window),
        ("extra-body", json.dumps(model.extra_body) if model.extra_body else None),
        ("max-output-tokens", settings.max_output_tokens),
        ("study", advice.study),
        ("config", "warm" if cold else None if configuration.name == DEFAULT_CONFIG else configuration.name),
        ("budget", _CEILING if remote else None),
        ("probe", first),
    ]
    task = os.path.relpath(recipe.source) if Path(recipe.source).is_absolute() else recipe.source
    flags = [word for name, value in values if value is not None for word in (f"--{name}", str(value))]
    others = f" (or --probe {', '.join(rest)})" if rest else ""
    return f"To consider {OPENS[first]}{others}", shlex.join(["handofftax", "measure", task, *flags])
