"""The command that drops the bodies of old runs."""


def prune() -> None:
    raise NotImplementedError
