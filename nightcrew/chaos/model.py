"""A scripted model behind the Responses API on loopback, which keeps a bill and fails on demand.

It is also a ChatGPT subscription, with a usage limit. That provider's address cannot be set, so it
is reached as a proxy.
"""

import json
import re
import shutil
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from nightcrew.chaos.evidence import Call, Json
from nightcrew.chaos.loopback import Answer, Http, Listener, Proxy, read_body, send
from nightcrew.chaos.script import Move, Script
from nightcrew.core.errors import Unavailable
from nightcrew.host import chatgpt_login
from nightcrew.host.home import Home

FAULTS = ("500", "529", "429", "hangup", "cut stream", "silence")
USD_A_REPLY = 0.1
"""Every reply costs its worst case, so that one too many passes a budget."""
_OUTPUT_TOKENS = 1_000
_LOGIN = chatgpt_login.Login(
    access_token="a-made-up-token", refresh_token="never-refreshed", account_id="chaos"
)


@dataclass
class Hold:
    """Keeps one reply back."""

    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)


@dataclass
class UsageLimit:
    """A run uses up the subscription, for every run, after so many more `calls`."""

    calls: int
    seconds: float


class Model:
    def __init__(self) -> None:
        self.scripts: dict[tuple[str, str], Script] = {}
        """For the coder of each run's tasks. The reviewer accepts."""
        self.holds: dict[tuple[str, str, int], Hold] = {}
        self.faults: deque[str] = deque()
        """Each is applied to one of the next requests."""
        self.limits: dict[str, UsageLimit] = {}
        self.calls: list[Call] = []
        self._resets, self._lock = 0.0, threading.Lock()
        self._listener = Listener(self._respond)

    def settings(self) -> Json:
        return {
            "name": "openai:scripted",
            "base_url": self._listener.origin,
            "context_window": 200_000,
            "max_output_tokens": _OUTPUT_TOKENS,
            "price": {"input": 0, "output": USD_A_REPLY / _OUTPUT_TOKENS * 1e6},
        }

    def subscribe(self, folder: Path, homes: Iterable[Path]) -> dict[str, str]:
        """Signs these homes in. Returns the environment that leads their calls here."""
        if not shutil.which("openssl"):
            raise Unavailable("--faults makes a certificate for its model. Put `openssl` on PATH.")
        self._proxy = Proxy(folder, ["chatgpt.com"])
        for home in homes:
            home.mkdir(mode=0o700, exist_ok=True)
            with chatgpt_login.exclusively(Home(home)):
                chatgpt_login.save(Home(home), _LOGIN)
        return self._proxy.env(self._listener.origin)

    def hold(self, run: str, task: str, turn: int) -> Hold:
        return self.holds.setdefault((run, task, turn), Hold())

    def close(self) -> None:
        self._listener.close()

    def _respond(self, http: Http) -> None:
        if http.command == "CONNECT":
            return self._proxy.tunnel(http, type(http))
        request = json.loads(read_body(http))
        with self._lock:
            call = self._take(request, subscribed="chatgpt-account-id" in http.headers)
        if call.resets:
            limit = {"type": "usage_limit_reached", "message": "The usage limit has been reached"}
            limit_with_reset = limit | {"resets_in_seconds": int(call.resets - call.at)}
            send(http, Answer(429, {"error": limit_with_reset}))
        elif call.fault and call.fault.isdigit():
            error = {"error": {"message": "An injected fault."}}
            send(http, Answer(int(call.fault), error, {"Retry-After": 1}))
        elif call.fault != "hangup":
            self._stream(http, call, request["input"])
        return None

    def _take(self, request: Json, subscribed: bool) -> Call:
        conversation, now, fault = request["input"], time.time(), None
        said = json.dumps(conversation)
        task, run = re.findall(r"Write (\w+)\.txt for ([\w-]+)", said)[0]
        earlier = self._resets
        if not (resets := self._limit_met_by(run, now) if subscribed else 0):
            with suppress(IndexError):
                fault = self.faults.popleft()
        used = [item["name"] for item in conversation if "arguments" in item]
        billed = not (fault or resets)
        call = Call(
            at=now,
            run=run,
            task=task,
            role="coder" if any(t["name"] == "submit" for t in request["tools"]) else "reviewer",
            turn=1 + len(used),
            system=request.get("instructions") or conversation[0]["content"],
            usd=USD_A_REPLY if billed and not subscribed else 0,
            tokens=len(said) // 4 + _OUTPUT_TOKENS if billed else 0,
            fault=fault,
            subscribed=subscribed,
            resets=resets,
            uses_up=resets > earlier,
            asked="ask" in used,
            answers=re.findall(r"The answer to (\w+)", said),
        )
        self.calls.append(call)
        return call

    def _limit_met_by(self, run: str, now: float) -> float:
        """When it resets, or 0 if the call may pass."""
        if now >= self._resets and (limit := self.limits.get(run)):
            limit.calls -= 1
            if limit.calls < 0:
                self._resets = now + self.limits.pop(run).seconds
        return self._resets if now < self._resets else 0

    def _stream(self, http: Http, call: Call, conversation: list[Json]) -> None:
        def emit(kind: str, **fields: object) -> None:
            event = {"type": f"response.{kind}", "sequence_number": 0, **fields}
            http.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

        http.send_response(200)
        http.send_header("Content-Type", "text/event-stream")
        http.send_header("Connection", "close")
        http.end_headers()
        response = {"id": "resp", "object": "response", "created_at": 1, "model": "scripted"}
        emit("created", response=response | {"status": "in_progress", "output": []})
        move = self._move(call, conversation)
        item = {"type": "function_call", "id": f"fc_{call.turn}", "call_id": f"call_{call.turn}"}
        item |= {"name": move.tool, "arguments": json.dumps(move.arguments)}
        emit("output_item.added", output_index=0, item=item)
        if call.fault == "silence":  # Any earlier, it would pass for thinking.
            http.rfile.read()  # Until the caller gives up.
        if call.fault:
            return
        usage = {"input_tokens": call.tokens - _OUTPUT_TOKENS, "output_tokens": _OUTPUT_TOKENS}
        ending = {"output": [item], "usage": usage | {"total_tokens": call.tokens}}
        emit("completed", response=response | {"status": "completed"} | ending)

    def _move(self, call: Call, conversation: list[Json]) -> Move:
        if call.role == "reviewer":
            return Move("verdict", {"accept": True, "findings": []})
        if hold := self.holds.pop((call.run, call.task, call.turn), None):
            hold.reached.set()
            hold.released.wait()
        return self.scripts[call.run, call.task].next_move(conversation)
