"""Commands that serve the morning page, and say who may open it and where."""

import json
import signal
import sys
from contextlib import suppress
from typing import Annotated

from typer import Argument, Context, Option, Typer

from nightcrew.cli.arguments import Json
from nightcrew.cli.terminal import print_json, say, show
from nightcrew.core.errors import BadInput
from nightcrew.views.document import Table

app = Typer()
tokens = Typer(help="A token for each person. Its name goes in the audit.", no_args_is_help=True)
app.add_typer(tokens, name="token")

Name = Annotated[str, Argument(metavar="NAME", help="The name to record for their words.")]


@app.callback(invoke_without_command=True)
def web(
    context: Context,
    port: Annotated[
        int | None, Option(min=0, max=65_535, metavar="N", help="Default: 7244. 0 is any free one.")
    ] = None,
    host: Annotated[
        str | None, Option(metavar="ADDRESS", help="Where to listen. Default: 127.0.0.1.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Serve the morning page, and print a link that signs you in. It needs no Temporal."""
    if context.invoked_subcommand:
        if port is not None or host is not None or as_json:
            raise BadInput(f"A flag before `{context.invoked_subcommand}` would do nothing.")
        return
    from nightcrew.host.home import Home
    from nightcrew.host.web import public_url
    from nightcrew.web.server import open_site

    home = Home.from_environment()
    # Ended either way, it first wakes the runs that it has taken a word for.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with open_site(home, host or "127.0.0.1", port) as site, suppress(KeyboardInterrupt):
        link, public = f"{site.url}/?token={site.token}", public_url(home)
        if as_json:
            print_json({"url": site.url, "token": site.token, "link": link, "public_url": public})
        else:
            print(link)
        sys.stdout.flush()
        say("That link signs you in. Ctrl-C ends the page, and leaves the runs working.")
        if public:
            say(f"Its public URL is {public}.")
        if not site.local:
            say(
                "Other machines can reach it, over plain HTTP. Put TLS or a VPN before it.",
                "yellow",
            )
        site.serve()


@app.command()
def url(
    url: Annotated[str | None, Argument(help="Default: print the one that is set.")] = None,
    clear: Annotated[bool, Option("--clear", help="Have none.")] = False,
    as_json: Json = False,
) -> None:
    """Set the address at which a phone reaches the page. Notifications link to it."""
    from nightcrew.host.home import Home
    from nightcrew.host.web import public_url, set_public_url

    if clear and url is not None:
        raise BadInput("Give a URL or --clear, not both.")
    home = Home.from_environment()
    if clear or url is not None:
        set_public_url(home, url)
    if as_json:
        print_json({"public_url": public_url(home)})
    elif public := public_url(home):
        print(public)
    else:
        say("The page has no public URL. To set one: nightcrew web url https://HOST")


@tokens.command()
def add(name: Name, as_json: Json = False) -> None:
    """Make a token and print it, this once."""
    from nightcrew.host.home import Home
    from nightcrew.host.web import public_url
    from nightcrew.web.tokens import add_person

    home = Home.from_environment()
    token, public = add_person(home, name), public_url(home)
    link = public and f"{public}/?token={token}"
    if as_json:
        return print_json({"name": name, "token": token, "link": link})
    print(token)
    how = f"Open this once on each device: {link}" if link else "The page asks for it."
    return say(f"That is the token of {name}. Only its hash is kept.\n{how}")


@tokens.command("list")
def list_tokens(as_json: Json = False) -> None:
    """Show who has a token."""
    from nightcrew.host.home import Home
    from nightcrew.web.tokens import people

    known = people(Home.from_environment())
    if as_json:
        print(json.dumps([{"name": p.name, "added": p.added.isoformat()} for p in known]))
    elif known:
        rows = [[person.name, f"{person.added.astimezone():%Y-%m-%d %H:%M}"] for person in known]
        show([Table(["Name", "Added"], rows)])
    else:
        say("Nobody has a token. To make one: nightcrew web token add NAME")


@tokens.command()
def revoke(name: Name) -> None:
    """End a token at once, also where it is signed in."""
    from nightcrew.host.home import Home
    from nightcrew.web.tokens import revoke as revoke_token

    revoke_token(Home.from_environment(), name)
    say(f"Revoked the token of {name}.")
