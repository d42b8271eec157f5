"""The page over HTTP, on a journal with no Temporal behind it."""

import socket
import sqlite3
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from nightcrew.core.limits.spend import Spend
from nightcrew.core.state import events as e
from nightcrew.core.state.run import Notice
from nightcrew.host.home import Home
from nightcrew.host.web_address import page_ports, public_url
from nightcrew.journal.store import Journal
from nightcrew.service.session import login
from nightcrew.views.links import run_path
from nightcrew.views.notifications import compose
from nightcrew.web import server
from nightcrew.web.diffs import MOST_LINES, highlight
from tests.support.cli import wait_for
from tests.support.reader import Reader
from tests.support.simulator import shell
from tests.support.site import commands_of

PUBLIC = "https://crew.example"


def cookie_of(reply):
    return reply.headers["set-cookie"].partition(";")[0]


def test_nothing_is_shown_or_done_without_a_token(sim, site):
    sim.start("secret-plans")
    for stranger in (site.holding(None), site.holding("nc_guess")):
        for path in ("/", "/inbox", "/metrics", "/runs/secret-plans/trace", "/nowhere"):
            reply = stranger.get(path, 401)
            assert "secret-plans" not in reply.text
            assert "default-src 'none'" in reply.headers["content-security-policy"]
        stranger.post("/stop", status=401)
    assert "not known" in site.holding(None).get("/?token=nc_guess", 401).text
    assert commands_of(sim, "secret-plans") == []


def test_a_link_signs_in_and_a_later_link_from_another_site_still_opens(sim, site):
    sim.start()
    browser = site.holding(None)

    reply = browser.get(f"/runs/night/trace?task=job&token={site.token}", 303)

    assert reply.headers["location"] == "/runs/night/trace?task=job"
    assert {"HttpOnly", "SameSite=lax"} <= set(reply.headers["set-cookie"].split("; "))
    elsewhere = {"cookie": cookie_of(reply), "sec_fetch_site": "cross-site"}
    assert "night" in browser.get("/runs", sec_fetch_mode="navigate", **elsewhere).text
    browser.get("/runs", 403, sec_fetch_mode="no-cors", **elsewhere)
    for target in ("//other.example", "/\\other.example", "https://other.example"):
        reply = browser.post("/sign-in", {"token": site.token, "next": target}, 303)
        assert reply.headers["location"] == "/"


def test_only_the_page_itself_can_speak_with_its_cookie(sim, site):
    sim.start()
    browser = site.holding(None)
    cookie = cookie_of(browser.get(f"/?token={site.token}", 303))

    for origin in ("https://other.example", "http://127.0.0.1:1", "null"):
        browser.post("/stop", status=403, cookie=cookie, origin=origin)
    browser.post("/stop", status=403, cookie=cookie)
    browser.post("/stop", status=403, cookie=cookie, origin=site.url, sec_fetch_site="same-site")
    site.get("/stop", 405)
    assert commands_of(sim) == []

    form = {"accept": "text/html", "referer": f"{site.url}/runs?page=1"}
    reply = browser.post("/stop", status=303, cookie=cookie, origin=site.url, **form)
    assert reply.headers["location"] == "/runs?page=1"
    assert commands_of(sim) == [("stop", login(), "web")]


def test_a_foreign_host_is_refused_until_it_is_the_public_url(sim, site, command, tmp_path):
    sim.start()
    for host in ("crew.example", "localhost.crew.example", "crew.example@localhost", ""):
        site.get("/", 421, host=host)
    site.get("/", host="localhost:9000")
    for url in ("crew.example", f"{PUBLIC}/path", "https://a:b@crew.example", f"{PUBLIC}:70000"):
        assert "cannot be the public URL" in command.refusal("web", "url", url)

    assert command("web", "url", "HTTPS://Crew.Example:443/") == f"{PUBLIC}\n"

    reply = site.holding(None).get(f"/?token={site.token}", 303, host="crew.example")
    assert "Secure" in reply.headers["set-cookie"]
    # Some proxies pass the Host on, and others write their own.
    for proxy in ({"host": "crew.example"}, {}):
        site.holding(None).post("/stop", cookie=cookie_of(reply), origin=PUBLIC, **proxy)
    command("web", "url", "--clear")
    assert public_url(Home(tmp_path)) is None
    site.get("/", 421, host="crew.example")


def test_a_token_names_its_holder_is_stored_hashed_and_ends_when_revoked(
    sim, site, command, tmp_path
):
    sim.start()
    phone = site.holding(command.json("web", "token", "add", "Zoë's phone")["token"])
    assert "has a token already" in command.refusal("web", "token", "add", "zoë's phone")
    assert "cannot be a name" in command.refusal("web", "token", "add", "two\nlines")
    assert [person["name"] for person in command.json("web", "token", "list")] == ["Zoë's phone"]
    assert all(phone.token not in path.read_text() for path in (tmp_path / "web").iterdir())

    phone.post("/runs/night/stop", {"by": "someone else"})
    command("web", "token", "revoke", "Zoë's phone")

    phone.post("/runs/night/resume", status=401)
    assert commands_of(sim) == [("stop", "Zoë's phone", "web")]
    assert "no token" in command.refusal("web", "token", "revoke", "Zoë's phone")


def test_the_kill_switch_needs_no_temporal_and_gets_past_an_unreadable_run(sim, site):
    for id in ("first", "damaged", "last"):
        sim.start(id)
    with closing(sqlite3.connect(sim.path)) as database, database:
        database.execute("UPDATE events SET v = 99 WHERE run = 'damaged'")
    page = site.get("/").text
    assert "The service is down" in page
    assert "Run damaged:" in page
    assert "Stop all" in site.get("/runs/damaged", 503).text

    said = site.post("/stop", status=400).body

    assert said.startswith("Stopped 2 runs.\nRun damaged:")
    assert [sim.journal.run(id).status for id in ("first", "last")] == ["stopped"] * 2


def test_a_top_up_is_checked_counts_once_and_says_if_it_could_not_wake_the_run(sim, site):
    [driver] = sim.prepared(budget={"turns": 2})
    driver.work()
    [request] = driver.run.open_requests
    assert "Approve 2 turns" in site.get(f"/inbox/{request.id}").text

    for form, cause in [
        ({"turns": "many"}, "turns"),
        ({"usd": "nan"}, "usd"),
        ({"usd": "3"}, "would not help"),
        ({"turns": ""}, "give an amount"),
    ]:
        assert cause in site.post("/runs/night/top-up", form, 400).body
    site.post("/runs/night/steer", {"task": "job", "message": "x" * 2**21}, 413)
    site.post("/runs/night/top-up", {"turns": "5", "key": "once"})
    wait_for(lambda: "recorded all the same" in site.get("/").text)
    site.post("/runs/night/top-up", {"turns": "5", "key": "once"}, 400)

    assert driver.run.top_ups == {"run": {"turns": 5}}
    assert "already approved" in site.post("/runs/night/approve", {"request": request.id}, 400).body


def test_the_audit_says_what_each_answer_added_and_to_which_budget(sim, site, command):
    [driver] = sim.prepared(budget={"task": {"usd": 0.25}})
    for name, fields in [("approve", {}), ("top_up", {"usd": 0.125, "time": "1h5s"})]:
        driver.work()
        [request] = driver.run.open_requests
        assert 'id="top-up"' not in site.get("/runs/night").body
        assert driver.command(name, request=request.id, **fields) is None
    assert site.post("/runs/night/top-up", {"turns": "3"}).body == '{"message":"Added 3 turns."}'

    for shown in (command("audit"), site.get("/runs/night/audit").text):
        assert "added $0.13 to the budget of task job" in shown
        assert "added $0.125 and 3605s of work to the budget of task job" in shown
        assert "added 3 turns to the run's budget" in shown
    card = command("inbox", request.id)
    assert "approved by Ada: $0.125 and 3605s of work more" in card
    [[added]] = [entry["added"] for entry in command.json("audit") if entry["word"] == "approve"]
    assert (added["budget"], added["amount"]["usd"]) == ("task:job", 0.13)


def test_a_task_is_retried_from_the_shelf_whatever_its_run_is_called(sim, site):
    id = "../a run/<b>?#%2F"
    [driver] = sim.prepared(id)
    with sim.write() as tx:
        tx.append(id, [e.TaskShelved(task="job", reason="Too hard.")])
    shelf = site.get("/shelf")
    assert "Too hard." in shelf.text
    assert f'action="{run_path(id)}/retry"' in shelf.body
    assert id in site.get(run_path(id)).text

    site.post(f"{run_path(id)}/retry", {"task": "job"})

    assert driver.task.active
    assert "The shelf is empty" in site.get("/shelf").text


def test_a_testers_page_links_to_its_trace(sim, site):
    [driver] = sim.prepared(roles={"tester": {}})
    with sim.write() as tx:
        tx.append(driver.id, [e.TesterCalled(task="job")])
    link = "/runs/night/trace?task=job%2Btester"

    assert f'href="{link}"' in site.get("/runs/night/tasks/job+tester").body
    site.get(link)


def test_a_page_is_made_again_only_when_its_own_run_has_news(sim, site):
    [driver], [other] = sim.prepared(), sim.prepared("other")
    stamp = site.get("/runs/night/trace").headers["etag"]

    other.turn(shell("ls"))
    site.get("/runs/night/trace", 304, if_none_match=stamp)
    driver.turn(shell("ls"))

    assert "job@1" in site.get("/runs/night/trace", if_none_match=stamp).text


def test_a_wrong_address_names_its_fault(sim, site):
    assert "No runs yet" in site.get("/").text
    sim.prepared()
    for path, status, cause in [
        ("/runs/nigth", 404, "no run `nigth`"),
        ("/runs/night/tasks/jbo", 404, "Did you mean `job`?"),
        ("/runs/night/context/job", 404, "not a checkpoint"),
        ("/runs/night/trace?page=two", 400, "`page`"),
        ("/runs/night/futures", 404, "not a fork"),
        ("/inbox/123", 404, "no request `123`"),
    ]:
        assert cause in site.get(path, status).text


def test_prometheus_scrapes_with_a_bearer_token(sim, site):
    [driver] = sim.prepared()
    driver.turn(shell("ls"))

    families = text_string_to_metric_families(site.get("/metrics").body)

    samples = {sample.name: sample.value for family in families for sample in family.samples}
    assert samples["nightcrew_turns_total"] == 1


def test_a_notification_links_to_its_card_once_there_is_a_public_url(sim, site):
    [driver] = sim.prepared(budget={"turns": 1})
    driver.work()
    [request] = driver.run.open_requests

    for notice, path in [
        (Notice(about="request", subject=request.id), f"/inbox/{request.id}"),
        (Notice(about="shelf", subject="job"), "/runs/night/tasks/job"),
        (Notice(about="end"), "/runs/night"),
    ]:
        _, plain = compose(sim.journal, driver.run, notice, None)
        assert compose(sim.journal, driver.run, notice, PUBLIC)[1] == f"{plain}\n{PUBLIC}{path}"
        site.get(path)


def test_the_usual_port_gives_way_but_a_chosen_one_does_not(tmp_path, monkeypatch):
    home = Home(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as other:
        monkeypatch.setattr(server, "USUAL_PORT", taken := other.getsockname()[1])

        with server.open_site(home, "127.0.0.1", None) as site:
            assert page_ports(home) == {site.listener.getsockname()[1]} != {taken}
        assert page_ports(home) == set()
        assert "Give another --port" in Reader(tmp_path).refusal("web", "--port", taken)


def add_turns(sim, turns):
    """A task's events as the activities write them, with none of the bodies that they name."""
    for turn in range(1, turns + 1):
        if turn % 100 == 1:
            events = []
        model = {"task": "job", "role": "coder", "step": f"1.{turn}.model", "attempt": 2 * turn}
        tool = model | {"step": f"1.{turn}.tool-0", "attempt": 2 * turn + 1}
        used = Spend(input_tokens=90_000 if turn == 777 else 1_000, usd=0.001, turns=1)
        prints = {"call_print": f"{turn}", "result_print": f"{turn}"}
        events += [
            e.StepStarted(**model, does="model", model="local"),
            e.ModelSent(**model, request="request"),
            e.ModelReplied(**model, message="m", calls=(f"bash echo {turn}.",), spend=used),
            e.StepStarted(**tool, does="tool"),
            e.ToolFinished(**tool, **prints, tool="bash", message="m", size=10),
        ]
        if turn % 100 == 0:
            sim.now += 60
            with sim.write() as tx:
                tx.append("night", events)


@pytest.mark.parametrize("turns", [1_000, pytest.param(10_000, marks=pytest.mark.slow)])
def test_a_long_run_opens_in_small_pages_and_reads_no_body(sim, site, monkeypatch, turns):
    sim.prepared()
    add_turns(sim, turns)
    read = []
    monkeypatch.setattr(Journal, "blob", lambda _, id, *__: read.append(id))
    trace = "/runs/night/trace"

    paths = [
        "/",
        "/spend",
        "/runs/night",
        "/runs/night/tasks/job",
        trace,
        f"{trace}?task=job&page=3",
    ]
    *_, task, latest, third = pages = [site.get(path) for path in paths]

    assert read == []
    assert max(len(page.body) for page in pages) < 150_000
    assert "/runs/night/context/job@777" in task.links
    assert f"echo {turns}." in latest.text
    contexts = {link for link in third.links if "/context/" in link}
    assert contexts == {f"/runs/night/context/job@{turn}" for turn in range(101, 151)}


PATCH = '''\
diff --git "a/caf\\303\\251 b/x.py" "b/caf\\303\\251 b/x.py"
old mode 100644
new mode 100755
--- a/x.py
+++ b/x.py
@@ -7,3 +7,4 @@ def f():
     """two
-    lines""", 10
+    lines""", 12
+++ b/not a header\r
 \x0c<b>\u2028
'''


def test_a_diff_keeps_every_character_and_marks_what_changed():
    [file] = highlight(PATCH)

    assert (file.path, file.left_out, file.added) == ("café b/x.py", 0, 2)
    assert [(x.old, x.new, "".join(span.text for span in x.spans)) for x in file.lines] == [
        (None, None, "old mode 100644"),
        (None, None, "new mode 100755"),
        (None, None, "@@ -7,3 +7,4 @@ def f():"),
        (7, 7, '    """two'),
        (8, None, '    lines""", 10'),
        (None, 8, '    lines""", 12'),
        (None, 9, "++ b/not a header"),
        (9, 10, "\x0c<b>\u2028"),
    ]
    assert [line.crlf for line in file.lines[-2:]] == [True, False]
    assert next(file.lines[4].spans) == ('    lines"""', "string")
    [file] = highlight("@@ -1 +1 @@\n-limit = 10\n+limit = 12\n")
    assert list(file.lines[-1].spans) == [("limit = 1", ""), ("2", "changed")]


def test_a_diff_that_is_too_large_names_and_counts_every_file_and_shows_the_small_ones():
    def added(name, lines):
        return f"diff --git a/{name} b/{name}\n@@ -0,0 +1 @@\n" + "+a\n" * lines

    files = highlight(added("a", 2 * MOST_LINES) + added("b", MOST_LINES) + added("c", 5))

    assert [(file.path, file.added) for file in files] == [("a", 6_000), ("b", 3_000), ("c", 5)]
    assert [len(file.lines) for file in files] == [1_497, 1_497, 6]
    assert [file.left_out for file in files] == [4_504, 1_504, 0]
    assert highlight(f"@@ -0,0 +1 @@\n+{'a' * 10**6}\n+b\n")[0].left_out == 2
