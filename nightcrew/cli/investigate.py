"""Commands that look into a run. They need the journal alone."""


def trace() -> None:
    raise NotImplementedError


def context() -> None:
    raise NotImplementedError


def metrics() -> None:
    raise NotImplementedError
