"""The command that serves the morning page."""

import typer

app = typer.Typer()


@app.callback(invoke_without_command=True)
def web() -> None:
    raise NotImplementedError
