"""Scripts for a coder and a tester that work side by side."""

from tests.support.cli import tasks
from tests.support.model_server import ACCEPT, call

SUITE = 'for test in test_*.sh; do sh "$test" || exit 1; done'

TESTED = call("submit", summary="VALUE must be 2.")


def team(scenario, scripts, before=lambda request: None):
    scenario.repo.commit({"test_old.sh": "test -e app.py\n"})
    scenario.settings |= {"test": SUITE, "roles": {"tester": {}}, "tasks": tasks(*scripts)}

    def respond(request):
        before(request)
        if request.role == "reviewer":
            return ACCEPT
        script = scripts[request.brief][request.role == "tester"]
        return script[min(request.turn, len(script) - 1)]

    scenario.model.respond = respond
