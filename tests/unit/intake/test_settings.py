"""Settings mean the same however they were saved, and a mistake is named before work starts."""

import codecs
import json
from datetime import UTC, datetime, time, timedelta, timezone

import pytest

from nightcrew.core.durations import format_duration, next_occurrence
from nightcrew.core.errors import BadInput
from nightcrew.core.names import branch_name, task_id_for
from nightcrew.core.settings import MAX_BRIEF_CHARACTERS, MAX_TASKS, Settings
from nightcrew.core.validation import validate
from nightcrew.intake.pinning import pin
from nightcrew.intake.settings_file import differences, from_file
from tests.support.cli import Cli, tasks, write_toml

MODEL = {"name": "openai-chat:local", "base_url": "http://127.0.0.1:9/v1"}
CLEAN = '''\
test = "pytest -q"

[model]
name = "scripted:replies.toml"

[[tasks]]
id = "slugs"
brief = """Crème brûlée
loses its accents 🍮."""
'''
REPLIES = "[[coder]]\ntext = '''Crème\nbrûlée'''\n[[reviewer]]\n"
SAVED = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
}
NOT_UTF8 = {
    "UTF-16 by PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-le"),
    "UTF-32": lambda text: text.encode("utf-32"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "nightcrew.toml"


@pytest.fixture
def read(path):
    def read(**settings):
        required = {"test": "true", "model": MODEL, "tasks": tasks("job")}
        return from_file(write_toml(path, required | settings))

    return read


@pytest.fixture
def refusal(read, path):
    def refusal(**settings):
        with pytest.raises(BadInput) as raised:
            read(**settings)
        assert str(raised.value).startswith(str(path))
        return str(raised.value)

    return refusal


@pytest.mark.parametrize("form", SAVED)
def test_settings_and_replies_mean_the_same_however_they_were_saved(repo, form):
    def pinned(save):
        (repo.path / "nightcrew.toml").write_bytes(save(CLEAN))
        (repo.path / "replies.toml").write_bytes(save(REPLIES))
        return pin(from_file(repo.path / "nightcrew.toml"), {}).pins

    pins = pinned(SAVED[form])

    assert pins == pinned(str.encode)
    assert pins.settings.tasks[0].brief == "Crème brûlée\nloses its accents 🍮."


@pytest.mark.parametrize("form", NOT_UTF8)
@pytest.mark.parametrize("text", [CLEAN, 'test = "only ASCII"'], ids=["accents", "ASCII"])
def test_another_encoding_is_refused_with_the_file_and_the_fix(path, form, text):
    path.write_bytes(NOT_UTF8[form](text))

    with pytest.raises(BadInput, match=f"{path}: line 1 .* Save the file as UTF-8"):
        from_file(path)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b'# notes\ntest = "caf\xe9"', "line 2 .* Save the file as UTF-8"),
        ("test = \u201cpytest\u201d".encode(), "(?s)line 1.*curly quote"),
        ('test\u00a0= "pytest"'.encode(), "(?s)line 1.*special space"),
        (rb'repo = "C:\Users\ada"', "(?s)line 1.*backslash"),
        (b'test = "a"\ntest = "b"\n', "line 2"),
        (b"", "`test` is required"),
        (b"#" * 5_000_000, "over the limit"),
    ],
    ids=["Latin-1", "curly", "no-break space", "backslash", "key twice", "empty", "huge"],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(path, content, said):
    path.write_bytes(content)

    with pytest.raises(BadInput, match=said):
        from_file(path)


def test_an_empty_file_of_replies_is_refused(read, repo, path):
    path.with_name("replies.toml").touch()

    with pytest.raises(BadInput, match="holds no reply"):
        pin(read(repo=str(repo.path), model={"name": "scripted:replies.toml"}), {})


def test_a_key_that_json_gives_twice_is_refused(tmp_path):
    (path := tmp_path / "spec.json").write_text('{"budget": {"usd": 1}, "budget": {"turns": 9}}')

    with pytest.raises(BadInput, match="`budget` is given twice"):
        from_file(path)


@pytest.mark.parametrize(
    ("settings", "key", "hint"),
    [
        ({"setpu": "make"}, "setpu", "`setup`?"),
        ({"SETUP": "make"}, "SETUP", "`setup`?"),
        ({"task": tasks("a")}, "task", "`tasks`?"),
        ({"limits": {"review-rounds": 2}}, "limits.review-rounds", "`review_rounds`?"),
        ({"budget": {"task": {"token": 2}}}, "budget.task.token", "`tokens`?"),
        ({"tasks": [{"id": "a", "breif": "b"}]}, "tasks[0].breif", "`brief`?"),
        ({"concurrency": 2}, "concurrency", "`limits.concurrency`?"),
        ({"budget": {"concurrency": 2}}, "budget.concurrency", "`limits.concurrency`?"),
        ({"model": MODEL | {"setup": "make"}}, "model.setup", "top level"),
        ({"retry": {"zzz": 1}}, "retry.zzz", "Known: attempts"),
    ],
)
def test_a_misspelt_key_is_named_with_a_suggestion(refusal, settings, key, hint):
    first = refusal(**settings).splitlines()[0]

    assert f"unknown key `{key}`" in first
    assert hint in first


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"tasks": tasks("a", "b", "a")}, "duplicate id `a`"),
        ({"tasks": tasks("a", "A")}, "duplicate id `a`"),
        *(({"tasks": tasks(id)}, "tasks[0].id") for id in ("a b", "-a", "a..b", "a.partial")),
        ({"tasks": [{"id": "a", "brief": " "}]}, "tasks[0].brief"),
        ({"tasks": [{"id": "a", "brief": "x" * (MAX_BRIEF_CHARACTERS + 1)}]}, "tasks[0].brief"),
        ({"tasks": tasks(*map(str, range(MAX_TASKS + 1)))}, f"{MAX_TASKS} items"),
        ({"tasks": [{"id": n, "brief": "x" * 90_000} for n in range(12)]}, "over the limit"),
        *(({"limits": {"concurrency": n}}, "limits.concurrency") for n in (0, 1.5, "2", True)),
        ({"budget": {"usd": -1}}, "budget.usd"),
        ({"budget": {"usd": "$20"}}, "budget.usd"),
        ({"timeouts": {"test": []}}, "timeouts.test"),
        ({"timeouts": {"test": "soon"}}, "is not a duration"),
        *(({"timeouts": {"curfew": t}}, "time of day") for t in ("7", "25:00", "7:00 pm", 7)),
        ({"model": {"name": "antropic:claude"}}, "`anthropic`?"),
        ({"model": MODEL | {"base_url": "localhost:8080"}}, "model.base_url"),
    ],
)
def test_a_bad_value_is_refused_in_one_line(refusal, settings, said):
    [line] = refusal(**settings).splitlines()

    assert said in line


@pytest.mark.parametrize(
    "model",
    [{"api_key": "sk-secret"}, {"api_key_env": "sk-secret"}, {"base_url": "http://a:sk-secret@b"}],
)
def test_a_key_pasted_into_the_settings_is_refused_and_not_repeated(refusal, model):
    assert "sk-secret" not in refusal(model=MODEL | model)


@pytest.mark.parametrize(
    ("written", "seconds"),
    [("90s", 90), ("10m", 600), ("1h30m", 5400), ("1H 30M", 5400), ("1.5h", 5400), (45, 45)],
)
def test_a_duration_is_read_and_written_as_people_do(read, written, seconds):
    for form in (written, format_duration(seconds)):
        assert read(timeouts={"command": form}).settings.timeouts.command == seconds


@pytest.mark.parametrize("written", ["", "1h30", "1,5h", "-5s", "0s", 0, True, "999d", 10**400])
def test_what_is_no_finite_duration_is_refused(refusal, written):
    assert "`timeouts.command`" in refusal(timeouts={"command": written})


def test_the_curfew_is_the_next_such_time_in_the_starters_zone():
    seven = time(7, tzinfo=timezone(timedelta(hours=9)))
    bell = datetime(2030, 1, 1, 22, tzinfo=UTC).timestamp()

    assert next_occurrence(seven, bell - 1) == bell
    assert next_occurrence(seven, bell) == bell + 86_400


def test_paths_are_relative_to_the_file(read, path):
    settings = read(
        repo="../app",
        model={"name": "scripted:replies.toml"},
        sandbox={"read": ["tools"], "env": {"repo": "as written"}},
    ).settings

    assert settings.repo == str(path.parent.parent / "app")
    assert settings.model.name == f"scripted:{path.parent}/replies.toml"
    assert settings.sandbox.read == (str(path.parent / "tools"),)
    assert settings.sandbox.env == {"repo": "as written"}


@pytest.mark.parametrize(
    ("own", "inherited"),
    [
        ({}, {"name", "base_url", "api_key_env", "price", "context_window"}),
        ({"context_window": 9_000}, {"name", "base_url", "api_key_env", "price"}),
        ({"name": "openai-chat:other"}, {"base_url", "api_key_env"}),
        ({"name": "anthropic:other", "base_url": "http://127.0.0.1:9"}, set()),
    ],
)
def test_a_role_inherits_only_what_is_true_of_its_model(read, own, inherited):
    main = MODEL | {"api_key_env": "K", "context_window": 5_000, "price": {"input": 1, "output": 2}}
    settings = read(model=main, roles={"reviewer": {"model": own}}).settings

    [coder], [reviewer] = settings.models_for("coder"), settings.models_for("reviewer")

    assert coder.model_dump(exclude_none=True) == main
    assert reviewer.model_dump(exclude_none=True) == {key: main[key] for key in inherited} | own


def test_the_reviewer_falls_back_only_if_asked_to(read):
    spare = {"fallback": {"name": "openai-chat:spare"}}
    shared = read(model=MODEL | spare).settings
    asked = read(roles={"reviewer": {"model": spare}}).settings

    assert [len(shared.models_for(role)) for role in ("coder", "reviewer")] == [2, 1]
    assert [len(asked.models_for(role)) for role in ("coder", "reviewer")] == [1, 2]


@pytest.mark.parametrize("budget", [{"usd": 5}, {"task": {"usd": 5}}, {"reviewer": {"usd": 5}}])
def test_a_usd_budget_needs_a_price_and_zero_is_one(read, repo, budget):
    settings = {"repo": str(repo.path), "budget": budget}

    with pytest.raises(BadInput, match="`price = "):
        pin(read(**settings), {})
    pin(read(**settings, model=MODEL | {"price": {"input": 0, "output": 0}}), {})


def test_only_a_change_of_meaning_is_a_difference(read):
    old = read(timeouts={"command": "2m"}).settings

    assert differences(old, read(timeouts={"command": 120}, deliver="branch").settings) == []
    assert differences(old, read(timeouts={"command": 60}).settings) == [
        "timeouts.command: 120 -> 60"
    ]


def test_a_change_at_the_end_of_a_long_brief_is_shown(read):
    old, new = (
        read(tasks=[{"id": "a", "brief": "Do it well. " * 20 + end}]).settings
        for end in ("Use tabs.", "Use spaces.")
    )

    [line] = differences(old, new)

    assert "tabs" in line
    assert "spaces" in line


def test_any_id_or_brief_gives_a_branch_of_its_own_that_git_accepts(repo):
    texts = ["a b", "a-b", "a/b", "a..b", "a.lock", "-a", "@{a}", "夜", "é" * 300, "a" * 300]
    branches = {branch_name(text, task_id_for(text)) for text in texts}

    for branch in branches:
        repo.git("branch", branch)
    assert len({branch.split("/")[1] for branch in branches}) == len(texts)


def test_what_spec_prints_reads_back_as_the_same_settings(read, path, tmp_path):
    written = read(timeouts={"curfew": "7:00", "test": "1m"}, budget={"task": {"time": "1h"}})

    spec = Cli(tmp_path / "home").json("spec", "--config", path)

    (copy := tmp_path / "spec.json").write_text(json.dumps(spec))
    assert from_file(copy).settings == written.settings


def test_spec_warns_of_a_pasted_space_and_still_prints_only_json(read, path, tmp_path):
    read(test="pytest\u00a0-q")

    done = Cli(tmp_path / "home")("spec", "--config", path)

    assert "`test` holds an invisible special space (U+00A0)" in done.stderr
    assert json.loads(done.stdout)["test"] == "pytest\u00a0-q"


@pytest.mark.parametrize(
    "repo", ["https://ada:token@host.invalid/r", "https://token@host.invalid/r"]
)
def test_a_credential_in_the_repositorys_url_is_refused_and_not_repeated(repo):
    with pytest.raises(BadInput, match="credential helper") as refusal:
        validate(
            Settings,
            {"test": "true", "model": {"name": "openai:gpt-5"}, "repo": repo},
            "nightcrew.toml",
        )
    assert "token" not in str(refusal.value)
