"""How long a submission waits for its review, against one run of its tests."""

import statistics
import subprocess
import time
from dataclasses import dataclass

from benchmarks.bench import Bench, Findings, environment, ratio
from benchmarks.installation import Installation, open_installation
from benchmarks.model import Json, Script, Stalled, use
from benchmarks.workload import Workload, commit_all

_SECONDS = 60
_TEST = "python3 -B -m unittest"
_CHECK = "python3 -B -m tabnanny ."
_CASE = """import time, unittest, price

class Price(unittest.TestCase):
    def test_{name}(self):
        time.sleep({seconds})
        self.assertEqual(price.total({of}), {total})
"""
_FILES = {
    "price.py": "def total(count):\n    return 2 * count\n",
    "test_price.py": _CASE.format(name="one", seconds=_SECONDS, of=1, total=2),
}
_CHANGE = f"""sed -i 's/2 \\*/3 */' price.py; sed -i 's/), 2)/), 3)/' test_price.py
cat > test_bulk.py <<'END'
{_CASE.format(name="many", seconds=0, of=10, total=30)}END"""
_TOLD = ("The tests as they stood before the change fail against it", "20 != 30")
"""What the reviewer learns from the old tests on the new code, and the new tests on the old."""


@dataclass
class _Submission(Script):
    def coders_reply(self, body: bytes, finished: int) -> Json:
        if len(self.calls) == 1:
            return use("bash", 0, command=_CHANGE)
        return use("submit", 1, summary="Raise the price", changed_tests="The price is now 3.")


def submit(bench: Bench) -> Findings:
    with open_installation(bench) as installation:
        for name, text in _FILES.items():
            (installation.repo / name).write_text(text)
        commit_all(installation.repo)
        began, command = time.monotonic(), _TEST.split()
        subprocess.run(
            command, cwd=installation.repo, env=environment(), check=True, capture_output=True
        )
        one_run = time.monotonic() - began
        waits = [_wait_for_review(bench, installation) for _ in range(bench.rounds)]
    measure = "From `submit` to the reviewer's first call, against one run of the tests"
    figure = ratio(measure, statistics.median(waits), one_run, "s", 1.2)
    return Findings(figures=[figure], rounds=bench.rounds)


def _wait_for_review(bench: Bench, installation: Installation) -> float:
    script = bench.model.script(Workload(1), keep_bodies=True, kind=_Submission)
    settings = installation.settings(script) | {"test": _TEST, "check": _CHECK}
    installation.submit(f"run{len(bench.model.scripts)}", settings)
    script.wait(lambda: len(script.calls) >= 3, installation.alive, patience=5 * _SECONDS)
    _, submitted, review, *_ = script.calls
    if review.role != "reviewer" or not all(told.encode() in review.body for told in _TOLD):
        raise Stalled("the reviewer was not told how all three runs of the tests ended")
    if (waited := review.at - submitted.at) < _SECONDS:
        raise Stalled("the submission's tests were not run")
    return waited
