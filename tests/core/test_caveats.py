from pathlib import Path

import msgspec

import handofftax
from docs.reference import warning_codes
from handofftax.core.caveats import Caveat
from handofftax.measuring.notices import _CODE_OF_FLAG
from handofftax.models.api import FLAGS


def test_a_stored_warning_opens_whatever_its_code():
    assert msgspec.convert({"code": "retired", "message": "Old."}, Caveat).code == "retired"


def test_the_flags_of_replies_are_registered():
    """They become codes at run time, where mypy cannot follow."""
    assert {_CODE_OF_FLAG.get(flag, flag) for flag in FLAGS} <= set(warning_codes())


def test_every_registered_code_is_made_somewhere():
    files = Path(handofftax.__file__).parent.rglob("*.py")
    source = "".join(file.read_text() for file in files if file.parts[-2:] != ("core", "caveats.py"))
    assert [code for code in warning_codes() if f'"{code}"' not in source] == []
