import pytest

from handofftax import BadInput
from handofftax.data import files

SPELLINGS = {
    12_000: [
        "12000",
        "12,000",
        "12 000",
        "12_000",
        "12'000",
        "12k",
        "12 K",
        "1.2e4",
        "１２０００",
        "12,000 tokens",
    ],
    1234.5: ["1,234.5", "1.234,5", "1\u00a0234,5", "1234,5"],
    0.02: ["0.02", ".02", "0,02", "0,020", "2%", "$0.02", "2E-2"],
    1_100_000: ["1.1M", "1,1m", "1.100.000", "11,00,000"],
    -3: ["-3", "\u22123"],
}


@pytest.mark.parametrize("number", SPELLINGS)
def test_spellings(number):
    assert {files.parse_number(text) for text in SPELLINGS[number]} == {number}


@pytest.mark.parametrize(
    "text", ["", "k", ".", "nan", "inf", "1e999", "1,2,3", "12 34", "1.2.3", "5min", "0x10"]
)
def test_what_is_no_number(text):
    with pytest.raises(BadInput, match="is not a number"):
        files.parse_number(text)


def test_flags():
    assert all(files.parse_flag(yes) is True for yes in (True, 1, 1.0, "TRUE", " Yes", "PASS", "1,0", "C"))
    assert all(files.parse_flag(no) is False for no in (False, 0, "False", "no", "FAIL", "0.0", "I"))
    assert all(files.parse_flag(other) is None for other in (None, "", 0.5, 2, "error", [1]))
