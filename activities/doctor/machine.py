"""`doctor`'s checks of the worker's machine. They use what a run uses, and journal nothing."""

import asyncio
import os
import socket
from collections.abc import Iterator, Mapping

from temporalio import activity

from activities.runtime.operator_limits import resource_limits
from activities.runtime.this_worker import this_worker
from nightcrew.core.errors import Missing, Problem
from nightcrew.core.limits.resources import described
from nightcrew.core.limits.spend import Spend, format_usd
from nightcrew.core.models.prices import priced
from nightcrew.core.sizes import format_size
from nightcrew.core.state.pins import Model, Pins
from nightcrew.doctor import preflight
from nightcrew.doctor.findings import (
    Check,
    DoctorInput,
    Findings,
    distinct_models,
    failed,
    found,
    passed,
    warning,
)
from nightcrew.host.extras import has_extra, how_to_add
from nightcrew.host.programs import ripgrep
from nightcrew.host.subscriptions import check_subscription
from nightcrew.intake import forge_checks
from nightcrew.service.embedded.access import exposure
from nightcrew.workspace.sandbox.backend import SandboxUnavailable
from nightcrew.workspace.sandbox.limits.capacity import Share, capacity
from nightcrew.workspace.sandbox.registry import backend_for


@activity.defn(name="check_machine")
async def check_machine(doctor: DoctorInput) -> Findings:
    return await asyncio.to_thread(lambda: found(*_check_machine(doctor)))


@activity.defn(name="check_github")
async def check_forge(doctor: DoctorInput) -> Findings:
    return found(await asyncio.to_thread(_check_forge, doctor))


def _check_machine(doctor: DoctorInput) -> Iterator[Check]:
    pins, variables = doctor.pins, this_worker().variables(doctor.id)
    if full := this_worker().home.disk_full():
        yield failed("worker", full, "Free some disk space.")
    else:
        yield passed(
            "worker", f"A worker is running on {socket.gethostname()} (pid {os.getpid()})."
        )
    if this_worker().embedded and (exposed := exposure(this_worker().home)):
        yield warning("worker", *exposed)
    yield from preflight.check_repository(pins)
    yield (sandbox := _check_sandbox(pins))
    if sandbox.status != "failed":
        yield from check_promises(pins)
        yield from preflight.check_commands(pins, variables)
    yield _check_limits(pins)
    if not ripgrep():
        what = "Agents have no `rg`: it is not on PATH, and could not be fetched."
        yield warning("sandbox", what, "Install ripgrep, and start the worker again.")
    yield from _check_keys(pins, variables)
    if pins.settings.commit.sign:
        yield _check_signing(pins, variables)
    yield from map(_check_login, pins.subscriptions)
    yield from map(_check_price, distinct_models(pins))


def _check_signing(pins: Pins, variables: Mapping[str, str]) -> Check:
    try:
        preflight.check_signing(pins, variables)
    except Missing as problem:
        return failed("commit", problem.what, problem.fix)
    except Problem as problem:
        return failed("commit", str(problem), "Check that the worker can read `repo`.")
    return passed("commit", "Git signs without asking for anything.")


def _check_sandbox(pins: Pins) -> Check:
    try:
        preflight.check_sandbox(pins)
    except SandboxUnavailable as problem:
        return failed("sandbox", problem.what, problem.fix)
    except Problem as problem:
        return failed("sandbox", str(problem), "Correct `sandbox.read`.")
    if not (sandbox := pins.settings.sandbox).isolated:
        what = "There is none: the agent's commands can do anything that you can."
        what = " ".join([what, *backend_for(sandbox).gaps.values()])
        return warning("sandbox", what, f'Take out `kind = "{sandbox.kind}"`.')
    return passed("sandbox", f"{sandbox.kind} works.")


def check_promises(pins: Pins) -> Iterator[Check]:
    if (sandbox := pins.settings.sandbox).isolated:
        for gap in backend_for(sandbox).gaps.values():
            yield warning("sandbox", gap, "If that matters, run nightcrew in a Linux VM.")


def _check_limits(pins: Pins) -> Check:
    sandbox = pins.settings.sandbox
    share = Share(pins.settings.limits.concurrency, resource_limits())
    limits = share.limits(sandbox, this_worker().home.path)
    amounts = (
        described(r, n) + " (default)" * (r not in sandbox.limits) for r, n in limits.items()
    )
    what = f"A command may use {', '.join(amounts)}. The worker watches it and kills it past that."
    if limits["memory"] > (memory := capacity()["memory"]):
        fix = f"Lower `sandbox.memory`: the worker has only {format_size(memory)}."
        return warning("sandbox", what, fix)
    return passed("sandbox", what)


def _check_keys(pins: Pins, variables: Mapping[str, str]) -> Iterator[Check]:
    optional = {model.api_key_env for model in pins.all_models}
    optional -= {name for model in pins.all_models for name in model.required_variables}
    where = "in this shell" if this_worker().embedded else "where the worker is started"
    for name in sorted(pins.variables - optional):
        if variables.get(name, "").strip():
            yield passed("key", f"{name} is set.")
        else:
            yield failed("key", f"{name} is not set.", f"Export it {where}.")
    if not pins.variables - optional:
        yield passed("key", "None is needed.")
    if pins.settings.notify and not has_extra("notify"):
        yield failed("worker", "`notify` needs apprise.", how_to_add("notify"))


def _check_login(provider: str) -> Check:
    try:
        return passed("login", check_subscription(provider))
    except Missing as missing:
        return failed("login", missing.what, missing.fix)


def _check_price(model: Model) -> Check:
    if model.subscription:
        shown = (
            "an equivalent at API prices" if model.priced else "nothing, as its price is unknown"
        )
        return passed("price", f"{model.name} is on your subscription. The bill shows {shown}.")
    if not model.priced:
        return warning(
            "price",
            f"The price of {model.name} is unknown, so no `usd` budget limits it.",
            "Set `price = { input = 3.0, output = 15.0 }` for it, in USD per million tokens.",
        )
    # Priced on a small call, since some providers charge more for a long one.
    calls = (Spend(input_tokens=1_000), Spend(output_tokens=1_000))
    input, output = (format_usd(priced(model, call).usd * 1_000) for call in calls)
    return passed("price", f"{model.label}: {input} in and {output} out, per million tokens.")


def _check_forge(doctor: DoctorInput) -> Check:
    forge = doctor.pins.settings.forge
    try:
        outage = forge_checks.check_token(doctor.pins, this_worker().variables(doctor.id))
    except Problem as problem:
        fix = f"{forge.token_env} must hold a token that may write pull requests there."
        return failed(forge.kind, f"{forge.repository}: {problem}", fix)
    if outage:
        return failed(forge.kind, " ".join(outage), "Check `forge.api_url`, or try again later.")
    return passed(forge.kind, f"{forge.token_env} can read {forge.repository}.")
