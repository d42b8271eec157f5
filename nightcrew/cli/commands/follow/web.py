"""Serve the web page, and print a link that signs you in. It does not need Temporal."""

import signal
import sys
from contextlib import suppress
from typing import Annotated

from typer import Argument, Context, Option, Typer

from nightcrew.cli.arguments import Json
from nightcrew.cli.terminal import print_json, say, show, warn
from nightcrew.core.errors import BadInput
from nightcrew.host.home import Home
from nightcrew.host.web_address import public_url, set_public_url
from nightcrew.views.document import Table
from nightcrew.web import tokens
from nightcrew.web.server import open_site

command = Typer()
token_command = Typer(help="Give each person their own sign-in token.", no_args_is_help=True)
command.add_typer(token_command, name="token")

Name = Annotated[str, Argument(metavar="NAME", help="Whose token it is.")]


@command.callback(invoke_without_command=True)
def serve(
    context: Context,
    port: Annotated[
        int | None, Option(min=0, max=65_535, metavar="N", help="Default: 7244. 0 is any free one.")
    ] = None,
    host: Annotated[
        str | None, Option(metavar="ADDRESS", help="Where to listen. Default: 127.0.0.1.")
    ] = None,
    as_json: Json = False,
) -> None:
    if context.invoked_subcommand:
        if port is not None or host is not None or as_json:
            raise BadInput(f"A flag before `{context.invoked_subcommand}` would do nothing.")
        return
    home = Home.from_environment()
    # SIGTERM acts like Ctrl-C, so that runs with a newly recorded command are woken before exit.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with open_site(home, host or "127.0.0.1", port) as site, suppress(KeyboardInterrupt):
        link, public = f"{site.url}/?token={site.token}", public_url(home)
        if as_json:
            print_json({"url": site.url, "token": site.token, "link": link, "public_url": public})
        else:
            print(link)
        sys.stdout.flush()
        say("That link signs you in. Ctrl-C stops the web server. Runs keep working.")
        if public:
            say(f"The public URL is {public}.")
        if not site.local:
            warn("Other machines can reach it over plain HTTP. Put it behind TLS or a VPN.")
        site.serve()


@command.command()
def url(
    url: Annotated[
        str | None, Argument(help="The new URL. Default: print the current one.")
    ] = None,
    clear: Annotated[bool, Option("--clear", help="Remove the public URL.")] = False,
    as_json: Json = False,
) -> None:
    """Set the page's public URL, for a phone or a proxy. Notifications link to it."""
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


@token_command.command()
def add(name: Name, as_json: Json = False) -> None:
    """Create a token and print it once. The audit records its user's decisions under NAME."""
    home = Home.from_environment()
    token, public = tokens.add_person(home, name), public_url(home)
    link = public and f"{public}/?token={token}"
    if as_json:
        return print_json({"name": name, "token": token, "link": link})
    print(token)
    how = f"Open this once on each device: {link}" if link else "Paste it into the sign-in page."
    return say(f"That is the token of {name}. It cannot be shown again.\n{how}")


@token_command.command("list")
def list_tokens(as_json: Json = False) -> None:
    """List who has a token."""
    known = tokens.people(Home.from_environment())
    if as_json:
        print_json([{"name": person.name, "added": person.added.isoformat()} for person in known])
    elif known:
        rows = [[person.name, f"{person.added.astimezone():%Y-%m-%d %H:%M}"] for person in known]
        show([Table(["Name", "Added"], rows)])
    else:
        say("Nobody has a token. To create one: nightcrew web token add NAME")


@token_command.command()
def revoke(name: Name) -> None:
    """Revoke a person's token. Every device that uses it is signed out at once."""
    tokens.revoke(Home.from_environment(), name)
    say(f"Revoked the token of {name}.")
