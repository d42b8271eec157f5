"""One call of a model, within its time limits, and what it cost however it ended."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from activities.model.transcripts import Transcript
from activities.providers import CallFailed, Completion, CompletionRequest, load_provider
from activities.runtime.this_worker import this_worker
from activities.step.context import StepContext
from nightcrew.core.durations import format_duration
from nightcrew.core.limits.caching import cache_key
from nightcrew.core.limits.spend import Spend
from nightcrew.core.models.messages import BYTES_PER_TOKEN
from nightcrew.core.models.prices import priced
from nightcrew.core.planning.failures import Failure
from nightcrew.core.planning.plans import next_step
from nightcrew.core.state.events import ModelSent
from nightcrew.journal.attempts import Attempt
from nightcrew.journal.blobs import Blob


@dataclass(frozen=True)
class Billed:
    """A completion, and what it cost."""

    completion: Completion
    spend: Spend


async def call_with_limits(
    ctx: StepContext, transcript: Transcript, likely_tokens: int
) -> Billed | Failure:
    model, timeouts = ctx.attempt.model, ctx.run.settings.timeouts
    assert model
    variables, long_cache = ctx.variables, ctx.attempt.intent.long_cache
    if flaw := model.flaw_in(variables):
        return Failure(fault="account", error=flaw)
    received = 0

    def estimate(output_bytes: int) -> Spend:
        output = min(-(-output_bytes // BYTES_PER_TOKEN), model.max_output_tokens)
        return Spend(input_tokens=likely_tokens, output_tokens=output)

    async def before_send(body: bytes) -> None:
        await asyncio.to_thread(_record_request, ctx, transcript, body)
        on_progress(0)

    def on_progress(so_far: int) -> None:
        nonlocal received
        received = so_far
        ctx.spent = priced(model, estimate(so_far))

    limit, setting = min((timeouts.model, "model"), (timeouts.turn, "turn"))
    request = request_for(ctx.attempt, transcript, variables, before_send)
    request = replace(request, on_progress=on_progress, likely_tokens=likely_tokens)
    if not request.summary:
        request = replace(request, goes_on=partial(_goes_on, ctx.attempt))
    try:
        async with asyncio.timeout(limit):
            completion = await load_provider(model.provider).complete(request)
    except TimeoutError:
        error = f"{model.name} timed out after {format_duration(limit)} (timeouts.{setting})."
        # A reply that had begun shows that the endpoint is up, so the breaker must not count it.
        return Failure(fault="error" if received else "outage", error=error, spend=ctx.spent)
    except CallFailed as failed:
        spend = ctx.spent if failed.billed else Spend()
        return Failure(
            fault=failed.fault,
            error=f"{model.name}: {model.without_secrets(str(failed), variables)}",
            spend=priced(model, failed.usage, long_cache) if failed.usage else spend,
            retry_after=failed.retry_after,
        )
    reply = completion.reply
    written = reply.text + "".join(call.tool + call.arguments for call in reply.calls)
    guess = estimate(max(len(written.encode()), received))  # Only `received` counts thinking.
    usage = completion.usage or guess
    usage = usage.but(output_tokens=usage.output_tokens or guess.output_tokens)
    return Billed(completion, priced(model, usage, long_cache).but(turns=1))


def request_for(
    attempt: Attempt,
    transcript: Transcript,
    variables: Mapping[str, str],
    before_send: Callable[[bytes], Awaitable[None]],
) -> CompletionRequest:
    assert attempt.model
    return CompletionRequest(
        model=attempt.model,
        key=attempt.model.key_in(variables),
        headers=attempt.model.headers_in(variables),
        transcript=transcript,
        task=attempt.task,
        cache_key=cache_key(attempt.run, attempt.task, attempt.model),
        long_cache=attempt.intent.long_cache,
        conversation=f"{attempt.run.id} {attempt.task.id} {attempt.task.conversation.number}",
        summary=attempt.intent.does == "compact",
        idle_limit=attempt.run.settings.timeouts.model_idle,
        before_send=before_send,
        on_progress=lambda _: None,
    )


def _goes_on(attempt: Attempt) -> bool:
    """Whether the agent is at work on this call's reply, or about to make its next call."""
    journal, asked = this_worker().journal, attempt.task
    run = journal.cached_run(attempt.run.id, 0.25) or journal.run(attempt.run.id)
    task = run.tasks[asked.id]
    step, same = next_step(run, task), task.conversation.number == asked.conversation.number
    waits = task.held in ("usage_limit", "breaker", "night")
    at_work = step is not None and step.does in ("model", "tool") and not waits
    return same and at_work and task.agents.turns <= asked.agents.turns + 1


def _record_request(ctx: StepContext, transcript: Transcript, body: bytes) -> None:
    if transcript.request:
        blob = Blob.after(*transcript.request, body, transcript.newest)
    else:
        blob = Blob.of(body)
    ctx.record_sending(ModelSent(task=ctx.task.id, request=blob.id), blob)
    transcript.request = (blob.id, body)
