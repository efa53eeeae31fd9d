"""mini-swe-agent's `.traj.json`. It holds no outcome: `Submitted` does not mean solved."""

from collections.abc import Iterable
from pathlib import PurePath

from handofftax.core.wire import decode_usage
from handofftax.core.wire.content import Json, objects
from handofftax.data.readers.fields import as_object, as_text, at
from handofftax.data.readers.records import Call, Reading

FORMAT = "mini-swe-agent"


def matches(value: Json) -> bool:
    return as_text(value.get("trajectory_format")).startswith("mini-swe-agent")


def read(values: Iterable[Json], into: Reading) -> None:
    for number, run in enumerate(values, 1):
        instance = as_text(run.get("instance_id")) or PurePath(into.name).name.partition(".traj")[0]
        model = as_text(at(run, "info", "config", "model", "model_name"))
        for message in objects(run.get("messages")):
            # The Responses API's reply is kept as the message itself.
            response = as_object(at(message, "extra", "response")) or message
            if "usage" in response or message.get("role") == "assistant":
                into.calls.append(
                    Call(
                        conversation=f"{into.name}#{number}",
                        model=model or as_text(response.get("model")),
                        scored_as=(instance,),
                        usage=decode_usage(as_object(response.get("usage")), cache_apart=True),
                    )
                )
