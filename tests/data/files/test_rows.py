import pytest

from handofftax import BadInput
from handofftax.data import files
from tests.data.readers.samples import write

ROWS = [{"input": "#1 a, b; c", "target": "007"}, {"input": ' say "no"\nNA', "target": "1,50"}]


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ('input,target\n"#1 a, b; c",007\n" say ""no""\nNA","1,50"\n', [2, 3]),
        ('Stock, 2025\r\n\r\nInput;TARGET\r\n"#1 a, b; c";007\r\n;\r\n" say ""no""\r\nNA";1,50', [4, 6]),
        ('# Exported: today\ninput\ttarget\n#1 a, b; c\t007\n" say ""no""\nNA"\t1,50\n', [3, 4]),
        ('input, target\n"#1 a, b; c", 007\n" say ""no""\nNA", "1,50"\n', [2, 3]),
        (
            '{"input": "#1 a, b; c", "target": "007"}\n\n'
            '{"Input": " say \\"no\\"\\nNA", "target": "1,50"},\n',
            [1, 3],
        ),
        (
            '[\n{"input": "#1 a, b; c",\n"target": "007"},\n'
            '{"input": " say \\"no\\"\\nNA", "target": "1,50"}]',
            [2, 4],
        ),
    ],
)
def test_text_stays_text_and_lines_keep_their_numbers(tmp_path, content, lines):
    assert files.read_records(write(tmp_path, "t", content)) == list(zip(lines, ROWS, strict=True))


def test_a_quote_in_unquoted_tsv_is_a_character(tmp_path):
    path = write(tmp_path, "t", 'input\ttarget\n"Hi" she said\tx\n')
    assert files.read_records(path) == [(2, {"input": '"Hi" she said', "target": "x"})]


def test_one_column(tmp_path):
    path = write(tmp_path, "t", 'input\nfirst; then\n"a, b"\n')
    assert [row for _, row in files.read_records(path)] == [{"input": "first; then"}, {"input": "a, b"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 1}\n{"a": 2}\n{"a": }\n', "line 3, column 7"),
        ('{"a": 1\n{"a": 2}\n', "line 1, .*ends too soon"),
        ('{"a": 1}\n[1]\n', "line 2: each line must hold one object"),
        ("[1, 2]", "item 1"),
        ('{"a": 1, "A": 2}', "differ only in letter case"),
        ("input,target\na,1\nb,2,3\n", "line 3: 3 cells"),
        (" \n", "is empty"),
    ],
)
def test_a_bad_line_is_named(tmp_path, content, message):
    with pytest.raises(BadInput, match=message):
        files.read_records(write(tmp_path, "t", content))
