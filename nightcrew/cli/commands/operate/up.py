"""Commands that run the service."""

import asyncio
import os
from typing import Annotated, Any

from typer import Option

from nightcrew.cli.arguments import Json
from nightcrew.cli.terminal import print_json, say
from nightcrew.core.errors import BadInput
from nightcrew.service.worker import options


def up(as_json: Json = False) -> None:
    """Start the embedded Temporal server and its worker in the background."""
    from nightcrew.cli.session import Session
    from nightcrew.core.models.providers import HOSTED
    from nightcrew.service.client import Temporal, external_address
    from nightcrew.service.embedded import control
    from nightcrew.service.embedded.access import CLOSE_IT, exposure, wait_for_ui
    from nightcrew.service.embedded.record import Question
    from nightcrew.service.schedule_variables import hand_over_all
    from nightcrew.service.session import toolchain_variables

    session = Session()
    if address := external_address(session.home):
        raise BadInput(
            f"Temporal's settings (TEMPORAL_ADDRESS) name the server {address}, so there is no "
            "embedded service to start. `nightcrew worker` runs a worker for that server."
        )
    service = control.up(session.home)
    keys = {each.key: os.environ[each.key] for each in HOSTED.values() if os.environ.get(each.key)}
    control.ask(session.home, Question(hand=keys | toolchain_variables()))
    hand_over_all(session)

    async def revive_forgotten_runs() -> None:
        temporal = await Temporal.connect(session.home)
        for id in session.journal.run_ids(finished=0):
            if await temporal.state_of(id) is None:
                await temporal.wake(id, session.journal.id)

    asyncio.run(revive_forgotten_runs())
    if not wait_for_ui(service):
        say("Temporal's web UI does not answer yet. Runs do not need it.")
    if exposed := exposure(service):
        session.warn(f"{exposed}\n{CLOSE_IT}")
    pids = {
        f"{name}_pid": getattr(service, name).pid for name in ("supervisor", "server", "worker")
    }
    if as_json:
        print_json({"address": service.address, "ui": service.ui} | pids)
    else:
        print(f"Temporal: {service.address}\nWeb UI:   {service.ui}")


def down() -> None:
    """End the embedded service. Runs lose nothing, and carry on when it is next up."""
    from nightcrew.host.home import Home
    from nightcrew.service.embedded import control

    ended = control.down(Home.from_environment())
    say("The service is down." if ended else "The service was not running.")


def _option(name: str) -> Any:
    text = options.HELP[name]
    return Option(metavar=options.metavar(name), envvar=options.variable(name), help=text)


def worker(
    limits: Annotated[str | None, _option("limits")] = None,
    health: Annotated[str | None, _option("health")] = None,
    metrics: Annotated[str | None, _option("metrics")] = None,
    log_format: Annotated[str | None, _option("log-format")] = None,
) -> None:
    """Run one worker in the foreground. SIGTERM or Ctrl-C hands its work on."""
    from nightcrew.service.embedded.control import worker_command

    given = {"limits": limits, "health": health, "metrics": metrics, "log-format": log_format}
    command = worker_command(*(f"--{k}={v}" for k, v in given.items() if v is not None))
    os.execv(command[0], command)
