"""`in-doubt`: an effect or a tool call was cut off, and only a person can say if it happened."""

from nightcrew.core.approvals.kinds.effects import how_it_runs
from nightcrew.core.approvals.kinds.protocol import Answer, Explanation, Kind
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
        if not (effect := run.requests[request.id].effect):
            return Explanation("The call in doubt")
        key = effect_key(run.but(effects_on=request.commit), effect)
        paragraphs = how_it_runs(run, request), f"NIGHTCREW_EFFECT_KEY was {key}."
        return Explanation("The command in doubt", paragraphs, effect.command, effect.output)
