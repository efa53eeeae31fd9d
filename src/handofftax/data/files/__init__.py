"""The one place that decodes what users give us, however they saved it."""

from handofftax.core.numbers import parse_flag, parse_number
from handofftax.data.files.documents import parse_json, read_json
from handofftax.data.files.rows import read_records
from handofftax.data.files.source import read_text
from handofftax.data.files.structs import field_name, parse_struct, read_struct, to_struct

__all__ = [
    "field_name",
    "parse_flag",
    "parse_json",
    "parse_number",
    "parse_struct",
    "read_json",
    "read_records",
    "read_struct",
    "read_text",
    "to_struct",
]
