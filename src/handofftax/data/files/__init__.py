"""The one place that decodes what users give us, however they saved it."""

from handofftax.core.numbers import parse_flag, parse_number
from handofftax.data.files.cells import parse_cell
from handofftax.data.files.documents import parse_json, read_json
from handofftax.data.files.rows import Rows, is_rows, read_records, read_rows, rows_from
from handofftax.data.files.source import read_text
from handofftax.data.files.structs import field_name, parse_struct, read_struct, to_struct

__all__ = [
    "Rows",
    "field_name",
    "is_rows",
    "parse_cell",
    "parse_flag",
    "parse_json",
    "parse_number",
    "parse_struct",
    "read_json",
    "read_records",
    "read_rows",
    "read_struct",
    "read_text",
    "rows_from",
    "to_struct",
]
