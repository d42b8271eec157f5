"""`check` commands: failures go back, rewrites are taken in, and the base's faults are excused."""

import pytest

from tests.support.approvals import asked, card, coders
from tests.support.merges import park
from tests.support.model_server import SUBMIT, bash, call
from tests.support.replays import assert_replays
from tests.support.soak import first_in_ci
from tests.support.tester import TESTED, team

# Like pre-commit, it sees only tracked files, leaves a cache, and fails if it rewrote a file.
FORMAT = """mkdir -p .cache; git diff --cached --name-only >> .cache/seen
for file in $(git ls-files '*.txt' 'test_*.sh'); do
  if grep -q ' $' $file; then sed -i 's/ *$//' $file; echo "Fixing $file"; code=1; fi
done
exit ${code:-0}
"""
LINT = """! git grep -nf .banned -- '*.txt' $(sed 's/^/:!/' .skipped)\n"""
FILES = {"format.sh": FORMAT, "lint.sh": LINT, ".banned": "TODO\n", ".skipped": ""}
GIVE_UP = call("give_up", reason="No.")


@pytest.fixture
def scenario(scenario):
    scenario.repo.commit(FILES | {"old.txt": "untidy \n"})
    scenario.settings["check"] = ["sh format.sh", "sh lint.sh"]
    return scenario


def test_a_failure_goes_back_and_a_rewrite_is_what_is_tested_and_approved(scenario, model):
    noted = call("submit", summary="Add it", notes="Mind the gap.")
    mend = bash("cat -E new.txt; sed -i 's/TODO/done /' new.txt")
    test = "! grep -s ' $' new.txt"

    scenario.play(bash("echo 'TODO  ' > new.txt"), SUBMIT, mend, noted, test=test, deliver="merge")

    told = scenario.told()
    assert "`sh lint.sh` exited with code 1.\nnew.txt:1:TODO" in told
    assert "The checks rewrote new.txt" in told and "TODO$" in told
    review = scenario.told("reviewer")
    assert "`sh lint.sh` passed" in review and "Mind the gap." in review and "+done\n" in review
    request = asked(scenario.status())["job"]
    shown = card(scenario, request)
    assert "The checks passed: sh format.sh; sh lint.sh" in shown and "Mind the gap." in shown

    scenario.cli("approve", request)
    scenario.wait()

    assert scenario.repo.git("show", "--format=", "--name-only", "main") == "new.txt\n"
    assert scenario.repo.show("main", "new.txt") == "done\n"
    assert "Mind the gap" not in scenario.repo.git("log", "-1", "main")
    assert_replays(scenario.cli, scenario.id)


def test_a_check_that_fails_on_the_base_excuses_only_what_it_found_there(scenario):
    scenario.repo.commit({"old.txt": "TODO old\n"})
    adds, mends = bash("sed -i '1i TODO new' old.txt"), bash("sed -i 's/TODO new/new/' old.txt")

    task = scenario.play(adds, SUBMIT, mends, SUBMIT, check="sh lint.sh")

    assert "This is new:\nold.txt:1:TODO new\n</check_output>" in scenario.told()
    assert task["status"] == "done"
    (flag,) = task["flags"]
    assert "`sh lint.sh` fails, as on the base commit" in flag


@pytest.mark.parametrize(
    ("dodge", "said"),
    first_in_ci(
        [
            ("echo new.txt > .skipped", "With .skipped as on the base commit, it fails `sh lint"),
            ("echo true > lint.sh", "It changes how the checks run, in lint.sh."),
            ("echo true > format.sh; echo 'a ' > new.txt", "the checks rewrite new.txt"),
        ]
    ),
)
def test_weakening_a_check_goes_back_and_then_to_a_person(scenario, dodge, said):
    task = scenario.play(bash(f"echo TODO > new.txt; {dodge}"), SUBMIT, SUBMIT)

    assert said in scenario.told() and said in scenario.told("reviewer")
    (request,) = scenario.status()["requests"]
    assert (task["status"], task["branch"], request["kind"]) == ("waiting", None, "tests")


@pytest.mark.slow
def test_settings_that_hide_nothing_may_change_and_caches_stay_out(scenario):
    work = bash("echo a > new.txt; echo '*.log' > .gitignore; sh format.sh; git checkout old.txt")

    task = scenario.play(work, SUBMIT)

    assert (task["status"], task["flags"]) == ("done", [])
    delivered = scenario.repo.git("diff", "--name-only", "main", scenario.branch())
    assert delivered.split() == [".gitignore", "new.txt"]


@pytest.mark.slow
def test_run_tests_tries_the_checks_and_changes_nothing(scenario):
    scenario.play(
        bash("echo 'TODO ' > new.txt"), call("run_tests"), bash("cat -E new.txt"), GIVE_UP
    )

    told = scenario.told()
    assert "is kept: `sh format.sh`, `sh lint.sh`" in told and "will rewrite new.txt" in told
    assert "new.txt:1:TODO\n[The checks did not pass.]" in told and "TODO $" in told


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "work", "said"),
    [
        ("sh format.sh", "echo 'VALUE = 1 ' > tidy.txt", "undid the whole change"),
        ("[ ! -e a ] || echo >> a", "touch a", "rewrites a every time"),
        (
            "cmp app.py tidy.txt || ! cp app.py tidy.txt",
            "echo > app.py",
            "rewrote tidy.txt because",
        ),
        ("[ ! -e a ] || sleep 60", "touch a", "timed out"),
    ],
)
def test_a_check_that_cannot_settle_goes_back(scenario, check, work, said):
    scenario.repo.commit({"tidy.txt": "VALUE = 1\n"})
    limits = {"limits": {"review_rounds": 1}, "timeouts": {"test": ["3s"]}}

    task = scenario.play(bash(work), SUBMIT, check=check, **limits)

    assert task["status"] == "shelved" and "failed the checks" in task["reason"]
    assert said in scenario.events("change.tested")[-1]["result"]["ending"]


@pytest.mark.slow
def test_a_rewrite_after_a_rebase_needs_a_new_review_and_approval(scenario, model, repo):
    model.respond = coders()
    first = park(scenario, "job")["job"]
    repo.commit({"format.sh": "[ ! -e job.txt ] || sed -i s/job/JOB/ job.txt\n"})

    scenario.cli("approve", first)
    second = asked(scenario.wait(code=3))["job"]

    assert "job.txt" not in repo.files("main") and len(model.of("reviewer")) == 2
    assert "+JOB" in card(scenario, second)
    scenario.cli("approve", second)
    scenario.wait()
    assert repo.show("main", "job.txt") == "JOB\n"
    assert_replays(scenario.cli, scenario.id)


@pytest.mark.slow
def test_a_rule_that_reaches_the_base_later_sends_an_approved_change_back(scenario, model, repo):
    model.respond = coders(job=["echo job > job.txt", "echo work > job.txt"])
    first = park(scenario, "job")["job"]
    repo.commit({".banned": "job\n"})

    scenario.cli("approve", first)

    assert "+work" in card(scenario, asked(scenario.wait(code=3))["job"])
    assert "job.txt:1:job" in scenario.told()


@pytest.mark.slow
def test_the_testers_tests_are_formatted_and_that_is_no_tampering(scenario):
    tester = [bash("echo 'grep -q 2 app.py ' > test_new.sh"), TESTED]
    team(scenario, {"job": ([bash("echo 'VALUE = 2' > app.py"), SUBMIT], tester)})

    (task, *_) = scenario.run()["tasks"]

    assert task["flags"] == [] and scenario.delivered("test_new.sh") == "grep -q 2 app.py\n"
