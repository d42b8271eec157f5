"""A very long run, written straight into a journal.

`python -m tests.support.long_run HOME` makes one to try the commands and the page on.
"""

import json
import sys
from contextlib import closing
from pathlib import Path

from sqlalchemy import insert

from nightcrew.core.limits.spend import Spend
from nightcrew.core.models.messages import Call, Reply, Result, System, User, encode_message
from nightcrew.core.state import events as e
from nightcrew.journal.blobs import Blob
from nightcrew.journal.db import schema
from nightcrew.journal.db.database import open_database
from tests.support.simulator import Simulator

TURNS_PER_CONVERSATION = 100


def write_long_run(home, turns=10_000):
    """The run `night`, whose task `job` is compacted at every hundredth turn."""
    sim = Simulator(home / "journal.db")
    with closing(sim.journal):
        [driver] = sim.prepared()
        seq, blobs = driver.run.seq, {}
        rows = [
            {"run": "night", "seq": seq + n, "t": sim.now + n, "kind": event.kind, "v": event.v}
            | {"body": e.encode_event(event)}
            for n, event in enumerate(_events(turns, blobs), 1)
        ]
        engine = open_database(sim.path)
        with engine.begin() as connection:
            connection.exec_driver_sql("BEGIN")
            connection.execute(insert(schema.events), rows)
            connection.execute(insert(schema.blobs), list(map(vars, blobs.values())))
        engine.dispose()
        sim.store_state()


def _events(turns, blobs):
    def kept(message):
        blob = Blob.of(encode_message(message))
        return blobs.setdefault(blob.id, blob).id

    opening = (kept(System(text="You are the coder.")), kept(User(text="Go on.")))
    yield e.Briefed(task="job", role="coder", messages=opening, size=10)
    for turn in range(1, turns + 1):
        conversation, age = divmod(turn - 1, TURNS_PER_CONVERSATION)
        if age == 0:
            messages, last = [json.dumps({"role": "user", "content": f"From {turn}."})], None
        body = f'{{"messages":[{",".join(messages)}]}}'.encode()
        blob = Blob.after(*last, body) if last else Blob.of(body)
        blobs[blob.id], last = blob, (blob.id, body)
        does = "compact" if age == TURNS_PER_CONVERSATION - 1 else "model"
        key = f"{conversation + 1}.{turn}"
        call = {"task": "job", "role": "coder", "step": f"{key}.{does}", "attempt": 2 * turn}
        spend = Spend(input_tokens=len(body) // 4, output_tokens=20, usd=0.001, turns=1, time=1)
        yield e.StepStarted(**call, does=does, model="openai-chat:local")
        yield e.ModelSent(**call, request=blob.id)
        if does == "compact":
            yield e.Compacted(**call, spend=spend, summary="s", messages=opening, size=10)
            continue
        asked = Call(id=str(turn), tool="bash", arguments="{}")
        reply = Reply(text=f"Turn {turn}.", calls=(asked,))
        result = Result(call=asked.id, tool="bash", text=f"Output {turn}. " * 20)
        yield e.ModelReplied(**call, spend=spend, message=kept(reply), calls=(f"bash echo {turn}",))
        use = call | {"step": f"{key}.tool1", "attempt": 2 * turn + 1}
        prints = {"call_print": str(turn), "result_print": str(turn), "message": kept(result)}
        yield e.StepStarted(**use, does="tool", spend=Spend(tool_calls=1))
        yield e.ToolFinished(**use, **prints, tool="bash", size=9, spend=Spend(time=1))
        messages += (json.dumps({"content": message.text}) for message in (reply, result))


if __name__ == "__main__":
    write_long_run(Path(sys.argv[1]))
