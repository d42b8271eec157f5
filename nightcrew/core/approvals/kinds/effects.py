"""`effect` and `undo`: one of the run's `[[effects]]` is due (see `core.planning.effects`)."""

from nightcrew.core.approvals.kinds.protocol import Answer, Explanation, Kind
from nightcrew.core.state.events import RequestOpened
from nightcrew.core.state.run import Run


class RunEffect(Kind):
    def answers(self, request: RequestOpened) -> dict[Answer, str]:
        return {
            "approve": "run it, once",
            "reject": "skip it and the later effects; you can then undo the earlier ones",
        }

    def explain(self, run: Run, request: RequestOpened) -> Explanation:
        command = run.requests[request.id].command
        return Explanation("What approving runs", (how_it_runs(run, request),), command)


class UndoEffect(RunEffect):
    def answers(self, request: RequestOpened) -> dict[Answer, str]:
        return {"approve": "undo it", "reject": "keep it and the earlier effects"}


def how_it_runs(run: Run, request: RequestOpened) -> str:
    spec = request.effect
    assert spec
    return (
        f"It runs with no sandbox, in a fresh checkout of {run.pins.base} at "
        f"{str(request.commit)[:10]}. Its secrets: {', '.join(spec.secrets) or 'none'}.\n"
        f"If its outcome is unknown: {spec.query or 'you are asked whether it happened'}\n"
        f"To undo it: {spec.undo or 'there is no command for that'}"
    )
