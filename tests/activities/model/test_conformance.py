"""The same replies and faults through every provider, each against a strict stand-in."""

import asyncio
import base64
import json
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from itertools import product

import pytest
from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from activities.providers import CallFailed
from activities.providers.exchange import Exchange
from nightcrew.core.models import providers as registry
from nightcrew.core.models.messages import Image, System, ToolDefinition, User
from nightcrew.core.models.prices import priced
from nightcrew.core.tools.schemas import as_plain_object
from nightcrew.views.context.sent import RequestBody, SentMessage
from tests.support.direct import KEY, Talk, each_provider
from tests.support.gemini_protocol import SIGNATURE
from tests.support.model_server import PROVIDERS, SUBSCRIPTIONS, ModelServer, Say, bash, refuse
from tests.support.odd_replies import ODD, OVERFLOWS, UNPARSED, append
from tests.support.protocols import assert_each_request_repeats_the_one_before

CHAT = ["openai-chat", "openrouter", "ollama"]
LOOK = Say(bash("ls").calls, text="I will look.", thinking="Where is it?")


@pytest.fixture(scope="module")
def server():
    with closing(ModelServer()) as server:
        yield server


@pytest.fixture
def model(server):
    """One server for all, which spares each test the making of its clients."""
    server.requests.clear()
    server.refused.clear()
    server.go_on.clear()
    yield server
    server.go_on.set()
    assert not server.refused


@pytest.fixture
def talk(model, provider):
    return Talk(model, provider)


def test_every_provider_has_a_stand_in():
    modules = {entry.module for entry in registry.PROVIDERS.values()} - {"scripted"}

    assert {registry.PROVIDERS[name].module for name in PROVIDERS | SUBSCRIPTIONS} == modules


# --- Replies


@each_provider
def test_odd_replies_are_read_alike_and_leave_a_valid_conversation(talk, model, provider):
    said = {name: say for name, say in ODD.items() if provider != "google" or name not in UNPARSED}
    read = {name: talk.turn(say) for name, say in said.items()}
    talk.turn(bash("ls"))

    for name, say in said.items():
        assert read[name].ending == ("cut_off" if say.finish == "length" else "complete"), name
        if say.finish == "stop":
            assert [c.tool for c in read[name].reply.calls] == [tool for tool, _ in say.calls], name
    for name in ("one id", "the id again", "several", "wrong type"):
        arguments = [json.loads(call.arguments) for call in read[name].reply.calls]
        assert arguments == [given for _, given in said[name].calls], name
    for name in said.keys() & UNPARSED:
        assert read[name].reply.calls[0].arguments == said[name].calls[0][1]
    assert "a\ufffdb \U0001f600" in read["surrogates"].reply.calls[0].arguments.replace(
        "\\ud83d\\ude00", "\U0001f600"
    )
    assert json.loads(read["split pair"].reply.calls[0].arguments)["content"] == "\U0001f600"
    assert "\ufffd text" in talk.request.text
    assert talk.journalled == [request.body for request in model.requests]
    assert_each_request_repeats_the_one_before(model.requests)


def test_a_call_that_gemini_cannot_parse_is_tried_again_and_is_no_outage(model):
    failed = Talk(model, "google").failure(ODD["broken JSON"])

    assert (failed.fault, failed.billed) == ("error", True)
    assert "MALFORMED_FUNCTION_CALL" in str(failed) and failed.usage.output_tokens


@pytest.mark.parametrize(
    ("provider", "numbering"), [*product(CHAT, ["zero", "repeated"]), ("openai-chat", "none")]
)
def test_calls_that_share_an_index_stay_apart(talk, numbering):
    calls = [("read_file", {"path": "app.py"}), append("one"), append("one")]

    for id in (None, "same"):
        reply = talk.turn(Say(calls, numbering=numbering, call_id=id)).reply
        assert [(call.tool, json.loads(call.arguments)) for call in reply.calls] == calls


@each_provider
def test_thinking_is_sent_back_as_it_came(talk, provider):
    talk.turn(LOOK)
    talk.turn(bash("ls"))

    last = talk.body
    match provider:
        case "anthropic":
            block = last["messages"][1]["content"][0]
            assert block == {"type": "thinking", "thinking": "Where is it?", "signature": "signed"}
        case "openai":
            [item] = [item for item in last["input"] if item.get("type") == "reasoning"]
            assert item["encrypted_content"] == "signed"
            assert "reasoning.encrypted_content" in last["include"]
        case "openai-chat":
            assert last["messages"][2]["reasoning_content"] == "Where is it?"
        case "openrouter":
            [detail] = last["messages"][2]["reasoning_details"]
            assert (detail["text"], detail["signature"]) == ("Where is it?", "signed")
        case "google":
            assert last["contents"][1]["parts"][-1]["thoughtSignature"] == SIGNATURE
        case "ollama":
            assert last["messages"][2]["reasoning"] == "Where is it?"


@pytest.mark.parametrize(
    ("provider", "name"),
    [
        *((provider, PROVIDERS[provider][0]) for provider in PROVIDERS),
        ("openai-chat", "deepseek-v4-pro"),
        ("openai-chat", "gemini-3.8-flash"),
        ("openrouter", "google/gemini-3.8-flash"),
    ],
)
def test_a_model_can_take_over_a_conversation_that_all_the_others_have_held(model, provider, name):
    talk = Talk(model, provider)
    others = [other for other in PROVIDERS if (other, PROVIDERS[other][0]) != (provider, name)]
    for other in others:
        talk.switch_to(other)
        talk.turn(replace(LOOK, call_id=f"functions.bash:{other}"))
    talk.switch_to(provider, name=f"{provider}:{name}")

    talk.turn(bash("ls"))

    assert talk.request.results == ["ok"] * len(others)
    assert b"Where is it?" not in talk.request.body


# --- Requests


@each_provider
def test_the_key_and_the_headers_are_sent_and_are_not_in_the_body(model, provider):
    talk = Talk(model, provider, headers={"anthropic-workspace-id": "wrkspc_01"})
    talk.turn(bash("ls"))

    headers = talk.request.headers
    assert KEY in "".join(
        headers.get(h, "") for h in ("x-api-key", "x-goog-api-key", "authorization")
    )
    assert headers["anthropic-workspace-id"] == "wrkspc_01"
    assert KEY.encode() not in talk.request.body


@each_provider
def test_a_request_holds_what_the_provider_needs_and_no_more(talk, provider):
    chat = {"model", "messages", "tools", "stream", "stream_options", "max_tokens"}
    needed = {
        "anthropic": chat - {"stream_options"}
        | {"system", "cache_control", "thinking", "output_config"},
        "openai": {"model", "input", "tools", "stream", "max_output_tokens", "reasoning"}
        | {"include", "store", "prompt_cache_key"},
        "openrouter": chat | {"reasoning"},
        "google": {"contents", "systemInstruction", "tools", "toolConfig", "generationConfig"},
    }
    declared = {
        "anthropic": MessageCreateParamsStreaming,
        "openai": ResponseCreateParamsStreaming,
        "openai-chat": CompletionCreateParamsStreaming,
    }
    talk.turn(bash("ls"))

    body = talk.body
    limits = body.get("generationConfig", body)
    [limit] = limits.keys() & {"max_tokens", "max_output_tokens", "maxOutputTokens"}
    assert body.keys() == needed.get(provider, chat)
    assert provider not in declared or body.keys() <= declared[provider].__annotations__.keys()
    assert limits[limit] == (16_000 if provider in ("openai-chat", "ollama") else 32_000)
    assert talk.request.system == "You are the coder."
    assert body.get("store", False) is False


def test_openais_own_models_behind_a_gateway_get_the_newer_output_limit(model):
    talk = Talk(model, "openai-chat", name="openai-chat:gpt-5", max_output_tokens=900)
    talk.turn(bash("ls"))

    assert (talk.body.get("max_tokens"), talk.body["max_completion_tokens"]) == (None, 900)
    assert not talk.model.priced, "a namesake on another host has another price"


@each_provider
def test_the_effort_reaches_the_wire(model, provider):
    sent = []
    for effort in (None, "low", "medium", "high", "max"):
        talk = Talk(model, provider, effort=effort)
        talk.turn(bash("ls"))
        body = talk.body
        holder = body.get("output_config") or body.get("reasoning") or {}
        thinking = body.get("generationConfig", {}).get("thinkingConfig", {})
        level = thinking.get("thinking_level", "").lower()
        sent.append(holder.get("effort") or body.get("reasoning_effort") or level)

    default = "" if provider in ("openai-chat", "ollama") else "high"
    most = {"google": "high", "openai-chat": "xhigh"}.get(provider, "max")
    assert sent == [default, "low", "medium", "high", most]


@pytest.mark.parametrize(
    ("provider", "name", "expected"),
    [
        ("anthropic", "claude-haiku-4-5", {"type": "enabled", "budget_tokens": 3_904}),
        ("openai", "unheard-of", {"effort": "high"}),
        ("openrouter", "new/unheard-of", {"require_parameters": True}),
    ],
)
def test_an_effort_is_never_dropped(model, provider, name, expected):
    talk = Talk(model, provider, name=f"{provider}:{name}", effort="high", max_output_tokens=8_000)
    talk.turn(bash("ls"))

    assert any(expected.items() <= v.items() for v in talk.body.values() if isinstance(v, dict))


@each_provider
def test_a_tool_whose_schema_is_a_choice_is_accepted(talk):
    forms = [{"properties": {name: {"type": "string"}}, "required": [name]} for name in "ab"]
    parameters = as_plain_object({"oneOf": forms})
    tool = ToolDefinition(name="find", description="Find it.", parameters=parameters)
    talk.transcript.messages[0] = System(text="You are the coder.", tools=(tool,))

    talk.turn(Say([("find", {"a": "x"})]))

    assert b"{a}; {b}" in talk.request.body


@each_provider
def test_the_bill_is_the_servers_count_at_the_published_price(talk, provider):
    spent = priced(talk.model, talk.turn(bash("ls")).usage)

    count, output = talk.request.input_tokens, ModelServer.OUTPUT_TOKENS
    cached = 0 if provider in ("openai-chat", "ollama") else count // 2
    prices = {"anthropic": (3, 0.3, 15), "google": (2, 0.2, 12), "ollama": (0, 0, 0)}
    plain, read, written = prices.get(provider, (2, 0.1, 10))
    usd = (plain * (count - cached) + read * cached + written * output) / 1e6
    assert (spent.input_tokens, spent.cache_read_tokens) == (count, cached)
    assert (spent.output_tokens, spent.unpriced) == (output, provider == "openai-chat")
    assert spent.usd == pytest.approx(0 if spent.unpriced else usd)
    assert talk.turn(Say(usage=False)).usage is None


def test_openrouter_is_billed_at_what_it_says_that_it_charged(model):
    talk = Talk(model, "openrouter")

    assert priced(talk.model, talk.turn(Say(cost=0.25)).usage).usd == 0.25


@pytest.mark.slow
@each_provider
def test_only_the_provider_in_use_is_imported(provider):
    sdks = ("anthropic", "openai", "google.genai")
    code = "import sys, activities.registry; from activities.providers import load_provider; "
    code += f"load_provider({provider!r}); print(*(s for s in {sdks} if s in sys.modules))"

    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert loaded == [{"anthropic": sdks[0], "google": sdks[2]}.get(provider, sdks[1])]


# --- Images


def picture(n, size=100):
    content = b"\x89PNG\r\n\x1a\n\0" + bytes([n, 255, 254]) * (size // 3)
    return Image(media_type="image/png", base64=base64.b64encode(content).decode())


@each_provider
def test_an_image_is_sent_to_a_model_that_takes_it_and_named_to_one_that_does_not(model, provider):
    talk, image = Talk(model, provider, images=True), picture(1)
    talk.turn(Say([append("one"), append("two")]), result="shot.png", image=image)

    talk.turn(bash("ls"))
    assert talk.request.images == [image.base64] * 2
    shown = RequestBody(talk.request.body).messages(talk.transcript.messages[:-2])[-1]
    assert shown.text == "shot.png\n(image/png, 108 bytes)"

    talk.switch_to(provider, images=False)
    talk.turn(bash("ls"))
    assert not talk.request.images and "takes no images" in talk.request.results[0]
    assert "left out" in RequestBody(talk.request.body).messages(talk.transcript.messages)[4].text


@pytest.mark.parametrize(
    ("size", "counts"),
    [
        (100, [*range(21), 10, 11]),
        pytest.param(2_100_000, [0, 1, 2, 3, 4, 2, 3], marks=pytest.mark.slow),
    ],
)
def test_old_images_go_in_batches_and_take_the_thinking_that_saw_them_along(model, size, counts):
    talk = Talk(model, "anthropic")
    for n in range(len(counts)):
        talk.turn(LOOK, image=picture(n, size))

    *before, _, _ = model.requests
    assert [len(request.images) for request in model.requests] == counts
    assert talk.request.images[-1] == picture(len(counts) - 2, size).base64
    assert "Read the file again" in talk.request.results[0]
    assert talk.request.body.count(b"Where is it?") == 1
    assert_each_request_repeats_the_one_before(before)
    assert_each_request_repeats_the_one_before(model.requests[-2:])


def test_an_image_that_no_provider_would_take_is_left_out(model):
    talk = Talk(model, "anthropic")
    talk.turn(bash("ls"), image=picture(1, 4_000_000))
    talk.turn(bash("ls"))

    assert "too large" in talk.request.results[0]


# --- `context`


@each_provider
def test_a_request_reads_alike_in_every_format(talk, provider):
    thought = (
        "" if provider == "google" else "(thinking) Where is it?\n"
    )  # It needs only its signature.
    talk.turn(LOOK)
    conversation = list(talk.transcript.messages)
    talk.turn(bash("ls"))
    body = RequestBody(talk.request.body)

    tools, *messages = body.messages(conversation)
    assert [json.loads(line)["name"] for line in tools.text.split("\n")] == talk.request.tools
    assert [(m.speaker, m.text.replace('":"', '": "'), m.about) for m in messages] == [
        ("system", "You are the coder.", ""),
        ("user", "Do the task.", ""),
        ("assistant", thought + 'I will look.\n-> bash {"command": "ls"}', ""),
        ("result", "ok", "bash ls"),
    ]
    content = {"messages", "input", "contents", "system", "systemInstruction", "tools"}
    assert body.settings.keys() == talk.body.keys() - content


@each_provider
def test_a_summarys_request_reads_alike_in_every_format(talk):
    talk.transcript.messages = [
        System(text="Summarise this at some length."),
        User(text="So it went."),
    ]
    talk.turn(Say(text="Well."))

    assert RequestBody(talk.request.body).summary_messages() == [
        SentMessage("system", "Summarise this at some length."),
        SentMessage("user", "So it went."),
    ]


# --- Faults


@each_provider
def test_each_fault_is_known_for_what_it_is(talk, model):
    overloaded = {"type": "overloaded_error", "message": "Overloaded"}
    flagged = {"type": "invalid_prompt", "message": "Flagged: invalid_prompt."}
    free = [
        *(("outage", refuse(status)) for status in (500, 503, 529, 408)),
        *(("account", refuse(status)) for status in (401, 402, 403, 404)),
        *(("overflow", say) for say in OVERFLOWS.values()),
        ("rate_limit", refuse(429, "Quota exceeded for input_token_count a minute.")),
        ("account", refuse(400, "Your credit balance is too low.", type="invalid_request_error")),
        ("account", refuse(429, "insufficient_quota", type="insufficient_quota")),
        ("account", refuse(308, headers={"Location": f"{model.url}/v1/elsewhere"})),
        ("permanent", refuse(400, "No such parameter.", type="invalid_request_error")),
        ("permanent", refuse(400, "max_tokens: 9 > 8, which is the maximum for this model.")),
    ]
    costly = [
        ("outage", Say(fault="hangup")),
        ("outage", replace(LOOK, fault="early")),
        ("outage", Say(text="So", fault="error", error=overloaded)),
        ("refused", Say(text="So", fault="error", error=flagged)),
    ]

    for billed, faults in ((False, free), (True, costly)):
        for fault, say in faults:
            failed = talk.failure(say)
            assert (failed.fault, failed.billed) == (fault, billed), say
            assert say.status not in (400, 401) or say.error["message"] in str(failed)
    assert talk.failure(refuse(429, headers={"Retry-After": "7"})).retry_after == 7
    assert len(model.requests) == len(free) + len(costly) + 1, "the SDK retried by itself"


@each_provider
def test_a_refusal_keeps_what_the_provider_said_of_it(talk, provider):
    category = "HARM_CATEGORY_DANGEROUS_CONTENT" if provider == "google" else "cyber"
    explanation = "Not this." if provider in ("anthropic", "openai-chat") else None

    failed = talk.failure(
        replace(LOOK, finish="refusal", category=category, explanation=explanation)
    )

    said = {
        "anthropic": "refused (cyber). Not this.",
        "openai-chat": "refused (refusal). Not this.",
        "openrouter": "refused (cyber).",
        "google": f"refused ({category}).",
    }
    assert (failed.fault, str(failed)) == (
        "refused",
        said.get(provider, "refused (content_filter)."),
    )
    assert failed.usage.input_tokens == talk.request.input_tokens


# --- Silence


async def through_silence(talk, say, monkeypatch, begun):
    """Whether the call outlives a pause many times its idle limit, on a clock that leaps."""
    loop, chunks = asyncio.get_running_loop(), []
    clock, received = loop.time, Exchange.received
    monkeypatch.setattr(Exchange, "received", lambda *given: (received(*given), chunks.append(1)))
    call = asyncio.ensure_future(talk.complete(replace(say, fault="pause")))
    while not (call.done() or begun(chunks)):
        await asyncio.sleep(0.002)
    for leap in range(1, 6):
        loop.time = lambda leap=leap: clock() + 1_000 * leap
        await asyncio.sleep(0.002)
    talk.server.go_on.set()
    try:
        return bool((await call).reply.calls)
    except CallFailed as failed:
        assert (failed.fault, failed.billed) == ("outage", True)
        assert "timeouts.model_idle" in str(failed)
        return False


@pytest.mark.parametrize(
    ("provider", "effort", "silent", "waits"),
    [
        *((provider, "high", "while thinking", True) for provider in PROVIDERS),
        ("openai-chat", None, "while thinking", True),
        *((provider, "high", "from the start", True) for provider in (*CHAT, "google")),
        ("anthropic", "high", "from the start", False),
        ("openai", "high", "from the start", False),
        ("openai-chat", None, "from the start", False),
        *((p, "high", "in mid-reply", False) for p in ("anthropic", *CHAT[:2])),
        ("openai", "high", "in mid-reply", True),  # It may think again after a preamble.
        ("google", "high", "in mid-reply", True),  # These two send a call only once it is whole.
        ("ollama", "high", "in mid-reply", True),
    ],
)
def test_silence_is_waited_out_only_while_the_model_may_be_at_work(
    model, monkeypatch, provider, effort, silent, waits
):
    progress = [0]
    talk = Talk(model, provider, effort=effort, options={"on_progress": progress.append})
    until, begun = {
        "from the start": ("", lambda chunks: model.requests),
        "while thinking": ("I will", lambda chunks: progress[-1] >= len(LOOK.thinking)),
        "in mid-reply": ("bash", lambda chunks: progress[-1] > len(LOOK.thinking)),
    }[silent]

    assert (
        asyncio.run(through_silence(talk, replace(LOOK, until=until), monkeypatch, begun)) == waits
    )


def test_a_model_that_has_thought_before_may_be_doing_so_again(model, monkeypatch):
    talk = Talk(model, "openai-chat")
    talk.turn(LOOK)
    say = replace(LOOK, until="")

    assert asyncio.run(through_silence(talk, say, monkeypatch, lambda _: model.requests[1:]))


def test_reasoning_that_openai_does_not_show_is_waited_out(model, monkeypatch):
    talk, say = Talk(model, "openai", name="openai:unheard-of"), replace(LOOK, until="summary_part")

    assert asyncio.run(through_silence(talk, say, monkeypatch, begun=bool))


@pytest.mark.slow
@pytest.mark.linux
def test_a_connection_that_dies_while_the_model_thinks_is_cut():
    """In a network of its own, whose only interface goes down in mid-reply."""
    code = """if True:
        import fcntl, socket, struct
        from tests.support.direct import Talk
        from tests.support.model_server import ModelServer, Say

        def loopback(up):
            fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", up))  # SIOCSIFFLAGS

        loopback(True)
        options = {"idle_limit": 4, "on_progress": lambda _: loopback(False)}
        talk = Talk(ModelServer(), "google", options=options)
        print(talk.failure(Say(thinking="Hmm.", text="Done", fault="pause", until="Do")).fault)
    """

    said = subprocess.check_output(["unshare", "-rn", sys.executable, "-c", code], timeout=100)

    assert said == b"outage\n"


def test_a_thinking_budget_fits_the_output_also_for_a_gateways_own_name(model):
    talk = Talk(model, "anthropic", name="anthropic:alias", effort="max")
    talk.turn(LOOK)

    assert talk.body["thinking"]["budget_tokens"] < talk.body["max_tokens"]
