import pytest
from msgspec import Struct

from handofftax import BadInput, Policy
from handofftax.data import files


@pytest.mark.parametrize(
    "text",
    [
        '{"chunk": 5, "compact_at_tokens": 32000, "strategy": "note"}',
        '{"Chunk": 5.0, "Compact At Tokens": "32k", "STRATEGY": "Note"}',
        '{"chunk": "5", "compactAtTokens": "32,000", "strategy": "note", "votes": ""}',
        '```json\n{\n  // why\n  "chunk": 5, /* steps */\n'
        '  "compact_at_tokens": 3.2e4, "strategy": "note",\n}\n```',
    ],
)
def test_a_policy_as_people_type_it(text):
    assert files.parse_struct(text, Policy, "p") == Policy(chunk=5, compact_at_tokens=32_000, strategy="note")


def test_free_text_is_untouched():
    words = " See http://a/b, ] # 32k /* x */ "
    assert files.parse_struct(f'{{"note_prompt": "{words}",}}', Policy, "p").note_prompt == words


class Flat(Struct, tag_field="kind", tag="flat", forbid_unknown_fields=True):
    g0: float


class Knee(Struct, tag_field="kind", tag="knee"):
    knee: int


class Nested(Struct):
    curves: list[Flat | Knee]


def test_nested_and_tagged():
    value = {"Curves": [{"Kind": "FLAT", "G0": "0,02"}, {"kind": "knee", "knee": "8k"}]}
    assert files.to_struct(value, Nested, "p") == Nested([Flat(0.02), Knee(8000)])


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ('{"chnuk": 5}', Policy, "no field 'chnuk'. Did you mean chunk"),
        ('{"chunk": "five"}', Policy, "chunk: 'five' is not a number"),
        ('{"chunk": 2.5}', Policy, "chunk: Expected `int"),
        ('{"chunk": 0}', Policy, "chunk must be a whole number of at least 1"),
        ('{"chunk": 5, "chunk": 6}', Policy, "given twice"),
        ('{"chunk": 5, "Chunk": 6}', Policy, "given twice"),
        ('{"strategy": "sum"}', Policy, "not one of"),
        ('{\n"chunk" 5}', Policy, "line 2, column 9"),
        ("{“chunk”: 5}", Policy, "straight double quotes"),
        ('{"chunk": 5', Policy, "ends too soon"),
        ("", Policy, "is empty"),
        ('{"curves": [{"kind": "flat", "g0": NaN}]}', Nested, r"curves\[0\].g0: nan is not a finite"),
        ('{"curves": [{"g0": 1}]}', Nested, "kind must be one of flat, knee"),
    ],
)
def test_a_message_names_the_cause(text, kind, message):
    with pytest.raises(BadInput, match=f"^p.*{message}"):
        files.parse_struct(text, kind, "p")


@pytest.mark.parametrize(("start", "end"), [("[", "]"), ('{"a":', "}"), ("[[],", "]")])
def test_nesting_is_limited(start, end):
    files.parse_json(start * 199 + "0" + end * 199, "deep")
    for levels in (201, 100_000):
        with pytest.raises(BadInput, match="more than 200 levels"):
            files.parse_json(start * levels + "0" + end * levels, "deep")
    assert files.parse_json('"\\"' + "[" * 999 + '"', "text") == '"' + "[" * 999
