"""The command that serves the morning page."""


def web() -> None:
    raise NotImplementedError
