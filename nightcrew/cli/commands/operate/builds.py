"""List the builds that your own workers run, and show which are drained and safe to stop."""

import asyncio

from nightcrew.cli.arguments import Json
from nightcrew.cli.terminal import print_json, say
from nightcrew.core.errors import BadInput
from nightcrew.host.home import Home
from nightcrew.service.client import Temporal, external_address, rpc_errors
from nightcrew.service.deploys.rollout import BuildList, Rollout


def command(as_json: Json = False) -> None:
    home = Home.from_environment()
    if external_address(home) is None:
        raise BadInput(
            "The embedded service runs one build, and upgrades by itself. This command "
            "is for a server of your own: set TEMPORAL_ADDRESS."
        )

    async def statuses() -> BuildList:
        temporal = await Temporal.connect(home)
        return await Rollout(temporal.client, temporal.queue).statuses()

    with rpc_errors("Temporal could not list the builds"):
        found = asyncio.run(statuses())
    if as_json:
        print_json(found)
        return
    for build in found.builds:
        print(f"{build.id}  {build.status:8}  {build.at_work} at work")
    if not found.builds:
        say("No worker has registered a build yet.")
