"""Every forge keeps the promises of the `Forge` protocol."""

import time
from contextlib import closing

import pytest

from nightcrew.chaos.loopback import HANG_UP, Answer, Listener
from nightcrew.forge.errors import Denied, ForgeError, Invalid, Outage, RateLimited
from nightcrew.forge.protocol import REPLY_MARK
from tests.support.forge_clients import client, open_pull, states
from tests.support.forges import OURS, STRANGER, WRITER, SeenPull, error


@pytest.fixture(params=["github", "gitlab", "gitea"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def forge(server):
    with client(server) as forge:
        yield forge


@pytest.fixture
def pull(server, forge):
    return open_pull(server, forge)


def said(forge, pull):
    return {comment.body: comment for comment in forge.pull_comments(pull.number) if comment.body}


def test_open_issues_with_every_label_come_oldest_first_across_pages(server, forge):
    server.page_size = 2
    wanted = [server.add_issue(f"Bug {n}", labels=["night", "easy"]) for n in range(3)]
    closed = server.add_issue("Closed", labels=["night", "easy"])
    hard = server.add_issue("Hard", "It hangs.", labels=["night"])
    server.close_issue(closed)
    for n, by in enumerate([WRITER, STRANGER, WRITER]):
        server.comment_on_issue(hard, f"Seen {n}", by)

    assert [issue.number for issue in forge.labelled(["night", "easy"])] == wanted
    assert not list(forge.labelled(["nihgt"]))
    issue = forge.issue(hard)
    assert (issue.title, issue.body, issue.author) == ("Hard", "It hangs.", WRITER)
    assert issue.labels == ("night",) and issue.is_open and issue.has_comments
    comments = [(comment.login, comment.body) for comment in forge.issue_comments(hard)]
    assert comments == [(WRITER, "Seen 0"), (STRANGER, "Seen 1"), (WRITER, "Seen 2")]
    assert not forge.issue(closed).is_open and not list(forge.issue_comments(closed))


def test_a_label_is_traced_to_who_set_it_last_and_only_a_writer_may_write(server, forge):
    number = server.add_issue("Bug", labels=["night"])
    assert forge.labelling(number, "night").login == WRITER

    server.unlabel(number, "night")
    server.label(number, "night", by=STRANGER)
    server.label(number, "easy")

    labelling = forge.labelling(number, "night")
    assert labelling.login == STRANGER and abs(labelling.at - time.time()) < 60
    assert forge.labelling(number, "other") is None
    assert [forge.may_write(who) for who in (WRITER, STRANGER, "nobody")] == [True, False, False]


def test_a_draft_is_opened_once_and_can_be_found_edited_and_reopened(server, forge, pull):
    assert server.pulls_of("topic") == [
        SeenPull(pull.number, "Title", "Body", "main", True, "open")
    ]
    assert (pull.commit, pull.is_open, pull.merged_as) == (server.tip("topic"), True, None)
    assert forge.pulls_from("topic") == [pull] and not forge.pulls_from("top")
    with pytest.raises(Invalid):
        forge.open_draft("topic", "main", "Again", "Body")

    lower = server.push("night/lower", {"lower.txt": "1"})
    forge.edit(pull.number, "Edited", None)
    forge.edit(pull.number, None, "night/lower")
    server.close_pull(pull.number)

    closed = forge.pull(pull.number)
    assert (closed.body, closed.base) == ("Edited", "night/lower")
    assert not closed.is_open and not closed.merged and forge.pulls_from("topic") == [closed]
    assert forge.reopen(pull.number).is_open
    assert (forge.tip("night/lower"), forge.tip("night/low")) == (lower, None)


@pytest.mark.parametrize("squash", [False, True])
def test_a_merge_names_the_last_push_and_the_commit_that_it_made(server, forge, pull, squash):
    pushed = server.push("topic", {"more.txt": "1"})

    merged_as = server.merge(pull.number, squash)

    found = forge.pull(pull.number)
    assert (found.is_open, found.merged, found.commit) == (False, True, pushed)
    assert found.merged_as == merged_as == forge.tip("main")


def test_only_the_fork_that_the_settings_name_is_taken_for_ours(server, forge):
    server.push("main", {"app.py": "VALUE = 1\n"})
    ours, theirs = server.add_fork(), server.add_fork(STRANGER)
    commit = server.push("topic", {"ours.txt": "1"}, ours)
    server.push("topic", {"theirs.txt": "1"}, theirs)
    server.open_from_fork(theirs, "topic")

    with client(server, fork=ours) as forked:
        pull = forked.open_draft("topic", "main", "Title", "Body")
        server.set_status(commit, "lint", "failed")

        assert pull.commit == commit and forked.pulls_from("topic") == [pull]
        assert states(forked.checks(commit, pull.number)) == {"lint": "failed"}
    assert not forge.pulls_from("topic")
    assert server.name in forge.project(ours).forked_from
    assert not forge.project(server.name).forked_from


def test_comments_come_by_thread_and_keep_their_ids_when_edited(server, forge, pull):
    n, server.page_size = pull.number, 2
    talk = server.comment(n, "And the docs", STRANGER)
    first = server.comment_on_line(n, "Rename it", "app.py", 1)
    server.resolve(n, server.comment_on_line(n, "Add a test", "app.py", 1))
    server.reply(n, first, "To `count`", STRANGER)
    server.review(n, "Nearly")

    found = said(forge, pull)

    top, reply, other, post = (
        found[body] for body in ("Rename it", "To `count`", "Add a test", "And the docs")
    )
    assert (top.kind, top.login, top.path, top.line) == ("line", WRITER, "app.py", 1)
    assert (reply.kind, reply.login, post.kind) == ("reply", STRANGER, "comment")
    assert top.thread == reply.thread and len({c.thread for c in found.values()}) == 4
    assert list(found).index("To `count`") == list(found).index("Rename it") + 1
    assert other.resolved and not top.resolved and len({c.id for c in found.values()}) == 5
    assert ("change_request", WRITER) in [(c.kind, c.login) for c in forge.pull_comments(n)]

    server.edit_comment(talk, "And the README")
    server.review(n, "", "approval")

    edited = said(forge, pull)["And the README"]
    assert edited.id == post.id and time.time() + 60 > edited.edited >= post.edited > 0
    verdicts = [c.kind for c in forge.pull_comments(n) if c.kind in ("approval", "change_request")]
    assert verdicts[-1] == "approval"


def test_every_kind_of_comment_can_be_answered_and_the_answer_is_found_again(server, forge, pull):
    n = pull.number
    server.reply(n, server.comment_on_line(n, "Line", "app.py", 1), "Reply")
    server.comment(n, "Talk")
    server.review(n, "Review")
    asked = said(forge, pull)
    answers = {body: f"Done.\n\n{REPLY_MARK}{body} -->" for body in ("Reply", "Talk", "Review")}

    for body, answer in answers.items():
        forge.reply(n, asked[body].thread, answer)

    found = said(forge, pull)
    assert server.replies(n) == list(answers.values())
    assert {found[answer].login for answer in answers.values()} == {OURS}
    assert found[answers["Reply"]].thread == asked["Line"].thread


def test_the_latest_status_of_each_name_counts_for_its_own_commit(server, forge, pull):
    server.page_size = 2
    assert forge.checks(pull.commit, pull.number) == []
    for name, state in [("a", "failed"), ("a", "passed"), ("b", "passed"), ("c", "pending")]:
        server.set_status(pull.commit, name, state)
    server.set_status(pull.commit, "b", "failed", "2 tests failed")
    server.set_status(server.tip("main"), "d", "failed")

    checks = forge.checks(pull.commit, pull.number)

    assert states(checks) == {"a": "passed", "b": "failed", "c": "pending"}
    (failed,) = (check for check in checks if check.state == "failed")
    assert failed.summary == "2 tests failed" and forge.log_of(failed) == ""
    assert states(forge.checks(server.tip("main"))) == {"d": "failed"}


def test_a_retried_job_replaces_the_first_and_a_failed_one_has_its_log(server, forge, pull):
    server.run_job(pull.commit, "flaky", "failed", "Timed out\n")
    server.run_job(pull.commit, "flaky", "passed")
    server.run_job(pull.commit, "slow", "cancelled")
    server.run_job(pull.commit, "test", "failed", "FAILED test_é\n")

    checks = forge.checks(pull.commit, pull.number)

    assert states(checks) == {"flaky": "passed", "slow": "cancelled", "test": "failed"}
    (failed,) = (check for check in checks if check.state == "failed")
    assert "FAILED test_é" in forge.log_of(failed)


def test_what_the_token_may_not_see_is_denied_and_never_taken_for_a_no(server):
    commit = server.push("main", {"app.py": "VALUE = 1\n"})
    (variable,), server.private = server.env, True
    questions = [lambda forge: forge.tip("main"), lambda forge: forge.may_write(WRITER)]

    server.revoke_token()
    for ask in questions:
        with client(server) as forge, pytest.raises(Denied, match=f"valid token as {variable}"):
            ask(forge)
    server.restore_token()
    for ask in questions:
        with client(server, repository="acme/other") as forge, pytest.raises(Denied):
            ask(forge)
    with client(server, env={}) as forge, pytest.raises(Denied, match=f"a token as {variable}"):
        forge.tip("main")
    with client(server) as forge:
        assert forge.tip("main") == commit


def test_a_write_whose_answer_is_lost_is_an_outage_and_is_not_sent_again(server, forge, pull):
    server.comment(pull.number, "Talk")
    thread = said(forge, pull)["Talk"].thread

    for answer in (HANG_UP, Answer(502, b"<html>"), Answer(200, b"Sign in")):

        def lose_the_answer(call, serve, answer=answer):
            served = serve()
            return served if call.method == "GET" else answer

        server.intercept = lose_the_answer
        with pytest.raises(Outage):
            forge.reply(pull.number, thread, "Done")

    assert server.replies(pull.number) == ["Done"] * 3


def test_a_rate_limit_is_left_alone_by_every_client_of_the_token(server):
    server.intercept = lambda call, serve: error(429, "Slow down", retry_after=432)

    for _ in range(2):
        with client(server) as forge, pytest.raises(RateLimited) as caught:
            forge.tip("main")

    assert 400 < caught.value.seconds <= 432 and len(server.calls) == 1


def test_no_redirect_or_link_takes_the_token_to_another_server(server, forge):
    server.add_issue("Bug", labels=["night"])
    reached = []
    with closing(Listener(reached.append)) as other:
        for answer in (
            error(301, "Moved", location=other.origin),
            Answer(200, [], {"link": f'<{other.origin}>; rel="next"'}),
        ):
            server.intercept = lambda call, serve, answer=answer: (
                answer if call.path.endswith("/issues") else serve()
            )
            with pytest.raises(ForgeError, match=r"token is not sent.*`forge\.api_url`"):
                list(forge.labelled(["night"]))

    assert not reached
