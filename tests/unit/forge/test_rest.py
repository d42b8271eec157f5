"""The client that the forges share: what it remembers, how much it reads, and when it waits."""

import gzip
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from types import SimpleNamespace

import pytest

from nightcrew.chaos.loopback import Answer
from nightcrew.forge import rate_limit, rest, transport
from nightcrew.forge.cache import Cache
from nightcrew.forge.errors import ForgeError, Outage
from tests.support.forge_clients import client, open_pull
from tests.support.forges import error

COMMIT = "c" * 40


@pytest.fixture
def slept(monkeypatch):
    """The client's clock stands still but for its sleeps, which take no time."""
    sleeps, start = [], time.time()
    clock = SimpleNamespace(
        time=lambda: start + sum(sleeps), monotonic=lambda: sum(sleeps), sleep=sleeps.append
    )
    monkeypatch.setattr(rest, "time", clock)
    monkeypatch.setattr(rate_limit, "time", clock)
    return sleeps


def log_of(github, log):
    github.run_job(COMMIT, "test", "failed", log)
    with client(github) as forge:
        return forge.log_of(*forge.checks(COMMIT))


def test_an_idle_poll_is_free_even_for_a_new_client(github):
    with client(github) as forge:
        pull = open_pull(github, forge)
    github.page_size = 2
    for n in range(3):
        github.comment_on_line(pull.number, f"Line {n}", "app.py", 1)
        github.run_job(pull.commit, f"job {n}", "passed")

    def poll():
        with client(github) as forge:
            comments, checks = list(forge.pull_comments(pull.number)), forge.checks(pull.commit)
            return forge.pull(pull.number), forge.tip("main"), comments, checks

    first, charged = poll(), github.charged
    assert poll() == first and github.charged == charged
    github.comment(pull.number, "New")
    assert poll()[2][-1].body == "New" and github.charged == charged + 1


def test_what_follows_a_full_page_is_found_though_that_page_is_unchanged(github):
    number = github.add_issue("Bug")
    for n in range(100):
        github.comment_on_issue(number, str(n))

    with client(github) as forge:
        assert len(list(forge.issue_comments(number))) == 100
        github.comment_on_issue(number, "100")
        assert len(list(forge.issue_comments(number))) == 101


def test_one_token_is_not_given_what_another_was_told(github):
    number, github.private = github.add_issue("Bug"), False
    with client(github) as forge:
        forge.issue(number)
    github.token = "another"

    with client(github, {"GITHUB_TOKEN": "another"}) as forge:
        forge.issue(number)

    assert github.charged == 2


def test_the_cache_forgets_what_was_used_least_recently():
    cache = Cache(room=25_000)
    for key in "aab":
        cache.put(key, key, 10_000)
    cache.get("a")

    cache.put("c", "c", 10_000)

    assert [cache.get(key) for key in "abc"] == ["a", None, "c"]


@pytest.mark.parametrize("status", [200, 500])
def test_an_answer_is_read_up_to_a_limit_however_well_it_is_packed(github, monkeypatch, status):
    monkeypatch.setattr(transport, "LARGEST_BODY", 10_000)
    packed = {"content-encoding": "gzip"}
    answers = [
        Answer(status, gzip.compress(b" " * 10_001), packed),
        Answer(200, gzip.compress(b'{"full_name": "a/b"}'), packed),
    ]
    github.intercept = lambda call, serve: answers.pop()

    with client(github) as forge:
        assert forge.project("a/b").name == "a/b"
        with pytest.raises(ForgeError, match="over the limit of 10,000 bytes"):
            forge.project("a/b")


def test_a_long_log_keeps_its_last_whole_lines_and_an_endless_one_is_left(github, monkeypatch):
    monkeypatch.setattr(transport, "LOG_TAIL", 20)
    monkeypatch.setattr(transport, "LARGEST_LOG", 1_000)

    assert log_of(github, "token=a-long-secret\nFAILED x\n") == "FAILED x\n"
    assert "The log goes on" in log_of(github, "line\n" * 100_000)


def test_an_answer_that_comes_too_slowly_is_an_outage(github, monkeypatch):
    monkeypatch.setattr(transport, "_LONGEST_READ", -1)

    with client(github) as forge, pytest.raises(Outage, match="too slowly"):
        forge.project(github.name)


def test_a_command_sits_out_a_short_rate_limit(github, slept):
    limits = [error(403, "API rate limit exceeded")]
    github.intercept = lambda call, serve: limits.pop() if limits else serve()

    with client(github, max_wait=61) as forge:
        assert forge.project(github.name).name == github.name

    assert slept == [pytest.approx(60)]


def test_a_repository_that_moved_is_followed_and_writes_are_spaced(github, slept, monkeypatch):
    monkeypatch.setattr(rate_limit, "BETWEEN_WRITES", 1)

    with client(github) as forge:
        github.former_name, github.name = github.name, "globex/gadgets"
        pull = open_pull(github, forge)
        assert forge.pulls_from("topic") == [pull]

    first, second = github.writes()
    assert second.body == first.body and slept == [0, 1]


def test_a_write_that_waits_for_its_turn_holds_up_no_read(github, monkeypatch):
    number, waiting, go_on = github.add_issue("Bug"), Event(), Event()

    def sleep(seconds):
        waiting.set()
        assert go_on.wait(10)

    monkeypatch.setattr(rest, "time", SimpleNamespace(**vars(time) | {"sleep": sleep}))
    with client(github) as writer, client(github) as reader, ThreadPoolExecutor() as pool:
        written = pool.submit(writer.reply, number, "", "Done")
        assert waiting.wait(10) and not reader.issue(number).has_comments
        go_on.set()
        written.result()
