"""The steps that call a model: a turn, and the summary that starts a new conversation."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from jinja2 import TemplateError
from temporalio import activity

from activities import transcripts
from activities.briefing import Briefing
from activities.context import context
from activities.job import Job
from activities.providers import Answer, CallFailed, Question, load_provider
from activities.stepping import take_step, wait_for_disk
from activities.transcripts import Transcript
from nightcrew.core.durations import format_duration
from nightcrew.core.events import Briefed, Compacted, ModelReplied, ModelSent
from nightcrew.core.failures import Failure
from nightcrew.core.messages import BYTES_PER_TOKEN, Call, Message, Reply, encode_message
from nightcrew.core.prices import priced, worst_case
from nightcrew.core.spend import Spend
from nightcrew.core.state import Run, Task
from nightcrew.core.steps import Step, TaskPicture, next_step
from nightcrew.core.tools import describe
from nightcrew.core.values import digest
from nightcrew.journal.admission import Bid
from nightcrew.journal.attempts import Attempt, Bidder, Done
from nightcrew.journal.blobs import Blob
from nightcrew.journal.store import Transaction
from nightcrew.workspace.changes import open_bench

_FRAMING_TOKENS = 600
"""What a provider may add around the messages, such as its instructions on calling tools."""


@activity.defn
async def call_model(step: Step) -> TaskPicture:
    wait_for_disk()
    try:
        await asyncio.to_thread(_get_ready, step)
    except (TemplateError, ImportError) as error:  # Temporal would retry it for ever, unseen.
        return await take_step(step, partial(_cannot_begin, error))
    return await take_step(step, _take_turn, bids_for_turn)


@activity.defn
async def compact(step: Step) -> TaskPicture:
    run = await asyncio.to_thread(_get_ready, step)
    try:
        asking = await asyncio.to_thread(summary_request, run, run.tasks[step.task])
    except TemplateError as error:
        return await take_step(step, partial(_cannot_begin, error))

    async def summarise(job: Job) -> Done | Failure:
        diff = await asyncio.to_thread(_work_so_far, job)
        called = await _call(job, asking, _size(asking.messages) // BYTES_PER_TOKEN)
        if isinstance(called, Failure):
            return called
        new = await asyncio.to_thread(compacted, job, called.answer.reply, diff)
        return Done(new.but(spend=called.spend, estimated=called.answer.usage is None))

    return await take_step(step, summarise, bidder_for_summary(asking))


def _get_ready(step: Step) -> Run:
    """Load the providers, which is slow, and say what the harness owes, before admission."""
    journal = context().journal
    run = journal.run(step.run)
    task = run.tasks[step.task]
    for model in run.pins.models_of(task.role):
        load_provider(model.provider)
    if step.does == "model" and (task.conversation.notes or not task.conversation.number):
        with journal.write() as tx:
            return brief(tx, step)
    return run


async def _cannot_begin(error: Exception, job: Job) -> Failure:
    if isinstance(error, TemplateError) and job.run.settings.prompts:
        mend = "Mend it in `prompts`, then use `retry --reload-config`."
        return Failure(fault="permanent", error=f"A prompt cannot be filled in ({error}). {mend}")
    return Failure(
        fault="permanent",
        error=f"This worker cannot make the run's request ({error}). If a newer nightcrew "
        "started the run, upgrade the workers, then use `retry`.",
    )


def brief(tx: Transaction, step: Step) -> Run:
    run = tx.run(step.run)
    task = run.tasks[step.task]
    due = next_step(run, task)
    if due and due.key == step.key and (owed := Briefing(run, task).owed()):
        ids = tuple(tx.put(Blob.of(encode_message(message))) for message in owed)
        briefed = Briefed(task=task.id, role=task.role, messages=ids, size=_size(owed))
        return tx.append(run.id, [briefed])
    return run


def summary_request(run: Run, task: Task) -> Transcript:
    old = transcripts.load(run.id, task.id, task.role, task.conversation)
    return Transcript(messages=Briefing(run, task).summary_request(old.messages))


def compacted(job: Job, reply: Reply, diff: str) -> Compacted:
    summary = reply.text.strip() or "(The summary came back empty.)"
    opening = Briefing(job.run, job.task).opening(summary, diff)
    return Compacted(
        task=job.task.id,
        summary=job.keep(encode_message(reply)),
        messages=tuple(job.keep(encode_message(message)) for message in opening),
        size=_size(opening),
        diff=job.keep(diff) if diff else None,
    )


def _size(messages: list[Message]) -> int:
    return sum(len(encode_message(message)) for message in messages)


def bids_for_turn(run: Run, task: Task) -> list[Bid]:
    return _bids(run, task, task.conversation.measured, task.conversation.unmeasured)


def bidder_for_summary(asking: Transcript) -> Bidder:
    size = _size(asking.messages)
    return lambda run, task: _bids(run, task, 0, size)


def _bids(run: Run, task: Task, measured: int, unmeasured: int) -> list[Bid]:
    most = measured + unmeasured + _FRAMING_TOKENS  # No tokeniser makes two tokens of one byte.
    likely = measured + unmeasured // BYTES_PER_TOKEN
    return [Bid(m, worst_case(m, most), likely) for m in run.pins.models_of(task.role)]


async def _take_turn(job: Job) -> Done | Failure:
    task, role = job.task, job.task.role
    transcript = await asyncio.to_thread(
        transcripts.load, job.run.id, task.id, role, task.conversation
    )
    called = await _call(job, transcript, task.conversation.tokens)
    if isinstance(called, Failure):
        return called
    reply = called.answer.reply
    return Done(
        ModelReplied(
            task=task.id,
            spend=called.spend,
            estimated=called.answer.usage is None,
            message=job.keep(encode_message(reply)),
            calls=tuple(_describe(job, call) for call in reply.calls),
            ending=called.answer.ending,
        )
    )


def _describe(job: Job, call: Call) -> str:
    """The line goes to Temporal as the call's summary."""
    return describe(job.task.role, call.but(arguments=job.redact(call.arguments)))


def _work_so_far(job: Job) -> str:
    task = job.task
    if task.role not in ("coder", "tester") or not task.start or not task.snapshot:
        return ""
    with open_bench(job.mirror, job.packs()) as bench:
        tree = bench.deliverable(task.start.snapshot, task.snapshot)
        return job.redact(bench.readable_diff(tree))


@dataclass(frozen=True)
class _Called:
    answer: Answer
    spend: Spend


async def _call(job: Job, transcript: Transcript, likely_tokens: int) -> _Called | Failure:
    model, timeouts = job.attempt.model, job.run.settings.timeouts
    assert model
    key = job.variables.get(model.api_key_env or "", "").strip()
    if model.needs_key and not key:
        return Failure(fault="account", error=f"{model.api_key_env} is not set for the worker.")
    if not (key.isascii() and key.isprintable()):
        error = f"{model.api_key_env} holds a line break or another character that no key has."
        return Failure(fault="account", error=error)
    received = 0

    def estimate(output_bytes: int) -> Spend:
        output = min(-(-output_bytes // BYTES_PER_TOKEN), model.max_output_tokens)
        return Spend(input_tokens=likely_tokens, output_tokens=output)

    async def sending(body: bytes) -> None:
        await asyncio.to_thread(_record_request, job, transcript, body)
        receiving(0)

    def receiving(so_far: int) -> None:
        nonlocal received
        received = so_far
        job.owed = priced(model, estimate(so_far))

    limit, setting = min((timeouts.model, "model"), (timeouts.turn, "turn"))
    try:
        async with asyncio.timeout(limit):
            answer = await ask(job.attempt, transcript, key, sending, receiving)
    except TimeoutError:
        error = f"{model.name} timed out after {format_duration(limit)} (timeouts.{setting})."
        # A reply that had begun shows that the endpoint is up, so the breaker must not count it.
        return Failure(fault="error" if received else "outage", error=error, spend=job.owed)
    except CallFailed as failed:
        said = str(failed).replace(key, "[the key]") if len(key) > 3 else str(failed)
        spend = job.owed if failed.billed else Spend()
        return Failure(
            fault=failed.fault,
            error=f"{model.name}: {said}",
            spend=spend,
            retry_after=failed.retry_after,
        )
    reply = answer.reply
    written = reply.text + "".join(call.tool + call.arguments for call in reply.calls)
    guess = estimate(max(len(written.encode()), received))  # Only `received` counts thinking.
    usage = answer.usage or guess
    usage = usage.but(output_tokens=usage.output_tokens or guess.output_tokens)
    return _Called(answer, priced(model, usage).but(turns=1))


async def ask(
    attempt: Attempt,
    transcript: Transcript,
    key: str,
    sending: Callable[[bytes], Awaitable[None]],
    receiving: Callable[[int], None],
) -> Answer:
    assert attempt.model
    question = Question(
        model=attempt.model,
        key=key,
        transcript=transcript,
        task=attempt.task,
        cache_key=digest(attempt.run.id, attempt.task.id, attempt.task.role),
        summary=attempt.intent.does == "compact",
        idle_limit=attempt.run.settings.timeouts.model_idle,
        sending=sending,
        receiving=receiving,
    )
    return await load_provider(attempt.model.provider)(question)


def _record_request(job: Job, transcript: Transcript, body: bytes) -> None:
    blob = Blob.after(*transcript.request, body) if transcript.request else Blob.of(body)
    job.record_sending(ModelSent(task=job.task.id, request=blob.id), blob)
    transcript.request = (blob.id, body)
