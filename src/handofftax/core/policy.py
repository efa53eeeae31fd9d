"""A design to run, and an assignment of one to an episode."""

import json
from types import NoneType
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from handofftax.core.errors import BadInput, require

POLICY_VERSION = 1
DEFAULT_NOTE_TOKENS = 300

Strategy = Literal["note", "reset", "mask", "state"]
VoteRule = Literal["plurality", "majority", "selector"]
Verifier = Literal["fresh", "self"]

_LEAST = dict.fromkeys(("chunk", "compact_at_tokens", "votes", "ahead_by", "batch"), 1)
_ALWAYS_SET = {"version": 1, "note_tokens": 0, "keep_recent": 0}
_CHOICES = {"strategy": get_args(Strategy), "vote_rule": get_args(VoteRule), "verify": get_args(Verifier)}
_KINDS = {
    "note_prompt": (str, "text"),
    "note_model": (str, "text"),
    "branches": (bool, "True or False"),
    "name": (str, "text"),
    "options": (dict, "a JSON object"),
}


class Policy(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """When an agent hands off, what it hands on, and how each step is decided.

    Hand off after every `chunk` steps. Where steps are not counted or `chunk` is None, hand off before
    any call whose prompt would exceed `compact_at_tokens`. With neither, one agent runs throughout.

    Attributes:
        chunk: The steps that one agent takes.
        compact_at_tokens: The longest prompt before a handoff.
        note_tokens: The length of note to ask for. 0 is a plain reset.
        strategy: What the next agent starts from: a `note`, a `reset`, a history under a `mask`, or `state`.
        note_prompt: Your own request for a note, which may use `{tokens}`.
        note_model: Another model to write the notes.
        keep_recent: The messages kept verbatim across a handoff.
        votes: The samples that decide a step.
        vote_rule: How they decide it: by `plurality`, `majority` or a `selector`.
        ahead_by: Sample until one answer leads by this many, in place of `votes`.
        ensemble: Models that take turns to give the samples.
        verify: Who checks a reply: a `fresh` agent, or the same one (`self`).
        batch: The records that share a call.
        thinking: A budget in tokens, or an effort.
        branches: Each of a task's independent branches gets a fresh agent, and so does their merge.
        name: A label, for a design of your own that `tune` compares.
        options: Any JSON object. Only your agent reads it.
        version: Of the format.
    """

    chunk: int | None = None
    compact_at_tokens: int | None = None
    note_tokens: int = DEFAULT_NOTE_TOKENS
    strategy: Strategy | None = None
    note_prompt: str | None = None
    note_model: str | None = None
    keep_recent: int = 0
    votes: int | None = None
    vote_rule: VoteRule | None = None
    ahead_by: int | None = None
    ensemble: tuple[str, ...] | None = None
    verify: Verifier | None = None
    batch: int | None = None
    thinking: int | str | None = None
    branches: bool | None = None
    name: str | None = None
    options: dict[str, Any] | None = None
    version: int = POLICY_VERSION

    def __hash__(self) -> int:
        """Hash some of the fields only, since `options` cannot be hashed."""
        return hash((self.chunk, self.compact_at_tokens, self.note_tokens, self.note_prompt, self.name))

    def __post_init__(self) -> None:
        self._check_fields()
        if self.version > POLICY_VERSION:
            raise BadInput(f"This policy has version {self.version}: it needs a newer handofftax.")
        if self.strategy == "note" and self.note_tokens == 0:
            raise BadInput("strategy 'note' needs note_tokens above 0; 0 is a plain reset.")
        if self.votes and self.ahead_by:
            raise BadInput("Give votes or ahead_by, not both: each is a whole rule for deciding a step.")
        if self.vote_rule and not self.votes:
            raise BadInput(f"vote_rule {self.vote_rule!r} needs votes: the number of samples.")
        if self.ensemble and not (self.votes or self.ahead_by):
            raise BadInput("An ensemble needs votes or ahead_by, so that its models have turns to take.")

    def _check_fields(self) -> None:
        for name, least in (_LEAST | _ALWAYS_SET).items():
            if (value := getattr(self, name)) is not None or name in _ALWAYS_SET:
                require(
                    type(value) is int and value >= least, name, f"a whole number of at least {least}", value
                )
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) is not None:
                require(
                    isinstance(value, str) and value in choices, name, f"one of {', '.join(choices)}", value
                )
        for name, (kind, wanted) in _KINDS.items():
            require(isinstance(value := getattr(self, name), (kind, NoneType)), name, wanted, value)
        if (models := self.ensemble) is not None:
            are_names = isinstance(models, tuple | list) and all(isinstance(each, str) for each in models)
            require(are_names, "ensemble", "a list of models' names", models)
        if (level := self.thinking) is not None:
            fits = bool(level) if isinstance(level, str) else type(level) is int and level >= 0
            require(fits, "thinking", "a number of tokens or an effort", level)
        wanted = "a JSON object, with text for keys and only finite numbers"
        require(self.options is None or _is_json(self.options), "options", wanted, self.options)

    @property
    def other_models(self) -> tuple[str, ...]:
        """The models that this policy calls beside the study's own."""
        return tuple(filter(None, (self.note_model, *(self.ensemble or ()))))

    @property
    def hands_off(self) -> bool:
        return self.chunk is not None or self.compact_at_tokens is not None

    @property
    def is_own_design(self) -> bool:
        """Whether it stands for something that only the user's agent understands."""
        return bool(self.name or self.options or self.branches)

    @property
    def handoff(self) -> Strategy:
        """The strategy, which says what the next agent starts from."""
        return self.strategy or ("note" if self.note_tokens else "reset")

    def to_dict(self) -> dict[str, Any]:
        """Return the content of a policy file."""
        always = {
            "chunk": self.chunk,
            "compact_at_tokens": self.compact_at_tokens,
            "note_tokens": self.note_tokens,
        }
        return {"version": self.version, **always, **msgspec.to_builtins(self)}


def _is_json(value: object) -> bool:
    """Return whether a value would come back the same from a study."""
    try:
        return bool(json.loads(json.dumps(value, allow_nan=False, ensure_ascii=False).encode()) == value)
    except (TypeError, ValueError, RecursionError):
        return False


ONE_AGENT = Policy(note_tokens=0)


class Assignment(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One episode, to be run for `depth` steps under a policy."""

    episode: int
    depth: int
    policy: Policy = ONE_AGENT
    forked: bool = False
    """The first chunk is the single agent's on this episode, replayed and not bought again, and there
    is one handoff only. Beside that single agent's run, this is the paired design of Definition 1."""
    branched: bool = False
    """The first chunk is shared in the same way, and the policy then runs on to the end."""
