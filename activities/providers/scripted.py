"""`scripted:FILE`: a fake model that gives fixed replies, for the demo and for dry runs."""

import asyncio
import json
from functools import lru_cache

from activities.providers import CallFailed, Completion, CompletionRequest
from activities.runtime.this_worker import this_worker
from nightcrew.core.models.messages import Call, Reply, encode_message
from nightcrew.core.models.script import Script
from nightcrew.core.values import BlobId


@lru_cache(8)
def _script(blob: BlobId) -> Script:
    return Script.model_validate_json(this_worker().journal.blob(blob))


async def complete(request: CompletionRequest) -> Completion:
    task, role = request.task, request.task.role
    messages = b",".join(map(encode_message, request.transcript.messages))
    await request.before_send(b'{"model":"scripted","messages":[' + messages + b"]}")
    if request.summary:
        return Completion(Reply(text="(A scripted model cannot summarise.)"), usage=None)

    given = task.agents.replies.get(role, 0)
    scripted = _script(str(request.model.script)).reply(role, task.spec.id, given)
    if scripted is None:
        raise CallFailed(
            "permanent", f"the script has no reply {given + 1} for this task's {role}."
        )
    await asyncio.sleep(scripted.delay or 0)
    calls = tuple(
        Call(id=f"call_{given + 1}_{n}", tool=call.tool, arguments=json.dumps(call.model_extra))
        for n, call in enumerate(scripted.calls, 1)
    )
    return Completion(Reply(text=scripted.text, calls=calls), usage=None)
