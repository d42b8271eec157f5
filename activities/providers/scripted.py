"""`scripted:FILE`: a fake model that gives fixed replies, for the demo and for dry runs."""

import asyncio
import json
from functools import lru_cache

from activities.providers import Answer, CallFailed, Question
from activities.runtime.context import context
from nightcrew.core.models.messages import Call, Reply, encode_message
from nightcrew.core.models.script import Script
from nightcrew.core.values import BlobId


@lru_cache(8)
def _script(blob: BlobId) -> Script:
    return Script.model_validate_json(context().journal.blob(blob))


async def ask(question: Question) -> Answer:
    task, role = question.task, question.task.role
    messages = b",".join(map(encode_message, question.transcript.messages))
    await question.sending(b'{"model":"scripted","messages":[' + messages + b"]}")
    if question.summary:
        return Answer(Reply(text="(A scripted model cannot summarise.)"), usage=None)

    given = task.agents.replies.get(role, 0)
    scripted = _script(str(question.model.script)).reply(role, task.spec.id, given)
    if scripted is None:
        raise CallFailed(
            "permanent", f"the script has no reply {given + 1} for this task's {role}."
        )
    await asyncio.sleep(scripted.delay or 0)
    calls = tuple(
        Call(id=f"call_{given + 1}_{n}", tool=call.tool, arguments=json.dumps(call.model_extra))
        for n, call in enumerate(scripted.calls, 1)
    )
    return Answer(Reply(text=scripted.text, calls=calls), usage=None)
