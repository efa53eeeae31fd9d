"""The embedded model: llama.cpp in this process."""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from handofftax.core.calls import Connection, Model, ModelInfo, ModelSettings, Reply, Request
from handofftax.core.errors import BadInput, import_extra
from handofftax.core.progress import Progress
from handofftax.core.threads import in_background, threads_asked
from handofftax.core.wire import chat, decode_usage
from handofftax.models.api import Server, judged
from handofftax.models.faults import UnusableReply
from handofftax.models.openai import SAMPLE_TOOL, ChatCompletionsApi
from handofftax.models.weights import resolve_gguf

DEFAULT_WINDOW = 8192
# Prompts that left their slot are kept for reuse. llama.cpp's own limit is 8 GB.
_PROMPT_CACHE_MIB = 256


@asynccontextmanager
async def open_embedded(
    settings: ModelSettings, connection: Connection, progress: Progress
) -> AsyncIterator[tuple[Model, ModelInfo]]:
    # Threads that spin while they wait slow decoding tenfold beside any other busy process.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    llama = import_extra("xllamacpp", "local")
    name = settings.name.removeprefix("local/")
    file = await in_background(resolve_gguf, name, progress)
    progress.stage("Loading the model")
    window, slots = settings.window or DEFAULT_WINDOW, connection.concurrency or 1
    server = await in_background(_start, llama, file, window, slots)
    api = ChatCompletionsApi(settings, Server(flavour="llamacpp"))
    drops_tools = cache(partial(_drops_tools, server))

    async def model(request: Request) -> Reply:
        if request.tools:
            api.server = Server(flavour="llamacpp", drops_tools=await in_background(drops_tools))
        payload = await in_background(server.handle_chat_completions, api.body(request))
        try:
            # The file's path is this machine's business, not the study's.
            return api.read({**payload, "model": Path(name).name, "system_fingerprint": None}, request)
        except UnusableReply as spoilt:
            return judged(spoilt.as_reply(request.max_output_tokens), request)

    yield model, ModelInfo(prefill=True, window=window, concurrency=slots)


def _drops_tools(server: Any) -> bool:
    asked = {"messages": [{"role": "user", "content": "Hi."}], "max_tokens": 1}
    bodies = (asked, asked | {"tools": chat.encode_tools([SAMPLE_TOOL])})
    bare, offered = (decode_usage(server.handle_chat_completions(body)).prompt_tokens for body in bodies)
    return bare == offered


def _start(llama: Any, file: Path, window: int, slots: int) -> Any:
    params = llama.CommonParams()
    params.model.path = str(file)
    params.n_parallel = slots
    params.n_ctx = window * slots
    params.cache_ram_mib = _PROMPT_CACHE_MIB
    if all(device["name"] == "CPU" for device in llama.get_device_info()):
        # A step adds few tokens, and on a CPU flash attention reads so few more slowly than the plain kind.
        params.flash_attn_type = llama.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
    params.verbosity = 0
    # It always opens a loopback port, which nobody else should be able to use.
    params.api_keys = [secrets.token_hex()]
    params.ui = False
    if threads := threads_asked():
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
    try:
        return llama.Server(params)
    except RuntimeError as error:
        raise BadInput(
            f"llama.cpp cannot load {file}: it is damaged, of an unknown architecture, or too large.",
            "unknown_model",
        ) from error
