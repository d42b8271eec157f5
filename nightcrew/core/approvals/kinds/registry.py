"""Every kind of request, by the name that is stored in `RequestOpened.about`."""

from nightcrew.core.approvals.kinds import (
    budget,
    changes,
    effects,
    in_doubt,
    provider,
    questions,
    rounds,
    tool,
)
from nightcrew.core.approvals.kinds.protocol import Kind
from nightcrew.core.state.events import RequestKind

REQUEST_KINDS: dict[RequestKind, Kind] = {
    "budget": budget.Budget(),
    "provider": provider.Provider(),
    "merge": changes.Merge(),
    "pull-request": changes.PullRequest(),
    "paths": changes.GatedPaths(),
    "tests": changes.AlteredTests(),
    "effect": effects.RunEffect(),
    "undo": effects.UndoEffect(),
    "in-doubt": in_doubt.InDoubt(),
    "tool": tool.ToolCall(),
    "question": questions.Question(),
    "host": questions.Host(),
    "rounds": rounds.Rounds(),
}
