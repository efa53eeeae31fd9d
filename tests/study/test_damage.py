import shutil
from random import Random

import handofftax
from handofftax.core.errors import HandoffTaxError

PAGE = 4096


def test_random_bytes_in_a_study_get_a_message_or_do_no_harm(tmp_path):
    whole, said = tmp_path / "whole", []
    handofftax.run("ledger", model="sim/ledger", policy={"chunk": 3}, episodes=6, depth=8, study=whole)
    for seed in range(150):
        rng, study = Random(seed), shutil.copytree(whole, tmp_path / str(seed))
        with (study / "study.sqlite").open("r+b") as file:
            for _ in range(rng.randint(1, 4)):
                file.seek(rng.randrange(100, (study / "study.sqlite").stat().st_size - PAGE))
                file.write(rng.randbytes(rng.choice([1, 8, 200, PAGE])))
        try:
            handofftax.export(study, to="calls", out=tmp_path / f"{seed}.jsonl")
        except HandoffTaxError as error:
            said.append(error.message)
    assert sum("is damaged" in message for message in said) > 50
