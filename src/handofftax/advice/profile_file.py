"""Profile files: a few typed numbers taken as exact, or an export that carries every draw."""

import base64
import dataclasses
import math
from dataclasses import dataclass, field
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
from msgspec import Struct

from handofftax.advice.profile import CurveDraws, HandoffCost, Profile
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.estimates import as_json
from handofftax.data import files
from handofftax.theory import curves

PROFILE_VERSION = 2
_LARGEST = 1e12


class _Strict(Struct, forbid_unknown_fields=True, omit_defaults=True):
    pass


class _Flat(_Strict, tag_field="kind", tag="flat"):
    g0: float


class _Linear(_Strict, tag_field="kind", tag="linear"):
    g0: float
    slope: float


class _Knee(_Strict, tag_field="kind", tag="knee"):
    g0: float
    knee: float
    slope: float


class _Saturating(_Strict, tag_field="kind", tag="saturating"):
    g0: float
    g_max: float
    scale: float


class _Points(_Strict, tag_field="kind", tag="points"):
    loads: list[float]
    failure: list[float]


_CURVES: dict[type[_Strict], type[curves.Curve]] = {
    _Flat: curves.Flat,
    _Linear: curves.Linear,
    _Knee: curves.Knee,
    _Saturating: curves.Saturating,
    _Points: curves.Points,
}


class _Handoff(_Strict):
    note_tokens: int
    tax: float
    added_tokens: float | None = None

    def __post_init__(self) -> None:
        _require("note_tokens", self.note_tokens, least=0)
        _require("tax", self.tax)
        _require("added_tokens", self.added_tokens)


class _File(_Strict, kw_only=True):
    version: int | None = None
    label: str = ""
    curve: _Flat | _Linear | _Knee | _Saturating | _Points
    base_tokens: float
    step_tokens: float
    handoffs: list[_Handoff]
    difficulty_variance: float = 0.0
    window: int | None = None
    output_tokens: float = 0.0
    scored_share: float = 1.0
    job: dict[str, Any] = {}
    spent: Spent | None = None
    draws: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        for name in ("base_tokens", "step_tokens", "difficulty_variance", "output_tokens"):
            _require(name, getattr(self, name), least=0)
        _require("window", self.window, least=1)
        _require("version", self.version, least=1)
        if self.step_tokens == 0:
            raise BadInput("step_tokens must be above 0.")
        if not 0 < self.scored_share <= 1:
            raise BadInput(f"scored_share must be above 0 and at most 1, not {self.scored_share!r}.")
        lengths = [handoff.note_tokens for handoff in self.handoffs]
        if len(set(lengths)) < len(lengths):
            raise BadInput(f"handoffs must each have their own note_tokens, unlike {lengths}.")
        for handoff in self.handoffs:
            _require("added_tokens", handoff.added_tokens, least=-self.base_tokens)


def _require(name: str, value: float | None, least: float = -_LARGEST) -> None:
    if value is not None and not least <= value <= _LARGEST:
        bound = f" of at least {least:g}" if least > -_LARGEST else ""
        raise BadInput(f"{name} must be a finite number{bound}, not {value!r}.")


@dataclass(frozen=True)
class SavedProfile:
    profile: Profile
    job: dict[str, Any] = field(default_factory=dict)
    """The study's depth, objective, prices and so on, which a plan takes as its defaults."""
    spent: Spent = field(default_factory=Spent)
    label: str = ""


def parse_profile(content: object, name: str = "The profile") -> SavedProfile:
    """Read a profile from its decoded JSON. Any message about it starts with `name`."""
    version = content.get("version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > PROFILE_VERSION:
        raise BadInput(f"{name} has version {version}: it needs a newer handofftax.")
    given = files.to_struct(content, _File, name)
    try:
        profile = _exact(given) if given.draws is None else _measured(given, given.draws)
    except BadInput as error:
        raise BadInput(f"{name}: {error.message}") from None
    return SavedProfile(profile, given.job, given.spent or Spent(), given.label)


def profile_to_dict(
    profile: Profile, job: object = None, spent: Spent | None = None, label: str = ""
) -> dict[str, Any]:
    """Return the content of a profile file.

    `job` is a `Goal`. Without its `draws`, the file is a what-if that can be edited.
    """
    exported = msgspec.structs.replace(
        _summary(profile),
        label=label,
        job=msgspec.to_builtins(job or {}),
        spent=spent,
        draws=_encode(profile) if isinstance(profile.curve, CurveDraws) else None,
    )
    return dict(as_json(exported))


def _exact(given: _File) -> Profile:
    try:
        curve = _CURVES[type(given.curve)](**msgspec.structs.asdict(given.curve))
    except BadInput as error:
        raise BadInput(f"curve: {error.message}") from None
    caveats = []
    if not curve.monotone:
        caveats.append(
            Caveat("not_monotone", "The curve falls with load in places. The forecast follows it.")
        )
    if any(handoff.tax < 0 for handoff in given.handoffs):
        caveats.append(
            Caveat("note_beats_history", "A tax is negative: that note does better than its history.")
        )
    return Profile(
        curve=curve,
        base_tokens=given.base_tokens,
        step_tokens=given.step_tokens,
        handoffs=tuple(
            HandoffCost.stated(handoff.note_tokens, np.array([handoff.tax]), handoff.added_tokens)
            for handoff in given.handoffs
        ),
        difficulty_variance=np.array([given.difficulty_variance]),
        scored_share=given.scored_share,
        output_tokens=given.output_tokens,
        window=given.window,
        measured_loads=(curve.loads[0], curve.loads[-1]) if isinstance(curve, curves.Points) else None,
        caveats=tuple(caveats),
    )


def _measured(given: _File, draws: dict[str, Any]) -> Profile:
    try:
        profile: Profile = _decode(draws, Profile)
        _check_draws(profile)
        summary = _summary(profile)
    except (KeyError, TypeError, ValueError, IndexError, AttributeError, msgspec.ValidationError) as error:
        raise BadInput(f"its draws are damaged ({error}). Export the study again.") from None
    for name in ("curve", "handoffs", "difficulty_variance", "scored_share"):
        if not _agree(*(msgspec.to_builtins(getattr(side, name)) for side in (given, summary))):
            raise BadInput(
                f"{name} was edited, and its draws were not. Delete 'draws' to plan on the new numbers."
            )
    sizes = {name: getattr(given, name) for name in ("base_tokens", "step_tokens", "output_tokens", "window")}
    edited: dict[str, Any] = {name: size for name, size in sizes.items() if size != getattr(profile, name)}
    if edited.keys() & {"base_tokens", "step_tokens"}:
        edited["recorded"] = edited["whole_runs"] = None
    return profile.changed(**edited)


def _check_draws(profile: Profile) -> None:
    rows = [profile.curve(np.zeros(1)), *(handoff.tax for handoff in profile.handoffs)]
    if not profile.draws or any(len(part) not in (1, profile.draws) for part in rows):
        raise ValueError("their counts differ")


def _agree(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_agree(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_agree, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-4, abs_tol=1e-9)
    return bool(one == other)


def _summary(profile: Profile) -> _File:
    """Return the typed numbers nearest to a profile.

    Saved files are checked against this result, so it must not change.
    """
    curve: Any = profile.curve
    rounded = _short if isinstance(curve, CurveDraws) else float
    if isinstance(curve, CurveDraws):
        low, high = profile.measured_loads or curve.knots[[0, -1]]
        loads = np.unique(np.clip(np.append(curve.knots, [low, high]), low, high).round())
        failure = np.minimum(-np.expm1(-np.maximum(curve(loads), 0).mean(axis=0)), 0.999999)
        typed: Any = _Points(loads.tolist(), [_short(rate) for rate in failure])
    elif isinstance(curve, curves.Points):
        typed = _Points(list(curve.loads), list(curve.rates))
    else:
        typed = next(form for form, kind in _CURVES.items() if isinstance(curve, kind))(**vars(curve))
    return _File(
        version=PROFILE_VERSION,
        curve=typed,
        base_tokens=profile.base_tokens,
        step_tokens=profile.step_tokens,
        handoffs=[
            _Handoff(
                own.note_tokens,
                rounded(np.mean(own.tax) + np.mean(0.0 if own.note_loss is None else own.note_loss)),
                None if own.added_tokens == own.note_tokens else float(own.added_tokens),
            )
            for own in profile.handoffs
        ],
        difficulty_variance=rounded(profile.difficulty_variance.mean()),
        window=profile.window,
        output_tokens=profile.output_tokens,
        scored_share=profile.scored_share,
    )


def _short(number: Any) -> float:
    return float(f"{number:.6g}")


def _encode(value: Any) -> Any:
    """Convert a value for JSON field by field, so that whatever a `Profile` gains is saved too.

    Arrays keep every bit.
    """
    if isinstance(value, np.ndarray):
        return {"shape": value.shape, "float64": base64.b64encode(value.astype("<f8").tobytes()).decode()}
    if dataclasses.is_dataclass(value):
        return {part.name: _encode(getattr(value, part.name)) for part in dataclasses.fields(value)}
    if isinstance(value, tuple):
        return [_encode(item) for item in value]
    return value.item() if isinstance(value, np.generic) else msgspec.to_builtins(value)


def _decode(value: Any, kind: Any) -> Any:
    """Convert a saved value back.

    A field that an older file lacks takes its default, and a union is read as its first type.
    """
    if get_origin(kind) in (Union, UnionType):
        return None if value is None and NoneType in get_args(kind) else _decode(value, get_args(kind)[0])
    if isinstance(value, dict) and "float64" in value:
        array = np.frombuffer(base64.b64decode(value["float64"], validate=True), "<f8").reshape(
            value["shape"]
        )
        if np.isnan(array).any():
            raise ValueError("one is not a number")
        return array
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = get_type_hints(kind)
        return kind(**{name: _decode(part, hints[name]) for name, part in value.items()})
    if get_origin(kind) is tuple and get_args(kind)[-1] is Ellipsis:
        return tuple(_decode(item, get_args(kind)[0]) for item in value)
    return msgspec.convert(value, kind)
