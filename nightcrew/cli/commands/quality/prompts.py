"""Commands that list the versions of the prompts, and write one out."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from nightcrew.cli.arguments import Json
from nightcrew.cli.terminal import print_json, say, show
from nightcrew.core.text import count

app = Typer()


@app.callback(invoke_without_command=True)
def prompts(context: Context, as_json: Json = False) -> None:
    """List the versions of the prompts that runs have used, or export one."""
    if context.invoked_subcommand:
        return
    from nightcrew.cli.session import Session
    from nightcrew.views.prompts import prompt_versions, versions_table

    views = prompt_versions(Session().journal)
    print_json(views) if as_json else show([versions_table(views)])


@app.command()
def export(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    version: Annotated[
        str | None, Option(metavar="V", help="One from the list. Default: the shipped one.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write the prompts to a folder that the `prompts` setting can name."""
    from nightcrew.cli.session import Session
    from nightcrew.intake import prompt_folders
    from nightcrew.prompts import shipped_files
    from nightcrew.views.prompts import files_of_version

    files = shipped_files() if version is None else files_of_version(Session().journal, version)
    names = prompt_folders.export(files, folder)
    say(f"Wrote {count(len(names), 'file')} to {folder}. To use them, name it in `prompts`.")
    if as_json:
        print_json({"folder": str(folder.absolute()), "files": names})
