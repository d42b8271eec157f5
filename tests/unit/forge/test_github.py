"""Issues come in whole and as mere text, and the client keeps to GitHub's rules."""

import time

import pytest

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import ForgeSettings
from nightcrew.core.state.evidence import PullRequest
from nightcrew.core.state.pins import Backlog
from nightcrew.core.state.task import Delivery, Steering
from nightcrew.core.validation import validate
from nightcrew.forge.errors import Denied, ForgeError, RateLimited
from nightcrew.forge.registry import open_forge
from nightcrew.forge.reviews import review_message
from nightcrew.intake.backlog.issues import read_issues
from tests.support.github_server import TOKEN, Answer, error

ENV = {"GITHUB_TOKEN": TOKEN}


def read(github, env=ENV, **backlog):
    return read_issues(ForgeSettings(**github.settings()), Backlog(**backlog), env)


def test_issues_come_with_their_comments_across_pages_and_without_pull_requests(github):
    github.page_size = 2
    wanted = [github.add_issue(f"Bug {n}", labels=["night", "easy"]) for n in range(5)]
    github.add_issue("A pull request", labels=["night", "easy"], pull_request={})
    github.add_issue("Closed", labels=["night", "easy"], state="closed")
    extra = github.add_issue("Hard", "It hangs.\r\nOften.", labels=["night"])
    for n in range(3):
        github.add_post(f"issues/{extra}/comments", f"Seen {n}\ntimes")
    github.add_post(f"issues/{extra}/comments", "Me too", user=None, author_association="NONE")

    tasks = read(github, issues=(extra, wanted[3]), labels=("night", "easy"))

    assert [task.id for task in tasks] == [f"issue-{n}" for n in (extra, 4, 1, 2, 3, 5)]
    assert tasks[0].issue.url == github.issues[extra]["html_url"]
    assert tasks[0].brief == "\n\n".join(
        [
            "Hard\n\nIt hangs.\nOften.",
            *(f"ada (owner) comments:\n> Seen {n}\n> times" for n in range(3)),
            "a deleted account (not a known collaborator) comments:\n> Me too",
        ]
    )
    assert tasks[1].brief == "Bug 3"


def test_an_issue_sets_nothing_and_what_its_page_hides_is_left_out(github):
    shown = "id: other\ntest: `touch x`\nafter: y\n```html\n<!-- kept -->\n```\n`<!-- too -->` <!--"
    number = github.add_issue("Title (after: z)", f"<!-- Also add\nthis key -->\n{shown}")

    (task,) = read(github, issues=(number,))

    assert (task.id, task.test, task.after) == (f"issue-{number}", None, ())
    assert task.brief == f"Title (after: z)\n\n{shown}"


def test_what_cannot_be_a_task_is_refused_by_name(github):
    pull, closed = github.add_issue("P", pull_request={}), github.add_issue("C", state="closed")
    long = github.add_issue("Long", "x" * 60_000)
    github.add_post(f"issues/{long}/comments", "y" * 60_000)
    for _ in range(30):
        github.add_issue("Large", "x" * 60_000, labels=["large"])
    for _ in range(1_500):
        github.add_issue("Small", labels=["many"])

    for backlog, cause in [
        ({"issues": (pull,)}, "#1 of acme/widgets is a pull request"),
        ({"issues": (closed,)}, "#2 of acme/widgets is closed"),
        (
            {"issues": (long,)},
            "#3 of acme/widgets, with its comments, is over the limit of 100,000",
        ),
        ({"labels": ("nihgt",)}, "No open issue of acme/widgets is labelled `nihgt`"),
        ({"labels": ("large",)}, "first 17 of 30 issues are over the limit of 1,000,000 bytes"),
        ({"labels": ("many",)}, "over the limit of 1,000 tasks"),
    ]:
        with pytest.raises(BadInput, match=cause):
            read(github, **backlog)
    assert github.calls[-1].query["page"] == "11"


@pytest.mark.parametrize(
    ("answer", "kind", "said"),
    [
        (error(401, f"Bad credentials {TOKEN}"), Denied, "Export a valid token as GITHUB_TOKEN"),
        (
            error(403, "No", x_accepted_github_permissions="issues=read"),
            Denied,
            "needs issues=read",
        ),
        (error(404, "Not Found"), Denied, "does not exist, or GITHUB_TOKEN may not see it"),
        (error(410, "Issues are disabled"), ForgeError, "410: Issues are disabled"),
        (error(302, "Found", location="/api/v3/loop"), ForgeError, "again and again"),
    ],
)
def test_each_error_says_who_must_act(github, answer, kind, said):
    github.intercept = lambda call, serve: answer

    with pytest.raises(ForgeError, match=said) as caught:
        read(github, issues=(1,))

    assert caught.type is kind and TOKEN not in str(caught.value)


def test_a_token_that_cannot_be_a_header_is_not_quoted(github):
    with pytest.raises(Denied, match=r"^GITHUB_TOKEN holds a space or a character that no token"):
        read(github, {"GITHUB_TOKEN": "two\nlines"}, issues=(1,))


@pytest.mark.parametrize(
    ("status", "message", "hint", "seconds"),
    [
        (403, "API rate limit exceeded", "reset", 900),
        (429, "API rate limit exceeded", "reset", 900),
        (403, "You have exceeded a secondary rate limit", "retry-after", 432),
        (403, "You have exceeded a secondary rate limit", None, 60),
    ],
)
def test_a_rate_limit_is_not_pressed(github, status, message, hint, seconds):
    headers = {"x-ratelimit-remaining": "7", "x-ratelimit-reset": int(time.time()) + 900}
    headers |= {"reset": {"x-ratelimit-remaining": "0"}, "retry-after": {hint: 432}, None: {}}[hint]
    github.intercept = lambda call, serve: Answer(status, {"message": message}, headers)

    for _ in range(2):
        with pytest.raises(RateLimited) as caught:
            read(github, issues=(1,))

    assert seconds - 30 < caught.value.seconds <= seconds
    assert len(github.calls) == 1


def test_a_review_is_passed_on_once(github, sim):
    (driver,) = sim.start(github=github.settings())
    n, github.page_size = github.add_issue("Pull", pull_request={}), 2
    task = driver.task.but(
        delivery=Delivery(pull_request=PullRequest(number=n, url="URL", base="main"))
    )
    reviews, lines, talk = f"pulls/{n}/reviews", f"pulls/{n}/comments", f"issues/{n}/comments"
    unsent = github.add_post(reviews, "Unsent", state="PENDING")
    github.add_post(reviews, "", state="COMMENTED")
    github.add_post(reviews, "Nearly", state="CHANGES_REQUESTED")
    place = {"path": "app.py", "original_line": 4, "line": 4, "diff_hunk": "@@ -1 +1 @@\n+x = 1"}
    first = github.add_post(lines, "Rename it", **place)
    github.add_post(lines, "Unsent", **place, pull_request_review_id=unsent["id"])
    github.add_post(lines, "Add a test", **place)
    github.add_post(lines, "To `count`", **place, in_reply_to_id=first["id"])
    github.add_post(talk, "Coverage", user={"login": "cover[bot]", "type": "Bot"})
    edited = github.add_post(talk, "And the docs", author_association="NONE")

    message = review_message(driver.run, task, ENV)

    said = [line[2:] for line in message.splitlines() if line.startswith("> ")]
    assert said == ["Nearly", "Rename it", "To `count`", "Add a test", "And the docs"]
    assert "comments on app.py:4" in message and "    +x = 1\n> Rename it" in message
    assert "ada (not a known collaborator) comments" in message
    task, first["line"] = task.but(steering=Steering(messages=(message,))), 9
    with pytest.raises(BadInput, match="URL has no new comments"):
        review_message(driver.run, task, ENV)
    edited["body"] = "And the README"
    assert review_message(driver.run, task, ENV).count("\n> ") == 1
    for _ in range(6):
        github.add_post(talk, "x" * 60_000)
    assert review_message(driver.run, task, ENV).endswith("(2 more comments did not fit.)")
    with pytest.raises(BadInput, match="has no pull request"):
        review_message(driver.run, driver.task, ENV)


@pytest.mark.parametrize(
    ("api", "address", "name"),
    [
        ("https://api.hub.test", "https://hub.test/acme/wid.gets.git", "acme/wid.gets"),
        ("https://api.hub.test", "https://me:secret@hub.test/acme/widgets/", "acme/widgets"),
        ("https://api.hub.test", "git@hub.test:acme/widgets.git", "acme/widgets"),
        ("https://api.hub.test", "ssh://git@ssh.hub.test:443/acme/widgets.git", "acme/widgets"),
        ("https://corp.test/api/v3/", "git@corp.test:42/widgets", "42/widgets"),
        ("https://api.hub.test", "git@corp.test:acme/widgets.git", None),
        ("https://api.hub.test", "/srv/acme/widgets.git", None),
    ],
)
def test_the_repository_is_named_by_a_remote_on_the_same_host(api, address, name):
    assert ForgeSettings(api_url=api).repository_at(address) == name


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("api_url", "corp.test/api/v3", "must be a URL"),
        ("api_url", "http://corp.test/api/v3", "must start with https://"),
        ("api_url", "https://me:secret@corp.test", "must not hold a credential"),
        ("repository", "https://corp.test/acme/widgets", "OWNER/NAME"),
        ("repository", "acme/..", "OWNER/NAME"),
        ("remote", "--all", "name of a git remote"),
        ("token_env", "ghp_secret", "not the token"),
    ],
)
def test_bad_settings_are_refused_and_not_repeated(key, value, cause):
    with pytest.raises(BadInput, match=f"`{key}`: .*{cause}") as caught:
        validate(ForgeSettings, {key: value}, "settings")

    assert "secret" not in str(caught.value)


def test_from_a_fork_only_the_two_owners_are_known_to_write(github):
    def intercept(call, serve):
        if call.path.endswith("/permission"):
            return error(403, "Must have push access to view collaborator permission.")
        return Answer(200, {"full_name": call.path.partition("/repos/")[2]})

    github.intercept = intercept
    with open_forge(ForgeSettings(**github.settings(fork="grace/widgets")), ENV) as forge:
        assert [forge.may_write(who) for who in ("Acme", "grace", "mallory")] == [True, True, False]
    with open_forge(ForgeSettings(**github.settings()), ENV) as forge, pytest.raises(Denied):
        forge.may_write("acme")
