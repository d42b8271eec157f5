"""What is delivered is all that the coder made, and nothing that the harness put in its mouth."""

import random

import pytest

from activities.step.context import workspaces_folder
from nightcrew.host.files import remove_tree
from nightcrew.workspace.snapshots import selection
from tests.support.model_server import ACCEPT, SUBMIT, Say, bash, call, plays
from tests.support.soak import first_in_ci

GIVE_UP = call("give_up", reason="I cannot.")
URL = "postgres://app:s3cr3t-Passw0rd@db.example.com/app"


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(selection, "MAX_FILE_BYTES", 1_000)


def write(path, content="new\n"):
    return call("write_file", path=path, content=content)


def together(*replies):
    return Say([one for reply in replies for one in reply.calls])


def files(scenario):
    return set(scenario.repo.files(scenario.branch()))


def results(scenario):
    return scenario.model.of("coder")[-1].results


@pytest.mark.parametrize("move", ["git mv", "mv"])
def test_tracked_files_that_move_are_delivered(scenario, repo, small_limits, move):
    samples = {"lcov.info": "TN:\n", "Hello.class": b"\xca\xfe", "big": "x" * 2_000, "a.log": "1\n"}
    repo.commit({".gitignore": "*.log\n"} | {f"samples/{n}": samples[n] for n in samples})
    edits = bash("echo 2 >> examples/a.log; echo '*.tmp' >> .gitignore")
    task = scenario.play(bash(f"{move} samples examples"), edits, SUBMIT, GIVE_UP)
    assert (task["status"], task["flags"]) == ("done", [])
    assert files(scenario) == {".gitignore", "app.py", *(f"examples/{name}" for name in samples)}
    assert scenario.delivered("examples/a.log") == "1\n2\n"


@pytest.mark.parametrize("maker", first_in_ci(["setup", "test"]))
def test_a_new_file_in_a_folder_that_a_command_made_is_delivered(scenario, maker):
    make = "mkdir -p config && date +%N > config/made.yml"
    own = bash(f"{make if maker == 'test' else ':'}; echo 1 > config/other.yml; git add -A")
    task = scenario.play(write("config/logging.yml"), own, SUBMIT, GIVE_UP, **{maker: make})
    assert task["status"] == "done"
    assert files(scenario) == {"app.py", "config/logging.yml", "config/other.yml"}


LEFT_OUT = {
    "lib/util.py": write("lib/util.py"),
    "settings.json": bash("echo mine > settings.json"),
    "generated.py": bash("echo mine >> generated.py"),
    "fixtures/Hello.class": bash("mkdir fixtures; cd fixtures; echo 1 > Hello.class"),
    "data/x.egg-info/PKG": bash("mkdir -p data/x.egg-info; echo 1 > data/x.egg-info/PKG"),
    "web/lib/a.html": bash("mkdir -p web/lib; cd web; cat > lib/a.html <<END\n<p>\nEND"),
    "web/coverage.xml": bash("echo 1 > web/cover$(echo age).xml"),
    "run-7.txt": bash("echo 1 > run-$((3 + 4)).txt"),
}


def test_what_would_be_left_out_refuses_the_submission_until_it_is_staged(scenario, repo):
    repo.commit({".gitignore": "lib/\n"})
    stage = bash(f"git add -f {' '.join(LEFT_OUT)}")
    replies = [together(*LEFT_OUT.values()), SUBMIT, stage, SUBMIT, GIVE_UP]
    test = "echo {} > settings.json; touch run-1.txt"
    assert scenario.play(*replies, setup="echo 1 > generated.py", test=test)["status"] == "done"
    refusal = results(scenario)[len(LEFT_OUT)]
    assert refusal.startswith("Error:") and all(f"{name} (" in refusal for name in LEFT_OUT)
    assert files(scenario) == {".gitignore", "app.py", *LEFT_OUT}
    assert scenario.delivered("settings.json") == "mine\n"


def test_a_file_that_is_untracked_or_too_large_refuses_it_until_it_is_deleted(
    scenario, repo, small_limits
):
    repo.commit({"local.ini": "1\n"})
    change = "git rm -q --cached local.ini; echo local.ini > .gitignore; truncate -s 2000 big"
    scenario.play(bash(f"{change}; git add -f big"), SUBMIT, bash("rm big local.ini"), SUBMIT)
    assert "local.ini (no longer tracked" in results(scenario)[1]
    assert "big (over" in results(scenario)[1]
    assert files(scenario) == {".gitignore", "app.py"}


@pytest.mark.parametrize(
    ("first", "second", "named"),
    first_in_ci(
        [
            ("mkdir out; cp app.py out", "git rm -q app.py", "out/app.py"),
            ("cp -r samples examples", "rm -r samples", "examples/a.log"),
            ("mv samples examples; echo 2 >> examples/a.log", ":", "examples/a.log"),
            ("date > b.log; git add -f b.log", "git rm -q --cached b.log", "b.log"),
        ],
        2,
    ),
)
def test_an_ignored_file_that_may_be_work_or_a_build_artefact_is_named(
    scenario, repo, first, second, named
):
    repo.commit({".gitignore": "*.log\nout/\n", "samples/a.log": "1\n"})
    scenario.play(bash(first), bash(second), SUBMIT, GIVE_UP)
    assert f"no submission is taken: {named} (" in results(scenario)[2]


def test_deleted_files_bring_in_nothing_that_is_like_them(scenario, repo):
    repo.commit({".gitignore": "env/\ndist/\n", "old/__init__.py": "", "dist/index.js": "1\n"})
    packages = "mkdir -p env/x; touch env/x/__init__.py; git rm -rq old dist"
    build = "mkdir -p dist/esm; date > dist/esm/index.js"
    shim = together(bash("mkdir pkg; git mv app.py pkg"), write("app.py", "import pkg.app\n"))
    scenario.play(bash(packages), bash(build), shim, SUBMIT, GIVE_UP)
    assert files(scenario) == {".gitignore", "app.py", "pkg/app.py"}


def test_caches_packages_and_ignored_output_raise_no_alarm(scenario, repo):
    repo.commit({".gitignore": "*.log\n*.bak\n", "old.py": "OLD = 1\n"})
    work = (
        "python3 -c 'import app'; touch node_modules/x/cache env/lib; echo 1 > debug.log;"
        "mv old.py old.py.bak; echo 2 > new.py; git add -A"
    )
    setup = "mkdir -p node_modules/x env; touch node_modules/x/a env/pyvenv.cfg"
    assert scenario.play(bash(work), SUBMIT, GIVE_UP, setup=setup)["status"] == "done"
    assert files(scenario) == {".gitignore", "app.py", "new.py"}


def test_a_copied_file_cannot_be_staged(scenario, repo):
    (repo.path / ".env").write_text("MODE=test\n")
    work = bash("echo 2 > new.py; git add -f .env")
    scenario.play(work, SUBMIT, GIVE_UP, sandbox={"copy_files": [".env"]})
    assert files(scenario) == {"app.py", "new.py"}


def test_the_coder_is_told_of_unsaved_files_that_went_with_its_workspace(scenario, repo, model):
    repo.commit({".gitignore": "lib/\n"})
    script = plays(write("lib/util.py"), together(write("b.py"), SUBMIT), GIVE_UP)

    def respond(request):
        if request.turn == 1:
            remove_tree(workspaces_folder(scenario.id))
        return script(request)

    model.respond = respond
    assert scenario.run(code=1)["tasks"][0]["status"] == "shelved"
    assert "are lost: lib/util.py" in results(scenario)[1]


MARKED = {
    "a new file": lambda seen: write("new.py", seen),
    "a heredoc": lambda seen: bash(f"cat >> new.py <<'END'\n{seen}\nEND"),
    "an edit": lambda seen: call("edit_file", path="new.py", old="0", new=seen),
}


@pytest.mark.parametrize(
    ("look", "copy"),
    first_in_ci(
        [
            *(("cat db.py", copy) for copy in MARKED),
            ("seq 20000 | sed s/^/x/", "a new file"),
        ]
    ),
)
def test_no_marker_of_the_harness_is_delivered(scenario, repo, model, look, copy):
    repo.commit({"db.py": f"URL = '{URL}'\n", "new.py": "0\n"})

    def respond(request):
        seen = request.results[0] if request.results else ""
        return plays(bash(look), MARKED[copy](seen), SUBMIT, GIVE_UP)(request)

    model.respond = respond
    assert scenario.run(code=1)["tasks"][0]["status"] == "shelved"
    assert "] is in new.py. The harness showed you" in results(scenario)[2]


def test_bytes_that_were_shown_as_replacement_characters_are_not_overwritten_with_them(
    scenario, repo
):
    repo.commit({"names.txt": b"Ren\xe9\n"})
    scenario.play(write("names.txt", "Ren\ufffd\nZoe\n"), SUBMIT, GIVE_UP)
    assert "U+FFFD is in names.txt" in results(scenario)[1]


def test_text_that_only_looks_like_a_marker_is_delivered(scenario, repo):
    repo.commit({"old.py": "[redacted:abc123]\n"})
    text = "[redacted:abc123] [redacted:password] [redacted:def456] \ufffd\n"
    brief = [{"id": "job", "brief": "Print [redacted:def456]."}]
    scenario.play(write("new.py", text), SUBMIT, GIVE_UP, tasks=brief)
    assert scenario.delivered("new.py") == text


@pytest.mark.parametrize(
    "reply",
    first_in_ci(
        [
            together(write("a.py"), call("edit_file", path="app.py", old="no", new="x"), SUBMIT),
            together(write("a.py"), bash("sed -i s/1/2/ missing.py"), SUBMIT),
            together(write("a.py"), call("edit", path="app.py"), SUBMIT),
            together(write("a.py"), SUBMIT, write("b.py")),
        ],
        2,
    ),
    ids=["edit", "command", "unknown tool", "a later change"],
)
def test_submit_is_held_back_when_its_reply_may_be_half_done(scenario, reply):
    task = scenario.play(reply, together(write("b.py"), SUBMIT))
    assert any("Held back" in result for result in results(scenario))
    assert (task["status"], files(scenario)) == ("done", {"app.py", "a.py", "b.py"})


def test_an_acceptance_is_held_back_after_a_check_that_failed(scenario, model):
    model.respond = plays(write("a.py"), SUBMIT, reviews=(together(bash("false"), ACCEPT), ACCEPT))
    scenario.run()
    assert "Held back" in model.of("reviewer")[1].results[1]


def test_paths_mean_what_a_shell_takes_them_to_mean(scenario, repo):
    repo.commit({"$HOME/kept": "1\n"})
    scratch = ["$TMPDIR/x.py", "~/y.py", "${TMPDIR}/z.py"]
    refused = ["$SCRATCH/x.py", "~root/x.py", "$(mktemp -d)/x.py", "$tmp/x.py"]
    own = ["routes/$id.tsx", "Outer$Inner.java", "$HOME/new", "$PWD/here.py"]
    look = [bash("cat /tmp/x.py ~/y.py /tmp/z.py"), call("read_file", path="~/y.py")]
    scenario.play(together(*map(write, scratch + refused + own), *look), SUBMIT)
    assert all("has no value here" in result for result in results(scenario)[3:7])
    assert results(scenario)[-2:] == ["new\nnew\nnew", "new"]
    assert files(scenario) == {"app.py", "$HOME/kept", *own[:3], "here.py"}


BASE = {
    ".gitignore": b"*.log\n",
    "src/a.py": b"A = 1\n",
    "src/b.py": b"B = 1\n",
    "samples/lcov.info": b"TN:\n",
    "samples/Hello.class": b"\xca\xfe\xba\xbe",
    "samples/big.dat": b"x" * 2_000,
    "samples/run.log": b"tracked, though ignored\n",
}
MADE = {"setup": "mkdir config; echo 1 > config/made.ini", "test": "mkdir -p out; date > out/ran"}


def random_change(dice, tree):
    """A command, after which the coder's files are `tree`. It says if they are all plain."""
    folder = dice.choice(["src", "samples", "config", "out", "new/deep"])
    old, number = dice.choice(sorted(tree.keys() - {".gitignore"})), dice.randrange(10**6)
    match dice.choice(["new", "binary", "odd", "large", "edit", "delete", "move", "move"]):
        case "edit":
            tree[old] += b"more\n"
            return f"echo more >> {old}", old.endswith((".py", ".bin", ".log"))
        case "delete":
            del tree[old]
            return f"rm {old}", True
        case "move":
            tree[new := f"{folder}/{number}/{old.rpartition('/')[2]}"] = tree.pop(old)
            move = dice.choice(["mv {0} {1}", "cp {0} {1}; rm {0}", "git mv {0} {1} || mv {0} {1}"])
            return f"mkdir -p {folder}/{number}; {move.format(old, new)}", not old.endswith(".log")
        case kind:
            suffix = {"new": "py", "binary": "bin", "odd": dice.choice(["class", "o"])}.get(kind)
            content = {"binary": dice.randbytes(20), "large": b"%d" % number * 400}.get(kind)
            tree[new := f"{folder}/f{number}.{suffix or 'dat'}"] = content or b"%d\n" % number
            escaped = "".join(f"\\x{byte:02x}" for byte in tree[new])
            return f"mkdir -p {folder}; printf '{escaped}' > {new}", kind in ("new", "binary")


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 200))]
)
def test_the_commit_is_the_coders_files_or_the_submission_is_refused(
    scenario, repo, small_limits, seed
):
    repo.commit(BASE)
    dice, tree = random.Random(seed), BASE | {"app.py": b"VALUE = 1\n"}
    changes = [random_change(dice, tree) for _ in range(dice.randint(2, 6))]
    calls = [MADE["test"]]
    for command, _ in changes:  # Some share a call, and so a snapshot.
        calls[-1:] = [f"{calls[-1]}\n{command}"] if dice.random() < 0.5 else [calls[-1], command]
    task = scenario.play(together(*map(bash, calls)), SUBMIT, GIVE_UP, **MADE)
    if task["status"] == "done":
        got = {n: scenario.delivered(n).encode(errors="surrogateescape") for n in files(scenario)}
        assert got == tree, calls
    elif tree == BASE | {"app.py": b"VALUE = 1\n"}:
        assert "nothing to submit" in results(scenario)[-1], calls
    else:
        assert not all(plain for _, plain in changes), calls
        named = results(scenario)[-1].partition("no submission is taken: ")[2]
        assert named.partition(" (")[0] in tree, calls
