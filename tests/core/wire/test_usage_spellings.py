"""Counts as tracing tools and servers' tool loops spell them."""

import pytest

from handofftax.core.usage import Usage
from handofftax.core.wire import decode_billed, decode_usage
from handofftax.core.wire.usage import decode_buckets


@pytest.mark.parametrize(
    "cache",
    [
        {"cached_input_tokens": 600, "cache_write_input_tokens": 300},
        {"cache_read.input_tokens": 600, "cache_write.input_tokens": 300},
        {"inputTokenDetails": {"cacheReadTokens": 600, "cacheWriteTokens": 300}},
        {"cachedInputTokens": 600, "inputTokenDetails.cacheWriteTokens": 300},
    ],
)
def test_names_of_cache_reads_and_writes(cache):
    assert decode_usage({"input_tokens": 1000, "output_tokens": 5} | cache) == Usage(1000, 5, 600, 300)


@pytest.mark.parametrize(
    ("buckets", "usage"),
    [
        (
            {"input": 3, "input_cache_read": 600, "input_cache_creation": 0, "output": 5}
            | {"input_ephemeral_5m_input_tokens": 297, "input_ephemeral_1h_input_tokens": 100},
            Usage(1000, 5, 600, 397, None, 100),
        ),
        (
            {"input": 9, "output": 50, "output_reasoning": 3000, "total": 3059},
            Usage(9, 3050, None, None, 3000),
        ),
        ({"input": 0, "input_flex": 20, "input_flex_cache_read": 40, "output_flex": 5}, Usage(60, 5, 40)),
        ({"input": 20, "input_priority": 20, "output": 5, "output_priority": 5}, Usage(20, 5)),
    ],
)
def test_langfuses_buckets_are_summed(buckets, usage):
    assert decode_buckets(buckets) == usage


def test_a_servers_loop_has_one_load_and_a_bill_for_every_turn():
    turns = [
        {"type": "compaction", "input_tokens": 90_000, "output_tokens": 800},
        {"type": "message", "input_tokens": 1000, "cache_read_input_tokens": 0, "output_tokens": 10},
        {"type": "message", "input_tokens": 200, "cache_read_input_tokens": 1000, "output_tokens": 20},
    ]
    reply = {"usage": {"input_tokens": 1200, "cache_read_input_tokens": 1000, "iterations": turns}}
    assert (decode_usage(reply), decode_billed(reply)) == (Usage(1200, 20, 1000), Usage(92_200, 830, 1000))
