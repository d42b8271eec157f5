"""The page in a real Chromium, on real runs."""

import shutil
import threading
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect, sync_playwright

from nightcrew.views.links import run_path
from tests.support.approvals import asked
from tests.support.crew import wait_for
from tests.support.looking import Reader
from tests.support.model_server import bash, call, plays
from tests.support.site import served_by_command

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PHONE = {"width": 360, "height": 740}
expect.set_options(timeout=90_000)


def hostile(where):
    return f"</pre></title>\"'><img class=planted src=x onerror=alert(1)><script>{where}</script>"


@pytest.fixture(scope="module")
def site(crew):
    with served_by_command(crew) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need `chromium` on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser, site):
    """A phone's. It must meet no error, break no policy, and ask no other server for anything."""
    faults = []
    with browser.new_context(base_url=site.url, viewport=PHONE) as context:
        context.set_default_timeout(90_000)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))
        page.on("request", lambda r: r.url.startswith(site.url) or faults.append(r.url))
        yield page
    assert [fault for fault in faults if "status of 401" not in str(fault)] == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def shown(page, path):
    """All the text of a page that holds no planted element, and that fits the screen."""
    page.goto(path)
    assert page.locator(".planted, body script").count() == 0
    assert page.locator("html").evaluate("html => html.scrollWidth") == PHONE["width"]
    expect(page.get_by_role("button", name="Stop all")).to_be_in_viewport()
    return page.locator("main").text_content()


def crawl(site, run):
    """Every page that a run's own pages lead to, each of which must open."""
    seen, ahead = {}, {run_path(run)}
    while ahead:
        path = ahead.pop()
        seen[path] = reply = site.get(path)
        links = {urljoin(path, link) for link in reply.links}
        own = {link for link in links if link.startswith((run_path(run), "/inbox/"))}
        ahead |= own - seen.keys() if reply.headers.get_content_type() == "text/html" else set()
    return seen


def test_a_merge_is_read_sent_back_and_approved_and_hostile_text_stays_text(
    night, model, site, page
):
    crew, run = night.crew, run_path(night.id)
    model.respond = plays(
        call("write_file", path="<img class=planted>.html", content=f"{hostile('diff')}\u202e\n"),
        call("submit", summary=hostile("summary")),
        bash("echo more > more.txt"),
        call("submit", summary="Add more"),
    )
    night.repo.commit({"output": hostile("output")})
    tasks = [{"id": "job", "brief": hostile("brief")}]
    first = asked(night.run(code=3, deliver="merge", test="cat output", tasks=tasks))["job"]
    token = Reader(crew.home).json("web", "token", "add", "a phone")["token"]

    # A notification's link, on a phone that has yet to sign in.
    page.goto(f"/inbox/{first}")
    page.get_by_label("Token").fill(token)
    press(page, "Sign in")
    page.wait_for_url(f"/inbox/{first}")
    card = shown(page, f"/inbox/{first}")
    assert all(hostile(where) in card for where in ("brief", "summary", "diff", "output"))
    assert "\\u202e" in card
    assert hostile("brief") in shown(page, f"{run}/context/job@2")
    assert hostile("diff") in shown(page, f"{run}/tasks/job")
    for path in ("/", "/inbox", "/spend", run, f"{run}/trace", f"/inbox/{first}"):
        assert night.id in shown(page, path)

    page.get_by_label("Why not?").fill(f"Add more.\n{hostile('reason')}")
    press(page, "Reject")
    expect(page.locator("#answered")).to_contain_text("Rejected by a phone")
    second = asked(night.wait(code=3))["job"]
    assert f"Add more.\n{hostile('reason')}" in model.of("coder")[-1].text

    # Now it is signed in, and the link is followed from a page of another origin.
    page.goto("about:blank")
    page.set_content(f'<a href="{site.url}/inbox/{second}">The card</a>')
    page.get_by_role("link").click()
    press(page, "Approve")
    expect(page.locator("#answered")).to_contain_text("merged")

    assert night.repo.show("main", "more.txt") == "more\n"
    entries = Reader(crew.home).json("audit", night.id)
    assert [(entry["word"], entry["by"], entry["via"]) for entry in entries] == [
        ("reject", "a phone", "web"),
        ("approve", "a phone", "web"),
    ]
    assert hostile("reason") in shown(page, f"{run}/audit")
    assert site.get(f"{run}/context/job@1/raw").body.encode() == model.requests[0].body

    night.wait()
    fork = f"fork-of-{night.id}"
    crew("fork", night.id, "job@1", "--id", fork, "--message", hostile("amendment"))
    crew("wait", fork, code=3)
    futures = shown(page, f"/runs/{fork}/futures")
    assert hostile("amendment") in futures
    assert futures.count("<img class=planted>.html") >= 2
    assert f"/runs/{fork}/context/job@2" in crawl(site, fork)
    compared = site.get(f"/runs/{fork}/context/job@2?against={night.id}+job@2")
    assert hostile("amendment") in compared.text
    site.post(f"/runs/{fork}/stop")

    Reader(crew.home)("prune", night.id)
    for path in (
        run,
        f"{run}/tasks/job",
        f"{run}/trace",
        f"/inbox/{second}",
        f"/runs/{fork}/futures",
    ):
        assert "pruned" in shown(page, path).lower()


@pytest.mark.slow
def test_a_working_run_is_followed_without_losing_what_is_typed_and_then_stopped(
    night, model, site, page
):
    go_on = threading.Event()
    steps = plays(bash("echo first"), bash("echo second"), bash("sleep 600"))
    model.respond = lambda request: (request.turn == 1 and go_on.wait(200), steps(request))[1]
    night.start()
    page.goto(f"{run_path(night.id)}/tasks/job?token={site.token}")
    expect(page.locator("#heading")).to_contain_text("1 turn")
    assert "token" not in page.url
    page.get_by_label("Tell the coder").click()
    page.keyboard.type("Half a ")

    go_on.set()
    expect(page.locator("#heading")).to_contain_text("2 turns")
    page.keyboard.type("thought")

    expect(page.get_by_label("Tell the coder")).to_have_value("Half a thought")
    press(page, "Send")
    expect(page.get_by_label("Tell the coder")).to_have_value("")
    assert [event["message"] for event in night.events("task.steered")] == ["Half a thought"]

    wait_for(lambda: [step["does"] for step in night.events("step.started")].count("tool") == 3)
    press(page, "Stop all")

    expect(page.locator("#heading")).to_contain_text("stopped")
    assert [event["fault"] for event in wait_for(lambda: night.events("step.failed"))] == ["cut"]
    assert night.wait(code=3)["status"] == "stopped"
