"""`reply`: the coder's answer to a thread of the pull request. It is posted after the push."""

from typing import Annotated

from pydantic import Field

from activities.tools.context import ToolContext
from nightcrew.core.errors import BadInput
from nightcrew.core.settings import Text
from nightcrew.core.state.events import ReplyDrafted
from nightcrew.core.text import encodable
from nightcrew.core.values import Value


class Arguments(Value):
    thread: int
    text: Annotated[Text, Field(max_length=2_000)]


def run(ctx: ToolContext, args: Arguments) -> str:
    threads = enumerate(ctx.task.following.threads, 1)
    waiting = [n for n, item in threads if not (item.pushed or item.replied)]
    if args.thread not in waiting:
        others = f"These do: {', '.join(map(str, waiting))}." if waiting else "None does."
        raise BadInput(f"Thread {args.thread} awaits no reply. {others}")
    text = encodable(ctx.step.redact(args.text)).strip()
    ctx.events.append(ReplyDrafted(task=ctx.task.id, thread=args.thread, text=text))
    return "Noted. It is posted once your revision is accepted."
