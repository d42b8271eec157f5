"""`in-doubt`: an effect or a tool call was cut off, and only a person can say if it happened."""

from nightcrew.core.approvals.kinds.effects import how_it_runs
from nightcrew.core.approvals.kinds.protocol import Answer, Explanation, Kind
from nightcrew.core.approvals.kinds.tool import ToolCall
from nightcrew.core.planning.effects import effect_key
from nightcrew.core.state.events import RequestOpened
from nightcrew.core.state.run import Run


class InDoubt(Kind):
    def answers(self, request: RequestOpened) -> dict[Answer, str]:
        return {
            "approve": "it happened",
            "reject": "it did not happen: run it again",
            "final": "it did not happen: leave it",
        }

    def explain(self, run: Run, request: RequestOpened) -> Explanation:
        if not (spec := request.effect):
            return Explanation("The call in doubt")
        title, how = "The command in doubt", how_it_runs(run, request)
        effect = next((effect for effect in run.effects if effect.spec == spec), None)
        if effect is None:  # The settings have changed since.
            return Explanation(title, (how,), spec.run)
        key = f"NIGHTCREW_EFFECT_KEY was {effect_key(run, effect)}."
        command = str(spec.undo) if effect.undoing else spec.run
        return Explanation(title, (how, key), command, effect.output)

    def command(self, request: RequestOpened) -> str | None:
        return request.effect.run if request.effect else ToolCall().command(request)
