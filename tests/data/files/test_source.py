import gzip
import io
import zipfile

import pytest

from handofftax import BadInput
from handofftax.data import files
from handofftax.data.files import limits
from handofftax.data.files.archives import Archive
from tests.data.readers.samples import write

TEXT = "Größe, “é”\nnext line\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(tmp_path, encoding, end):
    text = "Größe, “a café” here\nnext line\n"
    assert files.read_text(write(tmp_path, "t", text.replace("\n", end).encode(encoding))) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize(
    "text", ["é\n", "a\u00a0b\n", "5 € – 10 £ … ±2 °C\n", "load;ok;who\n" + "137;1;é\n" * 40]
)
def test_text_that_is_no_prose(tmp_path, encoding, text):
    assert files.read_text(write(tmp_path, "t", f"n\n{text}".encode(encoding))) == f"n\n{text}"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nпривет".encode("cp1251"), "line 2: .* Save the file as UTF-8"),
        (("n,who\n" + "1,Ann\n" * 2000 + "2,Иван").encode("cp1251"), "line 2002: .* Save the file as UTF-8"),
        ("a\n上下文窗口".encode("gbk"), "line 2: .* Save the file as UTF-8"),
        ("é\n".encode() + b"\xe9", "line 2: .* Save the file as UTF-8"),
        ("abc".encode("utf-16")[:-1], "cut off"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0", "not a text file"),
        (b"\xd0\xcf\x11\xe0", "Save it as .xlsx"),
        (gzip.compress(b"abc" * 99)[:-9], "damaged"),
    ],
)
def test_what_cannot_be_decoded_is_refused(tmp_path, content, message):
    with pytest.raises(BadInput, match=message):
        files.read_text(write(tmp_path, "t", content))


def test_paths_that_are_no_file(tmp_path):
    for path, message in ((tmp_path / "none", "no file"), (tmp_path, "folder"), ("a\0b", "cannot be read")):
        with pytest.raises(BadInput, match=message):
            files.read_text(path)


def test_zstd_whole_and_cut_short(tmp_path):
    packed = pytest.importorskip("zstandard").compress(TEXT.encode())
    assert files.read_text(write(tmp_path, "t", packed + packed)) == TEXT * 2
    with pytest.raises(BadInput, match="ends too soon"):
        files.read_text(write(tmp_path, "t", packed[:-3]))


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (path := tmp_path / "sparse").open("wb") as file:
        file.truncate(limits.MAX_BYTES + 1)
    with pytest.raises(BadInput, match="over the limit of 2 GiB"):
        files.read_text(path)


def test_archives_expand_only_so_far(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION", 1 << 20)
    monkeypatch.setattr(limits, "MAX_EXPANSION", 100)
    blank, held = b" " * (2 << 20), io.BytesIO()
    with zipfile.ZipFile(held, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a", blank)
    with pytest.raises(BadInput, match="expands past the limit of 100 times"):
        Archive(held.getvalue(), "a.eval")
    for compress in (gzip.compress, pytest.importorskip("zstandard").compress):
        with pytest.raises(BadInput, match="expands past the limit of 100 times"):
            files.read_text(write(tmp_path, "t", compress(blank)))


def test_a_workbook_with_one_far_cell_is_refused(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active["A1"], book.active["XFD1048576"] = "input", "x"
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(BadInput, match="cells, the limit"):
        files.read_records(tmp_path / "far.xlsx")
