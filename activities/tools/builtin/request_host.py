"""`request_host`: ask the maintainer to open a package registry for this task."""

from typing import Annotated

from pydantic import Field

from activities.runtime.operator_limits import may_reach
from activities.tools.builtin.ask import put
from activities.tools.context import ToolContext
from nightcrew.core.errors import BadInput
from nightcrew.core.limits.network import Host
from nightcrew.core.limits.registries import hosts_for
from nightcrew.core.settings import Text
from nightcrew.core.state.evidence import Question
from nightcrew.core.text import encodable, listed
from nightcrew.core.values import Value


class Arguments(Value):
    host: Annotated[Text, Field(max_length=260)]
    reason: Annotated[Text, Field(max_length=2_000)]


def run(ctx: ToolContext, args: Arguments) -> str:
    try:
        named = str(Host.parse(args.host.strip()))
        wanted = [Host.parse(host) for host in hosts_for(named, ctx.step.variables)]
    except ValueError as error:
        raise BadInput(f"`host` {error}.") from None
    if any(host.name.startswith("*") or (host.is_address and not host.port) for host in wanted):
        raise BadInput("Name one host, with no `*`, and with its port if it is an address.")
    allowed = [Host.parse(host) for host in ctx.run.hosts_of(ctx.task)]
    hosts = tuple(str(host) for host in wanted if not any(old.covers(host) for old in allowed))
    if not hosts:
        return f"You can reach {listed(list(map(str, wanted)))} already."
    if any(asked.hosts == hosts for asked in ctx.task.questions if asked.answer is None):
        return "You have asked for that already."
    if not all(map(may_reach, hosts)):
        raise BadInput(f"This worker's limits forbid {listed(hosts)}, so nobody can approve it.")
    put(ctx, Question(text=encodable(ctx.step.redact(args.reason)), hosts=hosts))
    return "Asked. The answer comes before your next turn."
