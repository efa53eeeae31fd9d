import asyncio
import sqlite3

from handofftax.core.calls import Reply
from handofftax.study.memo import Memo
from handofftax.study.store import Study
from tests.models.calls import request


async def test_no_run_goes_on_from_a_reply_that_a_failed_commit_lost(tmp_path):
    async def model(_):
        return Reply(text="Paid for.")

    with Study.open(tmp_path, write=True) as study:
        log = study.calls()
        study.commit()

        def commit():
            if study._db.in_transaction:
                study._db.rollback()
                raise sqlite3.OperationalError("database or disk is full")

        memo = Memo(model, log, commit=commit, cost=lambda *_: None)
        ends = await asyncio.gather(*(memo(request(episode=n)) for n in range(4)), return_exceptions=True)
    assert [type(end) for end in ends] == [sqlite3.OperationalError] * 4
