"""Commands that go back to a checkpoint, or live a run again."""


def checkout() -> None:
    raise NotImplementedError


def fork() -> None:
    raise NotImplementedError


def replay() -> None:
    raise NotImplementedError


def bottle() -> None:
    raise NotImplementedError
