"""The page in a real Chromium, on real runs."""

import re
import shutil
import threading
import time
from contextlib import contextmanager
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect, sync_playwright

from nightcrew.core.state import events as e
from nightcrew.views.links import run_path
from nightcrew.web.session import PageSession
from tests.support.approvals import asked
from tests.support.cli import wait_for
from tests.support.model_server import bash, call, plays
from tests.support.reader import Reader
from tests.support.simulator import shell
from tests.support.site import commands_of, served_by_command, served_without_temporal

UNUSED = [
    # These would cost each window more than its test does.
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "SpareRendererForSitePerProcess"),
    # Playwright turns these off, in a list that this one replaces.
    *("AimEnabled", "HttpsFirstBalancedModeAutoEnable", "HttpsUpgrades", "LensOverlay"),
    *("MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints", "PreconnectToSearch"),
    *("AvoidUnnecessaryBeforeUnloadCheckSync", "DestroyProfileOnBrowserClose", "PaintHolding"),
]
QUIET = [
    f"--disable-features={','.join(UNUSED)}",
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
def site(cli):
    with served_by_command(cli) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need `chromium` on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@contextmanager
def phone_on(browser, site, **options):
    """A phone's. It must meet no error, break no policy, and ask no other server for anything."""
    faults = []
    with browser.new_context(base_url=site.url, viewport=PHONE, **options) as context:
        context.set_default_timeout(90_000)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))
        page.on("request", lambda r: r.url.startswith(site.url) or faults.append(r.url))
        yield page
    assert [fault for fault in faults if not re.search("status of 40[01]", str(fault))] == []


@pytest.fixture
def page(browser, site):
    with phone_on(browser, site) as page:
        yield page


@pytest.fixture
def phone(browser, sim, monkeypatch):
    """With a touch screen, and signed in to the page of `sim`."""
    monkeypatch.setattr(PageSession, "warnings", lambda *_: [])  # Each one shifts the page.
    with served_without_temporal(sim) as site, phone_on(browser, site, has_touch=True) as page:
        page.request.post("/sign-in", form={"token": site.token}, max_redirects=0)
        yield page


class Finger:
    """It stays where it was aimed. Its taps carry their own times, so load cannot spread them."""

    def __init__(self, target):
        box, self._page = target.bounding_box(), target.page
        self._point = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        self._screen = self._page.context.new_cdp_session(self._page)
        self._aimed = time.time()

    def tap(self, after=0):
        for type, points in [("touchStart", [self._point]), ("touchEnd", [])]:
            touch = {"type": type, "touchPoints": points, "timestamp": self._aimed + after}
            self._screen.send("Input.dispatchTouchEvent", touch)

    @property
    def over(self):
        """The id of the form under it, or the address of the link."""
        under = "at => document.elementFromPoint(at.x, at.y).closest('form, a')"
        return self._page.evaluate(f"at => (e => e?.id || e?.pathname)(({under})(at))", self._point)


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
    scenario, model, site, page
):
    cli, run = scenario.cli, run_path(scenario.id)
    model.respond = plays(
        call("write_file", path="<img class=planted>.html", content=f"{hostile('diff')}\u202e\n"),
        call("submit", summary=hostile("summary")),
        bash("echo more > more.txt"),
        call("submit", summary="Add more"),
    )
    scenario.repo.commit({"output": hostile("output")})
    tasks = [{"id": "job", "brief": hostile("brief")}]
    first = asked(scenario.run(code=3, deliver="merge", test="cat output", tasks=tasks))["job"]
    token = Reader(cli.home).json("web", "token", "add", "a phone")["token"]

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
        assert scenario.id in shown(page, path)

    page.get_by_label("Why not?").fill(f"Add more.\n{hostile('reason')}")
    press(page, "Reject")
    expect(page.locator("#answered")).to_contain_text("Rejected by a phone")
    second = asked(scenario.wait(code=3))["job"]
    assert f"Add more.\n{hostile('reason')}" in model.of("coder")[-1].text

    # Now it is signed in, and the link is followed from a page of another origin.
    page.goto("about:blank")
    page.set_content(f'<a href="{site.url}/inbox/{second}">The card</a>')
    page.get_by_role("link").click()
    press(page, "Approve")
    expect(page.locator("#answered")).to_contain_text("merged")

    assert scenario.repo.show("main", "more.txt") == "more\n"
    entries = Reader(cli.home).json("audit", scenario.id)
    assert [(entry["word"], entry["by"], entry["via"]) for entry in entries] == [
        ("reject", "a phone", "web"),
        ("approve", "a phone", "web"),
    ]
    assert hostile("reason") in shown(page, f"{run}/audit")
    assert site.get(f"{run}/context/job@1/raw").body.encode() == model.requests[0].body

    scenario.wait()
    fork = f"fork-of-{scenario.id}"
    cli("fork", scenario.id, "job@1", "--id", fork, "--message", hostile("amendment"))
    cli("wait", fork, code=3)
    futures = shown(page, f"/runs/{fork}/futures")
    assert hostile("amendment") in futures
    assert futures.count("<img class=planted>.html") >= 2
    assert f"/runs/{fork}/context/job@2" in crawl(site, fork)
    compared = site.get(f"/runs/{fork}/context/job@2?against={scenario.id}+job@2")
    assert hostile("amendment") in compared.text
    assert hostile("amendment") in site.get(f"/runs/{fork}/context/job@2/diff?against=job@1").body
    page.goto(f"/runs/{fork}/context/job@2")
    press(page, "Compare")
    expect(page.locator("main")).to_contain_text("tokens since job@1")
    site.post(f"/runs/{fork}/stop")

    Reader(cli.home)("prune", scenario.id)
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
    scenario, model, site, page
):
    go_on = threading.Event()
    steps = plays(bash("echo first"), bash("echo second"), bash("sleep 600"))
    model.respond = lambda request: (request.turn == 1 and go_on.wait(200), steps(request))[1]
    scenario.start()
    page.goto(f"{run_path(scenario.id)}/tasks/job?token={site.token}")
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
    assert [event["message"] for event in scenario.events("task.steered")] == ["Half a thought"]

    wait_for(lambda: [step["does"] for step in scenario.events("step.started")].count("tool") == 3)
    press(page, "Stop all")

    expect(page.locator("#heading")).to_contain_text("stopped")
    assert [event["fault"] for event in wait_for(lambda: scenario.events("step.failed"))] == ["cut"]
    assert scenario.wait(code=3)["status"] == "stopped"


def shelve(sim, *names):
    with sim.write() as tx:
        tx.append("night", [e.TaskShelved(task=name, reason="Too hard.") for name in names])


def button(page, name):
    return page.get_by_role("button", name=name, exact=True).first


def said(sim, id="night"):
    return [command for command, _, _ in commands_of(sim, id)]


@pytest.mark.slow
def test_a_double_tap_on_pause_does_not_resume(sim, phone):
    sim.prepared()
    phone.goto("/runs/night")
    finger = Finger(button(phone, "Pause"))

    finger.tap()
    wait_for(lambda: finger.over == "resume-/runs/night")
    finger.tap(after=0.15)

    press(phone, "Stop")
    wait_for(lambda: "stop" in said(sim))
    assert said(sim) == ["pause", "stop"]


def test_a_double_tap_on_retry_leaves_the_next_row_alone(sim, phone):
    [driver, *_] = sim.prepared(names="abc")
    shelve(sim, *"abc")
    phone.goto("/shelf")
    finger = Finger(button(phone, "Retry"))

    finger.tap()
    expect(phone.get_by_role("button", name="Retry")).to_have_count(2)
    assert finger.over == "retry-/runs/night-b"
    finger.tap(after=0.15)

    phone.get_by_role("button", name="Retry").last.tap()
    wait_for(lambda: driver.run.tasks["c"].active)
    assert driver.run.tasks["b"].status == "shelved"


@pytest.mark.slow
def test_a_tap_does_nothing_to_what_an_update_has_just_put_under_it(sim, phone):
    [driver, *_] = sim.prepared(names="ab")
    shelve(sim, *"ab")
    phone.goto("/shelf")
    finger = Finger(button(phone, "Retry"))

    driver.command("retry", task="a")
    wait_for(lambda: finger.over == "retry-/runs/night-b")
    finger.tap()

    expect(phone.get_by_role("status")).to_contain_text("Tap again")
    assert said(sim) == ["retry"]
    button(phone, "Retry").tap()
    wait_for(lambda: driver.run.tasks["b"].active)


@pytest.mark.slow
def test_the_amount_that_is_typed_is_the_one_approved_and_a_late_one_is_refused(sim, phone):
    [driver] = sim.prepared(budget={"usd": 0.25})
    driver.work()
    phone.goto(f"/inbox/{driver.run.open_requests[0].id}")
    expect(phone.get_by_role("button", name="Approve")).to_have_accessible_name(
        "Approve $0.13 more"
    )

    phone.get_by_label("Dollars").fill("2")
    press(phone, "Approve $2.00 more")

    expect(phone.locator("#answered")).to_contain_text("$2.00 more")
    assert driver.run.top_ups == {"run": {"usd": 2}}

    driver.work()
    [request] = driver.run.open_requests
    phone.goto(f"/inbox/{request.id}")
    phone.get_by_label("Dollars").fill("7.5")
    driver.command("top_up", request=request.id, usd=1)
    press(phone, "Approve $7.50 more")

    expect(phone.get_by_role("status")).to_contain_text("already approved by Ada: $1.00 more")
    assert driver.run.top_ups == {"run": {"usd": 3}}


@pytest.mark.slow
@pytest.mark.parametrize("query", ["", "?task=b"])
def test_the_turn_that_is_being_read_stays_where_it_is(sim, phone, query):
    drivers = sim.prepared(names="ab")

    def work(turns):
        for driver in drivers:
            for _ in range(turns):
                assert driver.turn(
                    shell(f"echo {sim.now}", result=f"{sim.now}", snapshot=f"{sim.now}")
                )

    work(45)
    phone.goto(f"/runs/night/trace{query}")
    turn = phone.locator("#" + phone.locator("#trace-b .turn").nth(1).get_attribute("id"))
    turn.locator(".n").click()
    before, stamp = turn.bounding_box(), phone.locator("#trace-b h2").text_content()

    work(10)
    expect(phone.locator("#trace-b h2")).not_to_have_text(stamp)

    assert turn.count() == 1
    assert turn.bounding_box() == pytest.approx(before, abs=1)


@pytest.mark.slow
def test_the_line_of_a_live_diff_that_is_being_read_stays_where_it_is(scenario, model, site, page):
    go_on = threading.Event()
    steps = plays(
        bash("seq -f 'line %g' 200 > m.txt"),
        bash("seq 80 > a.txt; { seq -f 'new %g' 30; cat m.txt; } > t; mv t m.txt"),
        call("give_up", reason="Enough."),
    )
    model.respond = lambda request: (request.turn == 1 and go_on.wait(200), steps(request))[1]
    scenario.start()
    page.goto(f"{run_path(scenario.id)}/tasks/job?token={site.token}")
    line = page.get_by_text("line 100", exact=True)
    line.scroll_into_view_if_needed()
    before = line.bounding_box()["y"]

    go_on.set()
    expect(page.locator("#heading")).to_contain_text("shelved")

    expect(page.locator("#change")).to_contain_text("a.txt")
    assert line.bounding_box()["y"] == pytest.approx(before, abs=1)
