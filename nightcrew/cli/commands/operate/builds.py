"""The command that says how far a deploy has come."""

import asyncio

from nightcrew.cli.arguments import Json
from nightcrew.cli.terminal import print_json, say
from nightcrew.core.errors import BadInput, Unavailable


def builds(as_json: Json = False) -> None:
    """List the builds of your own workers, and say which are drained and may be stopped."""
    from temporalio.service import RPCError

    from nightcrew.host.home import Home
    from nightcrew.service.client import Temporal, external_address
    from nightcrew.service.deploys.rollout import Rollout, Survey

    home = Home.from_environment()
    if external_address(home) is None:
        raise BadInput(
            "The embedded service runs one build, and moves to a new one by itself. This command "
            "is for a server of your own: set TEMPORAL_ADDRESS."
        )

    async def survey() -> Survey:
        temporal = await Temporal.connect(home)
        return await Rollout(temporal.client, temporal.queue).survey()

    try:
        found = asyncio.run(survey())
    except RPCError as error:
        raise Unavailable(f"Temporal would not list the builds: {error.message}") from None
    if as_json:
        print_json(found)
        return
    for build in found.builds:
        print(f"{build.id}  {build.status:8}  {build.at_work} at work")
    if not found.builds:
        say("No worker has registered a build yet.")
