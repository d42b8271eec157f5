"""The errors that reach a person. Each says what happened, where, and what to do next."""


class Problem(Exception):
    """Something that a person must fix. The CLI prints it and exits 2."""


class BadInput(Problem):
    """Settings, a command or a signal that cannot be acted on. Nothing was changed."""


class Pruned(BadInput):
    """What was asked for needs a body that `prune` has dropped."""


class Unavailable(Problem):
    """This machine lacks something: a program, a sandbox, a server."""


class Missing(Unavailable):
    """The same, with its fix kept apart for `doctor`."""

    def __init__(self, what: str, fix: str) -> None:
        super().__init__(f"{what}\n{fix}")
        self.what, self.fix = what, fix


class JournalAway(Unavailable):
    """The journal cannot be reached or written just now. The same thing may be tried again."""

    code: str = ""


class UnreadableJournal(Problem):
    """The journal is damaged, or a newer nightcrew wrote it."""


class Unanswered(Exception):
    """An MCP server could not be reached, or gave no answer."""
