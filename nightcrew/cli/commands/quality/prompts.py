"""List the versions of the prompts that runs have used, or export one."""

from typing import Annotated

from typer import Context, Option, Typer

from nightcrew.cli.arguments import EmptyFolder, Json
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, say, show
from nightcrew.core.text import count
from nightcrew.intake import prompt_folders
from nightcrew.prompts import shipped_files
from nightcrew.views.prompts import files_of_version, prompt_versions, versions_table

command = Typer()


@command.callback(invoke_without_command=True)
def list_versions(context: Context, as_json: Json = False) -> None:
    if not context.invoked_subcommand:
        views = prompt_versions(Session().journal)
        print_json(views) if as_json else show([versions_table(views)])
    elif as_json:  # It was given before `export`.
        context.default_map = {"export": {"as_json": True}}


@command.command()
def export(
    folder: EmptyFolder,
    version: Annotated[
        str | None, Option(metavar="V", help="A listed version. Default: the built-in prompts.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write the prompts to a folder, to edit them and use them with the `prompts` setting."""
    files = shipped_files() if version is None else files_of_version(Session().journal, version)
    names = prompt_folders.export(files, folder)
    say(f"Wrote {count(len(names), 'file')} to {folder}. To use them, set `prompts` to it.")
    if as_json:
        print_json({"folder": str(folder.absolute()), "files": names})
