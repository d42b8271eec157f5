"""`trace` and `context` on real runs, read from a home that has no Temporal."""

import base64
import hashlib
import json
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from nightcrew.core.models.messages import Call, Reply, Result, System, ToolDefinition
from nightcrew.core.state.events import RunPruned
from nightcrew.views.context.sent import RequestBody, SentMessage
from nightcrew.views.trace.spans import spans as spans_of
from nightcrew.views.trace.trace import trace
from tests.support.cli import NIGHTCREW, Cli, Repo, Scenario
from tests.support.inline import inline_cli
from tests.support.model_server import (
    ACCEPT,
    SUBMIT,
    ModelServer,
    Say,
    bash,
    refuse,
)
from tests.support.reader import Reader, nodes
from tests.support.simulator import shell

PROVIDERS = ["anthropic", "openai", "openai-chat"]
HOSTILE = "<script>x</script> [bold]café[/bold] \x1b]0;title\x07 \x9b2J $(id)"
FLOOD = "seq -f 'line %g of a very long listing' 400"


def bumpy():
    """Turn 1 is retried, turn 3's result is huge, and turn 5 overflows into a retried summary."""
    coder = [
        refuse(500, HOSTILE),
        Say(fault="early", text="Half a"),
        bash("echo new > new.txt"),
        Say([("bash", {"command": f"true '{HOSTILE}'"}), ("made_up", {})], HOSTILE, "Hm."),
        bash(FLOOD),
        bash("ls"),
        refuse(413, "Payload Too Large"),
        SUBMIT,
    ]
    replies = {"coder": coder, "summary": [refuse(500), Say(text="Done.")], "reviewer": [ACCEPT]}
    return lambda request: replies[request.role].pop(0)


def copy_of(cli, home):
    home.mkdir()
    with (
        closing(sqlite3.connect(cli.home / "journal.db")) as source,
        closing(sqlite3.connect(home / "journal.db")) as target,
    ):
        source.backup(target)
    return Cli(home)


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """The same run over each protocol, with a brief that differs by one line."""
    folder = tmp_path_factory.mktemp("seen")
    repo, scenarios = Repo(folder / "repo"), {}
    with inline_cli(folder / "home") as cli:
        for provider in PROVIDERS:
            scenarios[provider] = scenario = Scenario(cli, repo, ModelServer())
            scenario.id += ":x"
            scenario.model.respond = bumpy()
            scenario.start(
                model=scenario.model.settings(provider, price={"input": 3, "output": 15}),
                tasks=[{"id": "job", "brief": f"Add a file.\nUse {provider}.\n{HOSTILE}"}],
            )
        for scenario in scenarios.values():
            with closing(scenario.model):
                scenario.result = scenario.wait()
            assert not scenario.model.refused
    quiet = copy_of(cli, folder / "quiet")
    yield SimpleNamespace(scenarios=scenarios, cli=quiet, reader=Reader(quiet.home))
    assert not (quiet.home / "temporal").exists()


@pytest.fixture
def reader(seen):
    return seen.reader


@pytest.fixture
def one(seen):
    return seen.scenarios["anthropic"]


CALLS = [
    *("job@1.1", "job@1.2", "job@1.3", "job@2", "job@3", "job@4"),
    *("job@5.1", "job@5.2", "job@5.3", "job@6", "job@7"),
]


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.slow
def test_every_call_has_the_hash_of_what_the_server_received(seen, reader, provider):
    scenario = seen.scenarios[provider]
    received = [sha256(request.body) for request in scenario.model.requests]
    leaves = [
        n for n in nodes(reader.json("trace", scenario.id)) if n["model"] and not n["children"]
    ]

    assert [node["checkpoint"] for node in leaves] == CALLS
    assert [
        sha256(reader.bytes("context", scenario.id, call, "--raw")) for call in CALLS
    ] == received
    assert [reader.json("context", scenario.id, call)["sha256"] for call in CALLS] == received


def test_a_turn_names_its_last_attempt_and_the_command_adds_no_byte(seen, one):
    command = [NIGHTCREW, "context", one.id, "job@5", "--raw"]
    printed = subprocess.run(command, env=seen.cli.env, capture_output=True, check=True)

    assert printed.stdout == one.model.of("summary")[-1].body


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_context_reads_alike_in_every_protocol_and_names_what_jumped(seen, reader, provider):
    scenario = seen.scenarios[provider]
    before, sent = scenario.model.requests[4:6]
    view = reader.json("context", scenario.id, "job@4")
    messages = view["messages"]

    assert [(m["speaker"], m["since"]) for m in messages] == [
        *[("tools", 1), ("system", 1), ("user", 1), ("assistant", 2), ("result", 2)],
        *[("assistant", 3), ("result", 3), ("result", 3), ("assistant", 4), ("result", 4)],
    ]
    assert [m["text"] for m in messages if m["speaker"] == "result"] == sent.results
    assert messages[1]["text"] == sent.system
    assert sum(m["tokens"] for m in messages) == view["tokens"] == sent.input_tokens
    grown = sent.input_tokens - before.input_tokens
    assert view["jumps"] == [{"turn": 4, "tokens": grown, "message": 10}]
    assert reader("context", scenario.id, "job@4").splitlines()[-1] == (
        f"▲ JUMP at job@4: +{grown:,} tokens, of which {messages[9]['tokens']:,} are message #10, "
        f"result of bash {FLOOD}"
    )
    assert messages[9]["tokens"] > 0.95 * grown
    assert not reader.json("context", scenario.id, "job@3")["jumps"]


def test_a_request_in_a_format_never_seen_is_shown_whole():
    tool = ToolDefinition(name="bash", description="Run it.", parameters={})
    call = Call(id="1", tool="bash", arguments='{"command": "ls"}')
    conversation = [
        System(text="Be brief.", tools=(tool,)),
        Reply(text="Looking.", calls=(call,)),
        Result(call="1", tool="bash", text="app.py"),
    ]
    body = RequestBody(json.dumps({"scrolls": [["Be brief."]], "hologram": True}).encode())

    assert body.settings == {"hologram": "true"}
    assert body.messages(conversation) == [
        SentMessage("tools", json.dumps(tool.model_dump())),
        SentMessage("system", "Be brief."),
        SentMessage("assistant", 'Looking.\n-> bash {"command": "ls"}'),
        SentMessage("result", "app.py", about="bash ls"),
    ]


def test_a_summarys_context_is_its_instructions_and_the_transcript(reader, one):
    sent, view = one.model.of("summary")[-1], reader.json("context", one.id, "job@5")

    assert [m["text"] for m in view["messages"]] == [sent.system, sent.text]


def test_a_diff_puts_the_message_that_grew_first(reader, one):
    diff = reader.json("context", one.id, "job@4", "--diff", "job@3")
    back = reader.json("context", one.id, "job@3", "--diff", "job@4")

    assert [(c["change"], c["after"]) for c in diff["changes"]] == [("added", 10), ("added", 9)]
    assert sum(c["tokens"] for c in diff["changes"]) == diff["tokens"] == -back["tokens"]
    assert diff["unchanged"] == 8
    assert [c["change"] for c in back["changes"]] == ["removed", "removed"]
    assert "+line 7 of a very long" in reader("context", one.id, "job@4", "--diff", "job@3")
    assert "line 7" not in reader("context", one.id, "job@4", "--diff", "job@3", "--sizes")
    assert "byte for byte" in reader("context", one.id, "job@1", "--diff", "job@1.1")


def test_a_diff_across_runs_shows_the_line_that_changed(seen, reader, one):
    other = seen.scenarios["openai-chat"]
    shown = reader("context", other.id, "job@1", "--diff", f"{one.id}:job@1")

    assert "changed #3 user" in shown
    assert "  -Use anthropic.\n  +Use openai-chat.\n" in shown
    assert 'model: "claude-sonnet-4-6" -> "local"' in shown


def test_the_trace_holds_every_attempt_and_adds_up_to_the_bill(reader, one):
    tree = reader.json("trace", one.id)
    turns = nodes(tree, kind="turn")
    leaves = [node for node in nodes(tree) if not node["children"]]

    assert [(turn["name"], turn["role"], turn["jump"]) for turn in turns] == [
        (f"job@{n}", "reviewer" if n == 7 else "coder", n == 4) for n in range(1, 8)
    ]
    assert [n["outcome"] for n in nodes(turns[0], kind="attempt")] == [
        "outage",
        "outage",
        "complete",
    ]
    assert [(s["tool"], s["status"]) for s in turns[1]["children"][1:]] == [
        ("bash", "ok"),
        ("made_up", "failed"),
    ]
    assert [(s["does"], s["outcome"]) for s in turns[4]["children"]] == [
        ("model", "overflow"),
        ("compact", None),
    ]
    assert nodes(tree, does="test")[0]["outcome"] == "passed"
    assert not nodes(tree, ended=None)
    assert tree["spent"] == one.result["spent"]
    for measure in ("tokens", "usd", "turns", "tool_calls"):
        assert sum(n["spent"][measure] for n in leaves) == pytest.approx(tree["spent"][measure])


def test_the_tree_points_at_the_jump_and_can_be_narrowed(reader, one):
    shown = reader("trace", one.id)
    narrowed = reader.json("trace", one.id, "--task", "job", "--turns", "2-3")

    assert "job@4 coder  ▲ JUMP +" in shown
    assert shown.endswith(f"nightcrew context {one.id} job@4\n")
    assert [turn["turn"] for turn in nodes(narrowed, kind="turn")] == [2, 3]
    assert narrowed["spent"] == one.result["spent"]


@pytest.mark.parametrize(
    "command",
    [["trace"], ["context", "job@3"], ["context", "job@1.1"], ["context", "job@3", "--diff=job@1"]],
)
def test_hostile_text_stays_text(reader, one, command):
    shown = reader(command[0], one.id, *command[1:])

    assert "[bold]café[/bold] \\x1b]0;title\\x07 \\x9b2J $(id)" in shown
    assert not set(shown) & set("\x1b\x07\x9b")


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["context", "job"], "Write TASK@N"),
        (["context", "job@-1"], "Write TASK@N"),
        (["context", "job@" + "9" * 5_000], "Write TASK@N"),
        (["context", "jbo@1"], "Did you mean `job`?"),
        (["context", "job@0"], "the first call is `job@1`"),
        (["context", "job@8"], "Its last is `job@7`"),
        (["context", "job@1.4"], "the turn made 3 attempts"),
        (["context", "job@1", "--diff", "nope:job@1"], "There is no run `nope`"),
        (["context", "job@1", "--raw", "--json"], "do not go together"),
        (["trace", "--turns", "5-2"], "names no turns"),
        (["trace", "--task", "jbo"], "Did you mean `job`?"),
        (["trace", "--otlp-endpoint", "localhost:4318"], "is not the URL"),
        (["trace", "--otlp-file", "/no/such/folder/spans"], "Cannot write"),
    ],
)
def test_bad_input_is_named(reader, one, command, said):
    assert said in reader.refusal(command[0], one.id, *command[1:])


def test_a_pruned_run_keeps_its_figures_and_says_where_its_bodies_went(seen, reader, one, tmp_path):
    cli = copy_of(seen.cli, tmp_path / "pruned")
    with cli.journal() as journal, journal.write() as tx:
        tx.append(one.id, [RunPruned()])
    with closing(sqlite3.connect(cli.home / "journal.db")) as database, database:
        database.execute("DELETE FROM blobs")
    pruned = Reader(cli.home)

    assert pruned.json("trace", one.id) == reader.json("trace", one.id)
    assert pruned.json("metrics", one.id)["total"] == reader.json("metrics", one.id)["total"]
    assert "was pruned" in pruned("trace", one.id)
    assert "was pruned" in pruned.refusal("context", one.id, "job@1")


# --- OpenTelemetry


def from_file(path):
    """Parsed by protobuf, which refuses a field that OTLP does not have."""

    def ids_as_base64(fields):
        ids = {k: v for k, v in fields.items() if k.endswith("Id")}
        return fields | {k: base64.b64encode(bytes.fromhex(v)).decode() for k, v in ids.items()}

    lines = (json.loads(line, object_hook=ids_as_base64) for line in path.read_text().splitlines())
    return [ParseDict(line, ExportTraceServiceRequest()) for line in lines]


def spans_in(requests):
    return [span for r in requests for span in r.resource_spans[0].scope_spans[0].spans]


def attributes(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.received.append((self.path, self.headers["X-Team"]))
            server.requests.append(ExportTraceServiceRequest.FromString(body))
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.requests, server.status = [], [], 200
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_spans_follow_the_genai_conventions(reader, one, tmp_path):
    told = reader.json("trace", one.id, "--otlp-file", tmp_path / "spans")
    spans = spans_in(from_file(tmp_path / "spans"))
    by_id = {span.span_id: span for span in spans}
    chats = [span for span in spans if span.name == "chat claude-sonnet-4-6"]
    first, answered = attributes(chats[0]), attributes(chats[2])

    assert len(by_id) == len(spans) == told["spans"]
    assert {span.trace_id.hex() for span in spans} == {told["trace_id"]}
    assert [span.name for span in spans[:2]] == ["invoke_workflow nightcrew", "invoke_agent job"]
    for span in spans[1:]:
        parent = by_id[span.parent_span_id]
        assert parent.start_time_unix_nano <= span.start_time_unix_nano
        assert span.start_time_unix_nano <= span.end_time_unix_nano <= parent.end_time_unix_nano
    assert [attributes(span)["nightcrew.checkpoint"] for span in chats] == CALLS
    assert {span.kind for span in chats} == {chats[0].SPAN_KIND_CLIENT}
    assert (chats[0].status.code, first["error.type"]) == (2, "outage")
    assert (chats[2].status.code, answered["gen_ai.provider.name"]) == (0, "anthropic")
    assert answered["gen_ai.usage.input_tokens"] == one.model.requests[2].input_tokens
    assert one.model.url == f"http://{answered['server.address']}:{answered['server.port']}"
    for kind in ("input_tokens", "output_tokens"):
        used = (attributes(span).get(f"gen_ai.usage.{kind}", 0) for span in spans)
        assert sum(used) == one.result["spent"][kind]
    assert sum(span.name == "execute_tool bash" for span in spans) == 4
    assert [event.name for event in spans[1].events] == ["review accepted"]
    assert "Add a file" not in (tmp_path / "spans").read_text()


def test_a_collector_gets_the_same_spans_as_the_file(reader, one, collector, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=night")
    reader("trace", one.id, "--otlp-file", tmp_path / "spans")
    reader("trace", one.id, "--otlp-endpoint", collector.url)
    sent, written = spans_in(collector.requests), spans_in(from_file(tmp_path / "spans"))
    for span in sent:
        span.ClearField("flags")

    assert collector.received == [("/v1/traces", "night")]
    assert sent == written


def test_an_export_that_fails_says_why(reader, one, collector, monkeypatch):
    command = ("trace", one.id, "--otlp-endpoint", f"{collector.url}/api/traces")
    collector.status = 401
    said = reader.refusal(*command)

    assert "took 0 of" in said
    assert "401" in said
    assert collector.received == [("/api/traces", None)]
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.http", None)
    assert "`otel` extra" in reader.refusal(*command)


def test_the_trace_and_the_log_name_the_pull_request(sim, tmp_path):
    (driver,) = sim.prepared(deliver="pull-request", gate={"pull_requests": False})
    driver.round(revised=1, files=0)
    while driver.step:
        driver.run_step()
    reader, url = Reader(tmp_path), driver.task.delivery.pull_request.url

    assert [step["detail"] for step in nodes(reader.json("trace", "night"), does="propose")] == [
        url
    ]
    assert f"job: {url}" in reader("log", "night")


@pytest.mark.parametrize("provider", ["openai", "openai-chat", "openai-responses"])
def test_spans_give_each_of_openais_protocols_as_the_provider_openai(sim, provider):
    (driver,) = sim.prepared()
    driver.turn(shell("ls"))
    (call,) = (n for n in trace(sim.journal, driver.run).walk() if n.model)

    (span,) = spans_of(driver.run, call.but(model=f"{provider}:gpt-5"))

    assert span.attributes["gen_ai.provider.name"] == "openai"


@pytest.mark.slow
def test_steady_growth_is_no_jump_after_a_compaction(scenario, model):
    def respond(request):
        if request.role != "coder":
            return Say(text="So far, so good.") if request.role == "summary" else ACCEPT
        if (turn := len(model.of("coder"))) > 9:
            return SUBMIT
        return bash(f"echo {turn} > n; seq -f 'line %g of part {turn}' 250")

    model.respond = respond
    scenario.run(limits={"context_tokens": 9_000})
    reader, [summary, *_] = Reader(scenario.cli.home), scenario.events("conversation.compacted")
    after = int(summary["step"].split(".")[1]) + 2

    turns = nodes(reader.json("trace", scenario.id), kind="turn")

    assert turns[after - 1]["added"] > 1_000
    assert not any(turn["jump"] for turn in turns[2:])
    assert reader.json("context", scenario.id, f"job@{after}")["jumps"] == []
