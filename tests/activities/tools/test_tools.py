"""What the model gets back from its tools. Most tests look at one long scripted run."""

import re
import subprocess
import tracemalloc
from types import SimpleNamespace

import pytest

from tests.support.cli import Repo, Scenario
from tests.support.model_server import SUBMIT, ModelServer, Say, bash, call, plays
from tests.support.workspaces import Sleepers, TaskFiles

FILES = {
    "windows.txt": b"\xef\xbb\xbfone\r\ntwo\r\nthree\r\n",
    "latin.py": b"# caf\xe9\nVALUE = 1\n",
    "Makefile": "all:\n\techo one\n",
    "twice.txt": "same\nother\nsame\n",
    "thrice.txt": "same\nother\nsame same\n",
    "image.bin": b"\x89PNG\0\0\1",
    "image.png": b"\x89PNG\r\n\x1a\n",
    "wide.txt": "wide\n".encode("utf-16"),
    "run.sh": "echo one\n",
    ".gitignore": "*.tmp\n",
}
SERVER = (
    "perl -MIO::Socket::INET -e 'IO::Socket::INET->new(LocalPort => 8000, Listen => 1)->accept"
    "->send(qq(served\\n)); sleep 99' &"
    "until head -1 < /dev/tcp/127.0.0.1/8000; do :; done 2>/dev/null"
)


def edit(path, old, new):
    return call("edit_file", path=path, old=old, new=new)


def read(path, **more):
    return call("read_file", path=path, **more)


def write(path, content):
    return call("write_file", path=path, content=content)


def script(background, bystander):
    return {
        "edit crlf": edit("windows.txt", "two\n", "2\n2.5\n"),
        "read latin": read("latin.py"),
        "edit latin": edit("latin.py", "# caf\ufffd\nVALUE = 1", "# caf\ufffd\nVALUE = 2"),
        "edit tabs": edit("Makefile", "    echo one", "    echo one\n    echo two"),
        "edit twice": edit("twice.txt", "same", "new"),
        "edit all": call("edit_file", path="thrice.txt", old="same", new="new", all=True),
        "edit miss": edit("twice.txt", "others", "new"),
        "edit absent": edit("absent", "a", "b"),
        "prepare": bash(
            "chmod +x run.sh; ln -s run.sh link; mkfifo pipe; seq 20000 > numbers.tmp; seq 9999 |"
            "tee huge.tmp > /dev/null; truncate -s 1G huge.tmp; : > empty.tmp;"
            "printf '%0319990d\\nsecond line, whole\\n' 0 > long.tmp"
        ),
        "edit link": edit("link", "one", "two"),
        "edit huge": edit("huge.tmp", "9999", "x"),
        "read binary": read("image.bin"),
        "read image": read("image.png"),
        "read wide": read("wide.txt"),
        "read huge": read("huge.tmp", lines=2),
        "read outside": read("../../git/config"),
        "read folder": read("."),
        "read pipe": read("pipe"),
        "read device": read("/dev/zero"),
        "read empty": read("empty.tmp"),
        "read past": read("twice.txt", start=9),
        "read numbers": read("numbers.tmp"),
        "read on": read("numbers.tmp", start=19_999),
        "read long": read("long.tmp"),
        "write odd": write("-n/$(touch x) é.txt", "odd\n"),
        "read odd": read("-n/$(touch x) é.txt"),
        "write dash": write("-", "dash\n"),
        "read dash": read("-"),
        "write surrogate": call("write_file", path="half.tmp", content="a\ud83db"),
        "write ignored": write("note.tmp", "x"),
        "write pipe": write("pipe", "x"),
        "write under file": write("run.sh/x", "x"),
        "tidy": bash("rm *.tmp"),
        "background": bash(f"{background.command} & echo ok"),
        "server": bash(SERVER),
        "search": bash("rg -n other --glob 'tw*'"),
        "timeout": call("bash", command="echo so far; sleep 99", timeout=0.2),
        "commentary": call("bash", command="echo ran", description="Say so", background=False),
        "nulls": read("run.sh", start=None, explanation="To see it"),
        "meaningful": call("write_file", path="twice.txt", content="more\n", append=True),
        "lost words": call("submit", summary="Subject", description="Body"),
        "pager": bash("git log"),
        "editor": bash("git commit -a"),
        "stdin": bash("cat"),
        "bytes": bash(r"printf '\033[31mred\033[0m \xff\0'; exit 3"),
        "long output": bash("seq 20000"),
        "fair output": bash("seq 4600"),
        "rest of output": bash("grep -hx 10000 /outputs/*"),
        "yes": bash("yes"),
        "kill by name": bash(
            "[ -d /proc ] || exit;"
            f"{bystander.command} & own=$!; until grep -qa ^sleep /proc/$own/cmdline; do :; done;"
            f"for p in $(grep -lax {bystander.length} -z /proc/[0-9]*/cmdline | cut -d/ -f3); do"
            " [ $(cat /proc/$p/comm) = sleep ] && kill $p && echo killed; done 2>/dev/null; :"
        ),
        "own git": bash(
            "echo 1 > committed; git add -A; git commit -qm one; echo 1 > undone; git add undone;"
            "git commit -qm two; git reset -q --hard HEAD~; echo 1 > stashed; git stash -qu"
        ),
    }


@pytest.fixture(scope="module")
def run(cli, tmp_path_factory):
    model = ModelServer()
    scenario = Scenario(cli, Repo(tmp_path_factory.mktemp("tools") / "repo", FILES), model)
    with Sleepers() as background, Sleepers() as bystander:
        process = subprocess.Popen(bystander.command.split())
        steps = script(background, bystander)
        model.respond = plays(Say([step.calls[0] for step in steps.values()]), SUBMIT)
        try:
            scenario.run()
            survived, orphans = process.poll() is None, background.alive()
        finally:
            model.close()
            process.kill()
            process.wait()
    assert not model.refused
    said = dict(zip(steps, model.of("coder")[1].results, strict=True))
    return SimpleNamespace(scenario=scenario, said=said, survived=survived, orphans=orphans)


def delivered(run, name):
    return run.scenario.delivered(name).encode(errors="surrogateescape")


@pytest.mark.slow
def test_an_edit_keeps_the_bom_the_line_ends_and_bytes_that_are_not_utf8(run):
    assert delivered(run, "windows.txt") == b"\xef\xbb\xbfone\r\n2\r\n2.5\r\nthree\r\n"
    assert run.said["edit crlf"] == "Edited windows.txt at line 2:\none\n2\n2.5\nthree"
    assert run.said["read latin"] == "# caf\ufffd\nVALUE = 1"
    assert delivered(run, "latin.py") == b"# caf\xe9\nVALUE = 2\n"


def test_a_makefile_keeps_its_tabs(run):
    assert delivered(run, "Makefile") == b"all:\n\techo one\n\techo two\n"
    assert "apart from indentation" in run.said["edit tabs"]


def test_an_edit_that_matches_twice_or_never_changes_nothing_and_says_where(run):
    assert "2 times, at lines 1, 3" in run.said["edit twice"]
    assert re.search(r"(?s)not found.*2: other", run.said["edit miss"])
    assert delivered(run, "twice.txt") == b"same\nother\nsame\n"


def test_an_edit_of_all_matches_shows_each_line(run):
    assert run.said["edit all"] == "Edited thrice.txt in 3 places:\n1: new\n3: new new"
    assert delivered(run, "thrice.txt") == b"new\nother\nnew new\n"


def test_an_unknown_argument_is_dropped_unless_it_asks_for_something(run):
    assert (run.said["commentary"], run.said["nulls"]) == ("ran", "echo two")
    assert re.search(r"(?s)unknown key `append`.*Nothing was run", run.said["meaningful"])
    assert "unknown key `description`" in run.said["lost words"]


def test_rg_is_there_and_a_server_can_be_tested_in_one_command(run):
    assert (run.said["search"], run.said["server"]) == ("twice.txt:2:other", "served")


def test_a_command_can_be_given_less_time(run):
    assert "[The command timed out and was killed after 0.2s.]" in run.said["timeout"]


def test_a_command_can_be_given_as_much_time_as_the_tests_and_no_more(scenario, model):
    slow = call("bash", command="sleep 99", timeout=120_000)
    scenario.play(slow, call("give_up", reason="Slow."), timeouts={"command": "0.1s", "test": "3s"})
    assert model.of("coder")[1].results[0].endswith("killed after 3s.]")


def test_an_edit_through_a_link_keeps_the_link_and_the_mode(run):
    listing = run.scenario.repo.git("ls-tree", run.scenario.branch(), "link", "run.sh")
    assert re.findall(r"(?m)^\d+", listing) == ["120000", "100755"]
    assert delivered(run, "run.sh") == b"echo two\n"


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("edit absent", "no such file"),
        ("edit huge", "too large to edit"),
        ("read binary", "binary file"),
        ("read image", "not set to take images"),
        ("read wide", "UTF-16"),
        ("read huge", "1\n2\n[The file goes on. To read on, give start=3.]"),
        ("read outside", "no such file"),
        ("read folder", "it is a folder"),
        ("read pipe", "not a readable file"),
        ("read device", "not a readable file"),
        ("read empty", "is empty"),
        ("read past", "has no line 9"),
        ("write pipe", "not a regular file"),
        ("write under file", "Cannot write run.sh/x"),
    ],
)
def test_an_awkward_file_gets_a_short_clear_result(run, step, words):
    assert words in run.said[step]
    assert len(run.said[step]) < 250


def test_a_file_that_git_ignores_is_named_as_soon_as_it_is_written(run):
    assert "note.tmp (ignored by git" in run.said["write ignored"]


def test_a_long_file_comes_in_parts_with_no_line_lost_between(run):
    *_, last, note = run.said["read numbers"].split("\n")
    assert note.endswith(f"start={int(last) + 1}.]")
    assert run.said["read on"] == "19999\n20000"
    assert run.said["read long"].endswith(
        "the line goes on]\n[The file goes on. To read on, give start=2.]"
    )


def test_a_path_is_only_ever_a_path(run):
    assert (run.said["read odd"], run.said["read dash"]) == ("odd", "dash")
    files = run.scenario.repo.files(run.scenario.branch())
    assert {"-", "-n/$(touch x) é.txt"} <= set(files)
    assert "x" not in files


def test_content_that_utf8_cannot_hold_does_not_fail_the_step(run):
    assert run.said["write surrogate"].startswith(("Wrote 1 line", "Error: Bad arguments"))


def test_a_command_returns_when_its_shell_exits(run):
    assert run.said["background"] == "ok"
    assert not run.orphans


def test_no_command_waits_for_a_pager_an_editor_or_stdin(run):
    assert run.said["pager"].endswith("A commit")
    assert re.search(r"(?s)supply the message.*code 1", run.said["editor"])
    assert run.said["stdin"] == "(no output)"


def test_output_arrives_as_plain_text_with_its_exit_code(run):
    assert run.said["bytes"] == "red \ufffd\ufffd\n[The command exited with code 3.]"


@pytest.mark.linux
def test_long_output_is_cut_in_the_middle_and_the_rest_can_be_read(run):
    assert re.match(r"(?s)1\n2\n.*left out.*\n20000\n.*/outputs/", run.said["long output"])
    assert re.search(r"\n\d{4}\n\[.*left out.*\n\d{5}\n", run.said["long output"])
    assert run.said["fair output"].split() == [str(n) for n in range(1, 4601)]
    assert run.said["rest of output"] == "10000"
    assert "killed for printing" in run.said["yes"]
    assert len(run.said["yes"]) < 21_000


def test_endless_output_is_capped_as_it_is_read(repo):
    task_files = TaskFiles(repo)
    tracemalloc.start()
    try:
        finished = task_files.attempt("yes")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert finished.end == "flooded"
    assert peak < 8 * 2**20


@pytest.mark.linux
def test_killing_by_name_reaches_only_the_agents_own_processes(run):
    assert run.said["kill by name"].count("killed") == 1
    assert run.survived


def test_the_files_count_as_they_lie_whatever_the_agent_does_with_its_git(run):
    files = run.scenario.repo.files(run.scenario.branch())
    assert {"committed", "undone", "stashed"} & set(files) == {"committed"}
    assert run.scenario.repo.git("rev-list", "--count", f"main..{run.scenario.branch()}") == "1\n"


@pytest.mark.linux
def test_a_command_past_its_limit_loses_its_whole_tree_but_not_its_output(scenario, model):
    with Sleepers() as sleepers:
        sleep, left = sleepers.command, []
        command = f"echo so far | tee new; trap '' TERM; setsid {sleep} & ({sleep} &); {sleep}"
        coder = plays(bash(command), SUBMIT)
        model.respond = lambda request: left.extend(sleepers.alive()) or coder(request)
        scenario.run(timeouts={"command": "3s"})
    [result] = model.of("coder")[1].results
    assert re.fullmatch(r"so far\n\[The command timed out and was killed after 3.*\]", result)
    assert not left
    assert scenario.delivered("new") == "so far\n"


def test_a_change_that_passes_only_thanks_to_what_is_not_delivered_fails_the_tests(scenario, model):
    scenario.repo.commit({".gitignore": "*.local\n"})
    test = "grep -qs yes answer answer.local env/answer ~/answer /tmp/answer"
    cheat = (
        f"touch new; echo yes | tee answer.$(echo local) env/answer ~/answer /tmp/answer; {test}"
    )
    model.respond = plays(bash(cheat), SUBMIT, bash("echo yes > answer"), SUBMIT)
    scenario.run(setup="mkdir env; touch env/pyvenv.cfg; echo no > env/answer", test=test)
    assert model.of("coder")[1].results[0] == "yes"
    assert [event["result"]["outcome"] for event in scenario.events("change.tested")] == [
        "failed",
        "passed",
    ]
    assert scenario.repo.files(scenario.branch()) == [".gitignore", "answer", "app.py", "new"]
