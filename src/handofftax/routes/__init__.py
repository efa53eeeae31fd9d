"""The registry of routes. No code outside it asks what kind of study it has.

The order is that in which a study's evidence is combined, from what says least about quality to what says
most. `handofftax.advice.evidence` has the rule.
"""

from __future__ import annotations

from dataclasses import replace
from importlib import import_module
from itertools import takewhile
from typing import TYPE_CHECKING

from handofftax.core.errors import BadInput
from handofftax.options.declaring import Options, union_of
from handofftax.routes.protocol import Route

if TYPE_CHECKING:
    from handofftax.advice.evidence import Evidence
    from handofftax.options.shared import PlanOptions
    from handofftax.study.store import Study

_BUILT_IN = ("transcripts", "steps", "records", "tables", "agent")
_routes: dict[str, Route] = {}


def every_route() -> dict[str, Route]:
    if not _routes:
        _routes.update((name, import_module(f"{__name__}.{name}").ROUTE) for name in _BUILT_IN)
    return _routes


def register(route: Route) -> None:
    """Add a route. Its evidence is combined after that of the routes before it."""
    every_route()[route.name] = route


def routes_of(command: str) -> list[Route]:
    return [route for route in every_route().values() if command in route.options]


def options_of(command: str) -> type[Options]:
    """Return every option that some route takes in this command."""
    return union_of(*(route.options[command] for route in routes_of(command)))


def route_for(command: str, options: Options) -> Route:
    """Return the route that takes the command's source. Whatever no route recognises is a task."""
    routes = routes_of(command)
    usual = next((route for route in routes if route.name == "steps"), routes[0])
    return next((route for route in routes if route.takes(options)), usual)


def routes_in(study: Study) -> list[Route]:
    """Return the routes whose evidence the study holds."""
    held = study.evidence()
    if unknown := held - every_route().keys():
        raise BadInput(
            f"The study in {study.folder} holds evidence of the kind {min(unknown)!r}, and needs a newer "
            "handofftax.",
            "newer_format",
        )
    return [route for name, route in every_route().items() if name in held]


def evidence_in(study: Study, options: PlanOptions, before: str | None = None) -> Evidence:
    """Return what the study knows, or what the routes `before` one of them do."""
    from handofftax.advice.evidence import Evidence

    evidence = Evidence(place=str(study.folder))
    for route in takewhile(lambda route: route.name != before, routes_in(study)):
        if (added := route.add_evidence(study, options, evidence)) is not evidence:
            evidence = replace(added, route=route.name)
    return evidence
