import pytest
import xlsxwriter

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


@pytest.mark.parametrize("from_1904", [False, True])
def test_a_workbooks_number_is_what_its_format_makes_it(tmp_path, from_1904):
    day = 45731 - 1462 * from_1904
    cells = [
        (day, "dd/mm/yyyy", "2025-03-15"),
        (day, 31, "2025-03-15"),
        (day + 0.75, "[$-409]d mmm yy h:mm AM/PM;@", "2025-03-15 18:00:00"),
        (14.5 / 24, "h:mm", "14:30:00"),
        (1.25, "[h]:mm", "30:00:00"),
        (0.07, "0%", "7%"),
        (0.1256, "0.0%", "12.56%"),
        (12.5, '0.0"%"', "12.5"),
        (2134, "00000", "02134"),
        (21341234, "00000\\-0000", "02134-1234"),
        (1234.567, '#,##0.00 "USD";[Red]-#,##0.00', "1234.567"),
        (3, '0 "days"', "3"),
        (1.5e-12, "0.00E+00", "0.0000000000015"),
        (0.1 + 0.7, "General", "0.8"),
        (1234567890123456, "General", "1234567890123456"),
        ("2025-03-15 00:00:00", "0%", "2025-03-15 00:00:00"),
        (True, "0%", "true"),
    ]
    with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"date_1904": from_1904}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(1, 2, ["input", "target"])
        for row, (value, code, _) in enumerate(cells, 2):
            style = book.add_format({"num_format": code})
            sheet.write(row, 2, value, style)
            sheet.write_formula(row, 3, f"=C{row + 1}", style, value)
    read = [row for _, row in files.read_records(tmp_path / "t.xlsx")]
    assert read == [{"input": text, "target": text} for _, _, text in cells]
