"""Start the embedded Temporal server and its worker in the background."""

import asyncio

from nightcrew.cli.arguments import Json
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, say, warn
from nightcrew.core.errors import BadInput
from nightcrew.core.models.providers import PROVIDERS
from nightcrew.service.client import Temporal, external_address
from nightcrew.service.embedded import control
from nightcrew.service.embedded.access import exposure, wait_for_ui
from nightcrew.service.embedded.open_server import signing_address
from nightcrew.service.embedded.record import Question
from nightcrew.service.schedule_variables import send_all_variables
from nightcrew.service.session import set_variables, toolchain_variables


def command(as_json: Json = False) -> None:
    session = Session()
    if address := external_address(session.home):
        raise BadInput(
            f"Temporal's settings (TEMPORAL_ADDRESS) name the server {address}, so there is no "
            "embedded service to start. `nightcrew worker` runs a worker for that server."
        )
    service = control.up(session.home)
    keys = set_variables(name for provider in PROVIDERS.values() for name in provider.key_envs)
    control.ask(session.home, Question(hand=keys | toolchain_variables()))
    send_all_variables(session)
    asyncio.run(_start_missing_workflows(session))
    if not wait_for_ui(service):
        say("Temporal's web UI does not answer yet. Runs do not need it.")
    warn(*exposure(session.home) or ())
    for_cli = signing_address(session.home) or service.address
    if as_json:
        names = ("supervisor", "server", "worker")
        pids = {f"{name}_pid": getattr(service, name).pid for name in names}
        print_json({"address": service.address, "cli_address": for_cli, "ui": service.ui} | pids)
    else:
        print(f"Temporal: {for_cli}\nWeb UI:   {service.ui}")


async def _start_missing_workflows(session: Session) -> None:
    temporal = await Temporal.connect(session.home)
    for id in session.journal.run_ids(finished=0):
        if await temporal.state_of(id) is None:
            await temporal.wake(id, session.journal.id)
