"""A workbook holds dates, times, percentages and padded codes as plain numbers. Their formats say which."""

import io
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from xml.etree.ElementTree import fromstring
from zipfile import ZipFile

from handofftax.data.files.archives import Archive

Speller = Callable[[float], str]

# Excel's own formats have a number and no code. Those from 27 to 36, and from 50, are East Asian.
_BUILT_IN = {
    **dict.fromkeys((9, 10), "0%"),
    **dict.fromkeys((*range(14, 18), 22, *range(27, 32), 36, *range(50, 55), 57, 58), "y"),
    **dict.fromkeys((*range(18, 22), *range(32, 36), 45, 47, 55, 56), "h"),
    46: "[h]",
}
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]|general|standard')
_NUMBER_CELL = re.compile(
    rb"(<(?:\w+:)?c)(?: r=[\"'](\w+).)?((?: [^<>]*)?)(?<!/)>(?:<(?:\w+:)?f\b[^<>]*>(?:[^<]*</(?:\w+:)?f>)?)?"
    rb"(<(?:\w+:)?v>)(-?\d+(?:\.\d+)?(?:[Ee][-+]?\d+)?)(?=<)"
)
_LAST_DAY = 2_950_000


def with_numbers_spelled(archive: Archive) -> bytes:
    """The workbook with those numbers as text, and any that its reader would cut to nine decimals."""
    spellers = _spellers(archive)

    @lru_cache(maxsize=1024)
    def speller_of(attributes: bytes) -> Speller | None:
        style = re.search(rb"\ss=.(\d+)", attributes)
        is_number = not re.search(rb"\st=.[^n]", attributes)
        return spellers.get(int(style[1]) if style else 0, _digits) if is_number else None

    def as_text(cell: re.Match[bytes]) -> bytes:
        opening, place, attributes, before, value = cell.groups()
        speller = speller_of(attributes)
        if speller is None or (speller is _digits and len(value) < 10 and b"e" not in value.lower()):
            return cell[0]
        others = (b' r="%s"' % place if place else b"") + re.sub(rb"\st=.n.", b"", attributes)
        return b'%s%s t="str">%s%s' % (opening, others, before, speller(float(value)).encode())

    with ZipFile(held := io.BytesIO(), "w") as book:
        for name in archive.names:
            part = archive.read(name)
            book.writestr(name, _NUMBER_CELL.sub(as_text, part) if "worksheets/" in name else part)
    return held.getvalue()


def _spellers(archive: Archive) -> dict[int, Speller]:
    """By a cell's style."""
    if "xl/styles.xml" not in archive.names:
        return {}
    styles = fromstring(archive.read("xl/styles.xml"))
    from_1904 = re.search(rb"date1904=.(?:1|true)", archive.read("xl/workbook.xml"))
    epoch = datetime(1904, 1, 1) if from_1904 else datetime(1899, 12, 30)
    codes = {str(number): code for number, code in _BUILT_IN.items()} | {
        own.get("numFmtId", ""): own.get("formatCode", "") for own in styles.iterfind("{*}numFmts/*")
    }
    return {
        style: _speller(codes.get(each.get("numFmtId", ""), ""), epoch)
        for style, each in enumerate(styles.iterfind("{*}cellXfs/*"))
    }


def _speller(code: str, epoch: datetime) -> Speller:
    """A format that only rounds or decorates is ignored, so that no digit is lost."""
    signs = _LITERAL.sub("", code.lower()).partition(";")[0]
    if "%" in signs:
        return lambda share: f"{_digits(100 * share)}%"
    if re.fullmatch(r"0[0 -]*0", mask := re.sub(r'[\\"]|;@$', "", code)):
        return partial(_padded, mask)
    if re.search(r"[ydmhs]", signs):
        is_time = re.search("[hs[]", signs) and not re.search("[yd]", signs)
        return partial(_moment, None if "[" in signs else epoch, bool(is_time))
    return _digits


def _digits(value: float) -> str:
    """The fifteen that a spreadsheet keeps, so that 0.1 + 0.2 is 0.3."""
    return f"{Decimal(repr(value).removesuffix('.0') if value.is_integer() else f'{value:.15g}'):f}"


def _padded(mask: str, value: float) -> str:
    digits = _digits(value).zfill(places := mask.count("0"))
    return mask.replace("0", "{}").format(*digits) if digits.isdigit() and len(digits) == places else digits


def _moment(epoch: datetime | None, is_time: bool, days: float) -> str:
    """With no `epoch`, it is a length of time."""
    if abs(days) > _LAST_DAY or (epoch and days < 0):
        return _digits(days)
    span = timedelta(milliseconds=round(abs(days) * 86_400_000))
    if epoch is None or (is_time and days < 1):
        minutes, seconds = divmod(span.total_seconds(), 60)
        clock = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
        return "-" * (days < 0) + clock.removesuffix(".000")
    # Spreadsheets count a 29 February 1900.
    moment = epoch + span + timedelta(days=epoch.year < 1900 and days < 60)
    return str(moment).removesuffix(" 00:00:00")
