"""The steps that call a model: a turn, and the summary that starts a new conversation."""

import asyncio
from functools import partial

from jinja2 import TemplateError
from temporalio import activity

from activities.model import transcripts
from activities.model.call import call_with_limits
from activities.model.prompting import PromptBuilder
from activities.model.transcripts import Transcript
from activities.providers import load_provider
from activities.runtime.this_worker import this_worker
from activities.step.attempt import run_step, wait_for_disk
from activities.step.context import StepContext
from activities.tools.parsing import describe
from nightcrew.core.limits.caching import needs_long_cache
from nightcrew.core.models.messages import (
    BYTES_PER_TOKEN,
    Call,
    Message,
    Reply,
    encode_message,
    size_of,
)
from nightcrew.core.models.prices import worst_case
from nightcrew.core.planning.failures import Failure
from nightcrew.core.planning.plans import Step, TaskPlan, next_step
from nightcrew.core.state.events import Briefed, Compacted, ModelReplied
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.host.extras import how_to_add
from nightcrew.journal.admission import CostEstimate
from nightcrew.journal.attempts import Done, Estimator
from nightcrew.journal.blobs import Blob
from nightcrew.journal.store import Transaction
from nightcrew.workspace.git.changes import open_scratch_repo

_FRAMING_TOKENS = 600
"""What a provider may add around the messages, such as its instructions on calling tools."""


@activity.defn(name="call_model")
async def call_model(step: Step) -> TaskPlan:
    wait_for_disk()
    try:
        await asyncio.to_thread(_prepare, step)
    except Exception as error:  # Temporal would retry it for ever.
        return await run_step(step, partial(_cannot_begin, error))
    return await run_step(step, _take_turn, estimate_turn)


@activity.defn(name="compact")
async def compact_conversation(step: Step) -> TaskPlan:
    try:
        run = await asyncio.to_thread(_prepare, step)
        prompt = await asyncio.to_thread(summary_prompt, run, run.tasks[step.task])
    except Exception as error:
        return await run_step(step, partial(_cannot_begin, error))
    return await run_step(step, partial(_summarise, prompt), summary_estimator(prompt))


async def _take_turn(ctx: StepContext) -> Done | Failure:
    task, role = ctx.task, ctx.task.role
    transcript = await asyncio.to_thread(
        transcripts.load, ctx.run.id, task.id, role, task.conversation
    )
    billed = await call_with_limits(ctx, transcript, task.conversation.tokens)
    if isinstance(billed, Failure):
        return billed
    reply = billed.completion.reply
    return Done(
        ModelReplied(
            task=task.id,
            spend=billed.spend,
            estimated=billed.completion.usage is None,
            message=ctx.keep(encode_message(reply)),
            calls=tuple(_describe(ctx, call) for call in reply.calls),
            ending=billed.completion.ending,
        )
    )


async def _summarise(prompt: Transcript, ctx: StepContext) -> Done | Failure:
    diff = await asyncio.to_thread(_work_so_far, ctx)
    billed = await call_with_limits(ctx, prompt, _size(prompt.messages) // BYTES_PER_TOKEN)
    if isinstance(billed, Failure):
        return billed
    reply, ending = billed.completion.reply, billed.completion.ending
    if ending != "complete" or not reply.text.strip():
        how = "empty" if ending == "complete" else ending.replace("_", " ")
        error = f"The summary of the {ctx.task.role}'s conversation was {how}."
        return Failure(fault="error", error=error, spend=billed.spend.but(turns=0))
    new = await asyncio.to_thread(compacted, ctx, reply, diff)
    return Done(new.but(spend=billed.spend, estimated=billed.completion.usage is None))


def _prepare(step: Step) -> Run:
    """Before admission: load the providers, which is slow, and add any pending messages."""
    journal = this_worker().journal
    run = journal.run(step.run)
    task = run.tasks[step.task]
    for model in run.pins.models_of(task.role):
        load_provider(model.provider)
    if step.does == "model" and (task.conversation.notes or not task.conversation.number):
        with journal.write() as tx:
            return append_pending_messages(tx, step)
    return run


async def _cannot_begin(error: Exception, ctx: StepContext) -> Failure:
    if not isinstance(error, TemplateError | ImportError):
        raise error
    if "claude-agent" in str(error):  # The library names the extra that is missing.
        fix = how_to_add("claude")
        return Failure(fault="account", error=f"The worker lacks the Claude Agent SDK. {fix}")
    if isinstance(error, TemplateError) and ctx.run.settings.prompts:
        fix = "Mend it in `prompts`, then use `retry --reload-config`."
        return Failure(fault="permanent", error=f"A prompt cannot be filled in ({error}). {fix}")
    return Failure(
        fault="permanent",
        error=f"This worker cannot make the run's request ({error}). If a newer nightcrew "
        "started the run, upgrade the workers, then use `retry`.",
    )


def append_pending_messages(tx: Transaction, step: Step) -> Run:
    run = tx.run(step.run)
    task = run.tasks[step.task]
    planned = next_step(run, task)
    if (
        planned
        and planned.key == step.key
        and (messages := PromptBuilder(run, task).pending_messages())
    ):
        ids = tuple(tx.put(Blob.of(encode_message(message))) for message in messages)
        briefed = Briefed(task=task.id, role=task.role, messages=ids, size=_size(messages))
        return tx.append(run.id, [briefed])
    return run


def summary_prompt(run: Run, task: Task) -> Transcript:
    old = transcripts.load(run.id, task.id, task.role, task.conversation)
    return Transcript(messages=PromptBuilder(run, task).summary_prompt(old.messages))


def compacted(ctx: StepContext, reply: Reply, diff: str) -> Compacted:
    opening = PromptBuilder(ctx.run, ctx.task).opening(reply.text.strip(), diff)
    return Compacted(
        task=ctx.task.id,
        summary=ctx.keep(encode_message(reply)),
        messages=tuple(ctx.keep(encode_message(message)) for message in opening),
        size=_size(opening),
        diff=ctx.keep(diff) if diff else None,
    )


def _size(messages: list[Message]) -> int:
    return sum(map(size_of, messages))


def estimate_turn(run: Run, task: Task) -> list[CostEstimate]:
    return _estimates(run, task, task.conversation.measured, task.conversation.unmeasured)


def summary_estimator(prompt: Transcript) -> Estimator:
    size = _size(prompt.messages)
    return lambda run, task: _estimates(run, task, 0, size)


def _estimates(run: Run, task: Task, measured: int, unmeasured: int) -> list[CostEstimate]:
    most = measured + unmeasured + _FRAMING_TOKENS  # No tokeniser makes two tokens of one byte.
    likely = measured + unmeasured // BYTES_PER_TOKEN
    return [
        CostEstimate(m, worst_case(m, most, needs_long_cache(run, task, m)), likely)
        for m in run.pins.models_of(task.role)
    ]


def _describe(ctx: StepContext, call: Call) -> str:
    """The line goes to Temporal as the call's summary."""
    return describe(ctx.task.role, call.but(arguments=ctx.redact(call.arguments)))


def _work_so_far(ctx: StepContext) -> str:
    task = ctx.task
    if task.role not in ("coder", "tester") or not task.files.start or not task.files.snapshot:
        return ""
    with open_scratch_repo(ctx.mirror, ctx.latest_packs()) as scratch:
        tree = scratch.deliverable(task.files.start.snapshot, task.files.snapshot)
        return ctx.redact(scratch.readable_diff(tree))
