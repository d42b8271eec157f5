"""Commands for before the first run."""


def init() -> None:
    raise NotImplementedError


def doctor() -> None:
    raise NotImplementedError
