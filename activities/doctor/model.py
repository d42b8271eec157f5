"""`doctor`'s check of a model: one real call, with the coder's tools and those over MCP.

No tool is run.
"""

import asyncio
from collections.abc import Mapping

from temporalio import activity

from activities.doctor.mcp import mcp_tools
from activities.model.transcripts import Transcript
from activities.providers import CallFailed, Completion, CompletionRequest, load_provider
from activities.runtime.this_worker import this_worker
from activities.tools.parsing import parse_call
from activities.tools.registry import offered
from nightcrew.core.durations import format_duration
from nightcrew.core.errors import BadInput, Missing
from nightcrew.core.limits.spend import Spend
from nightcrew.core.models.messages import BYTES_PER_TOKEN, System, User
from nightcrew.core.models.prices import priced
from nightcrew.core.state.pins import Model
from nightcrew.core.state.task import Task
from nightcrew.core.text import one_line
from nightcrew.doctor.findings import (
    Check,
    DoctorInput,
    Findings,
    failed,
    found,
    passed,
    skipped,
    warning,
)
from nightcrew.doctor.fixes import fix_for_model
from nightcrew.host.subscriptions import check_subscription
from nightcrew.prompts import Prompts, shipped_prompts

_NEEDS_TOOLS = (
    "Choose a model that calls tools. A local server may need them turned on: `--jinja` for "
    "llama-server, `--enable-auto-tool-choice` for vLLM."
)


@activity.defn(name="check_model")
async def check_model(doctor: DoctorInput, model: Model) -> Findings:
    if model.script:
        return found(skipped("model", "It is scripted: fixed replies, not a real model."))
    variables = await asyncio.to_thread(this_worker().variables, doctor.id)
    if not all(variables.get(name, "").strip() for name in model.required_variables):
        return found(skipped("model", f"{model.name} has no key."))
    if model.subscription:
        try:
            await asyncio.to_thread(check_subscription, model.provider)
        except Missing:
            return found(skipped("model", f"{model.name} has no login to use."))
    if flaw := model.flaw_in(variables):
        return found(failed("model", flaw, "Copy the key again."))
    check, usage = await _call(doctor, model, variables)
    check = check.but(detail=model.without_secrets(check.detail, variables))
    return Findings(checks=(check,), spent=priced(model, usage))


async def _call(
    doctor: DoctorInput, model: Model, variables: Mapping[str, str]
) -> tuple[Check, Spend]:
    settings, prompts, estimate = doctor.pins.settings, Prompts(shipped_prompts()), Spend()

    async def before_send(body: bytes) -> None:
        nonlocal estimate
        estimate = estimate.but(input_tokens=len(body) // BYTES_PER_TOKEN)

    def on_progress(so_far: int) -> None:
        nonlocal estimate
        estimate = estimate.but(output_tokens=-(-so_far // BYTES_PER_TOKEN))

    provider, text = (
        await asyncio.to_thread(load_provider, model.provider),
        prompts.render("checkup"),
    )
    tools = (*prompts.tools(offered("coder"), "coder"), *await mcp_tools(doctor, model))
    request = CompletionRequest(
        model=model,
        key=model.key_in(variables),
        headers=model.headers_in(variables),
        transcript=Transcript(messages=[System(text=text, tools=tools), User(text=text)]),
        task=Task(spec=settings.tasks[0]),
        cache_key=doctor.id,
        conversation=doctor.id,
        summary=False,
        idle_limit=settings.timeouts.model_idle,
        before_send=before_send,
        on_progress=on_progress,
    )
    try:
        async with asyncio.timeout(settings.timeouts.model):
            completion = await provider.complete(request)
    except TimeoutError:
        what = f"{model.name} timed out after {format_duration(settings.timeouts.model)}."
        return failed("model", what, "Check the server, or raise `timeouts.model`."), estimate
    except CallFailed as error:
        what, fix = f"{model.name}: {str(error)[:1_500]}", fix_for_model(model, error.fault)
        check = (warning if error.fault == "usage_limit" else failed)("model", what, fix)
        return check, (error.usage or estimate) if error.billed else Spend()
    return _judge(model, completion), completion.usage or estimate


def _judge(model: Model, completion: Completion) -> Check:
    reply = completion.reply
    said = f"It said: {one_line(reply.text)}" if reply.text.strip() else ""
    if completion.ending == "cut_off":
        # A model that was never shown its tools talks until any limit.
        doubt = f" If it still only talks: {_NEEDS_TOOLS}" if said and not reply.calls else ""
        what = f"{model.name} was cut off. {said}".strip()
        return failed("model", what, f"Raise `max_output_tokens`.{doubt}")
    if not reply.calls:
        what = f"{model.name} did not call a tool. {said or 'Its reply was empty.'}"
        return failed("model", what, _NEEDS_TOOLS)
    try:
        parse_call("coder", reply.calls[0])
    except BadInput as error:
        return failed("model", f"{model.name} made a malformed tool call. {error}", _NEEDS_TOOLS)
    if completion.caveat:
        return warning("model", *completion.caveat)
    return passed("model", f"{model.name} calls tools.")
