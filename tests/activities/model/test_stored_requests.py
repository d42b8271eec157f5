"""The journal keeps each request's exact bytes, without a second copy of what they quote."""

import random

from sqlalchemy import func, select

from nightcrew.journal.db.schema import blobs
from tests.support.model_server import SUBMIT, bash, plays


def test_a_commands_output_is_stored_once(scenario, model):
    noise = random.Random(1)
    words = " ".join(noise.randbytes(3).hex() for _ in range(1_000))
    scenario.repo.commit({"words.txt": words})
    model.respond = plays(bash("cat words.txt; touch seen"), SUBMIT)

    scenario.run()

    second = scenario.events("model.sent")[1]["request"]
    with scenario.cli.journal() as journal, journal.read() as connection:
        assert words in journal.text(second)
        assert (
            connection.scalar(select(func.length(blobs.c.data)).where(blobs.c.id == second)) < 300
        )
