"""Anthropic's and OpenAI's protocols: what each accepts, and how each streams a reply."""

import base64
import inspect
import json
import re
from itertools import pairwise

NO_SIGNATURE = "skip_thought_signature_validator"
_MAGIC = {"image/png": b"\x89PNG", "image/jpeg": b"\xff\xd8"}


class Malformed(Exception):
    pass


def require(condition, why):
    if not condition:
        raise Malformed(why)


def error_event(protocol, error):
    """How a failure is told once the stream is open."""
    if inspect.isclass(protocol) and issubclass(protocol, Responses):
        return error | {"type": "error", "sequence_number": 0, "code": error.get("type")}
    if hasattr(protocol, "error"):
        return protocol.error(503 if "overloaded" in error["type"] else 400, error)
    typed = inspect.isclass(protocol) and issubclass(protocol, Anthropic)
    return {"type": "error", "error": error} if typed else {"error": error}


def check_image(media_type, data):
    require(len(data) <= 5 * 2**20, "an image exceeds 5 MB")
    require(base64.urlsafe_b64decode(data[:8]).startswith(_MAGIC[media_type]), "a bad image")


def check_image_url(url):
    found = re.match(r"data:([\w/]+);base64,", url)
    require(found, "a bad image URL")
    check_image(found[1], url[found.end() :])


def check_schema(schema):
    require(schema.get("type") == "object", "a tool's schema must be of an object")
    require(not schema.keys() & {"oneOf", "anyOf", "allOf"}, "a choice at a schema's top level")


def check_breakpoints(body):
    """Claude's rules, which OpenRouter passes on."""
    contents = (m["content"] for m in body["messages"] if isinstance(m.get("content"), list))
    system = body["system"] if isinstance(body.get("system"), list) else []
    blocks = [*body.get("tools", []), *system, *(b for blocks in contents for b in blocks), body]
    ttls = [block["cache_control"].get("ttl", "5m") for block in blocks if "cache_control" in block]
    require(len(ttls) <= 4, "over four cache breakpoints")
    require(ttls == sorted(ttls), "an hour's breakpoint after a shorter one")


def text_of(content):
    return (
        content if isinstance(content, str) else "".join(p.get("text", "") for p in content or [])
    )


def _without_breakpoints(body):
    """A moving breakpoint makes a list of a text. Empty reasoning holds no token."""

    def plain(fields):
        fields.pop("cache_control", None)
        for name in ("reasoning", "reasoning_content"):
            if fields.get(name) == "":
                del fields[name]
        match fields.get("content"):
            case [{"type": "text", "text": text}]:
                fields["content"] = text
        return fields

    return json.loads(body, object_hook=plain)


def assert_each_request_repeats_the_one_before(requests):
    for before, after in pairwise(_without_breakpoints(request.body) for request in requests):
        [talk] = after.keys() & {"messages", "input", "contents"}
        assert len(after[talk]) > len(before[talk])
        assert json.dumps(after | {talk: after[talk][: len(before[talk])]}) == json.dumps(before)


class Conversation:
    """The rules that all protocols share."""

    def __init__(self, body, *limits):
        require(body.get("stream") is True, "the request must stream")
        require(any(body.get(name) for name in limits), "the output must be limited")
        self.messages, self.open, self.ids = [], [], set()

    def user(self, text):
        require(not self.open, f"calls {self.open} have no result")
        require(text.strip(), "an empty user message")
        self.messages.append(("user", text))

    def assistant(self, text, calls):
        require(not self.open, f"calls {self.open} have no result")
        require(self.messages and self.messages[-1][0] != "assistant", "two replies in a row")
        require(text.strip() or calls, "an empty assistant message")
        for id, name, arguments in calls:
            require(id not in self.ids, f"the call id {id} is used twice")
            require(re.fullmatch(r"[\w-]{1,64}", name), f"the tool name {name!r}")
            require(isinstance(arguments, dict), "arguments that are not an object")
            self.ids.add(id)
            self.open.append(id)
        self.messages.append(("assistant", text))

    def result(self, id, text):
        require(id in self.open, f"a result for {id}, which is not an open call")
        require(text, "an empty result")
        self.open.remove(id)
        self.messages.append(("result", text))

    def close(self):
        require(not self.open, f"calls {self.open} have no result")
        require(self.messages and self.messages[-1][0] != "assistant", "nothing to answer")
        json.dumps(self.messages, ensure_ascii=False).encode()
        return self.messages


def halves(text):
    return filter(None, [text[: len(text) // 2], text[len(text) // 2 :]])


class Chat:
    @staticmethod
    def parse(body):
        talk = Conversation(body, "max_tokens", "max_completion_tokens")
        system, *rest = body["messages"]
        require(system["role"] in ("system", "developer"), "no system prompt")
        for message in rest:
            text = text_of(content := message.get("content"))
            for part in content if isinstance(content, list) else []:
                if part["type"] == "image_url":
                    require(message["role"] == "user", "only a user's message may hold an image")
                    check_image_url(part["image_url"]["url"])
            if made := message.get("tool_calls"):
                if "deepseek" in body["model"]:
                    require(
                        "reasoning_content" in message, "`reasoning_content` must be passed back"
                    )
                signature = made[0].get("extra_content", {}).get("google", {})
                require(bool(signature) == ("gemini" in body["model"]), "thought_signature")
            if message["role"] == "assistant":
                calls = [(c["id"], c["function"]) for c in message.get("tool_calls") or []]
                talk.assistant(text, [(i, f["name"], json.loads(f["arguments"])) for i, f in calls])
            elif message["role"] == "tool":
                talk.result(message["tool_call_id"], text)
            else:
                talk.user(text)
        for tool in body.get("tools", []):
            check_schema(tool["function"]["parameters"])
        tools = [tool["function"]["name"] for tool in body.get("tools", [])]
        return tools, text_of(system["content"]), talk.close()

    @staticmethod
    def stream(say, calls, input_tokens, output_tokens, pieces=halves):
        head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "local"}

        def chunk(finish=None, **delta):
            return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

        yield chunk(role="assistant")
        yield from (chunk(reasoning_content=piece) for piece in halves(say.thinking))
        yield from (chunk(content=piece) for piece in halves(say.text))
        for index, (id, name, arguments) in enumerate(calls):
            where = {"index": 0 if say.numbering else index} if say.numbering != "none" else {}
            start = where | {"id": id, "type": "function", "function": {"name": name}}
            yield chunk(tool_calls=[start])
            for piece in pieces(arguments):
                head_again = start if say.numbering == "repeated" else where
                function = head_again.get("function", {}) | {"arguments": piece}
                yield chunk(tool_calls=[head_again | {"function": function}])
        if say.finish == "refusal" and say.explanation:
            yield chunk(refusal=say.explanation)
        endings = {"length": "length", "refusal": "content_filter"}
        endings["stop"] = "tool_calls" if calls else "stop"
        yield chunk(endings.get(say.finish, say.finish))
        if say.usage:
            usage = {"prompt_tokens": input_tokens, "completion_tokens": output_tokens}
            usage["total_tokens"] = input_tokens + output_tokens
            yield head | {"choices": [], "usage": usage}
        yield "[DONE]"


class Anthropic:
    @staticmethod
    def parse(body):
        talk = Conversation(body, "max_tokens")
        check_breakpoints(body)
        budget = body.get("thinking", {}).get("budget_tokens", 0)
        require(budget < body["max_tokens"], "the thinking budget must be under max_tokens")
        for tool in body.get("tools", []):
            check_schema(tool["input_schema"])
        for index, message in enumerate(body["messages"]):
            require(message["role"] == ("user", "assistant")[index % 2], "roles must alternate")
            blocks = message["content"]
            blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
            for block in blocks:
                require(block["type"] != "text" or block["text"].strip(), "an empty text block")
                require(
                    block["type"] != "thinking" or block["signature"] == "signed",
                    "unsigned thinking",
                )
                if block["type"] == "tool_result":
                    for part in block["content"] if isinstance(block["content"], list) else []:
                        if part["type"] == "image":
                            check_image(part["source"]["media_type"], part["source"]["data"])
                    talk.result(block["tool_use_id"], text_of(block["content"]))
                elif message["role"] == "user":
                    talk.user(block["text"])
            if message["role"] == "assistant":
                uses = [block for block in blocks if block["type"] == "tool_use"]
                require(all(re.fullmatch(r"[\w-]+", u["id"]) for u in uses), "a bad call id")
                talk.assistant(text_of(blocks), [(u["id"], u["name"], u["input"]) for u in uses])
        tools = [tool["name"] for tool in body.get("tools", [])]
        return tools, text_of(body["system"]), talk.close()

    @staticmethod
    def stream(say, calls, input_tokens, output_tokens):
        cached = input_tokens // 2
        usage = {"input_tokens": input_tokens - cached, "cache_read_input_tokens": cached}
        if say.writes_cache:
            usage |= {"input_tokens": 0, "cache_creation_input_tokens": input_tokens - cached}
        usage = usage if say.usage else {"input_tokens": 0}
        message = {"id": "m", "type": "message", "role": "assistant", "content": []}
        message |= {"model": "claude-sonnet-4-6", "usage": usage | {"output_tokens": 0}}
        yield {"type": "message_start", "message": message}
        blocks = []
        if say.thinking:
            thought = {"type": "thinking_delta", "thinking": say.thinking}
            signed = {"type": "signature_delta", "signature": "signed"}
            unfinished = say.finish == "length" and not (say.text or calls)
            deltas = [thought] if unfinished else [thought, signed]
            blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
        if say.text:
            deltas = [{"type": "text_delta", "text": piece} for piece in halves(say.text)]
            blocks.append(({"type": "text", "text": ""}, deltas))
        for id, name, arguments in calls:
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in halves(arguments)]
            blocks.append(({"type": "tool_use", "id": id, "name": name, "input": {}}, deltas))
        for index, (block, deltas) in enumerate(blocks):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
            yield {"type": "content_block_stop", "index": index}
        endings = {"length": "max_tokens", "refusal": "refusal"}
        endings["stop"] = "tool_use" if calls else "end_turn"
        delta = {"stop_reason": endings.get(say.finish, say.finish)}
        if say.finish == "refusal":
            why = {"category": say.category, "explanation": say.explanation}
            delta["stop_details"] = {"type": "refusal", **why}
        usage = {"output_tokens": output_tokens if say.usage else 0}
        yield {"type": "message_delta", "delta": delta, "usage": usage}
        yield {"type": "message_stop"}


class Responses:
    @staticmethod
    def parse(body):
        talk, system, reply = Conversation(body, "max_output_tokens"), body.get("instructions"), []
        require(not body.get("previous_response_id"), "this server stores nothing")
        for item in body["input"]:
            kind = item.get("role") or item["type"]
            if kind in ("assistant", "function_call", "reasoning"):
                reply.append(item)
                continue
            if reply:
                for one, following in zip(reply, [*reply[1:], {}], strict=True):
                    followed = one.get("type") != "reasoning" or following.get("id")
                    require(followed, "a reasoning item without its required following item")
                calls = [i for i in reply if i.get("type") == "function_call"]
                text = "".join(text_of(i["content"]) for i in reply if i.get("role"))
                talk.assistant(
                    text, [(c["call_id"], c["name"], json.loads(c["arguments"])) for c in calls]
                )
                reply = []
            if kind in ("system", "developer"):
                system = text_of(item["content"])
            elif kind == "function_call_output":
                for part in item["output"] if isinstance(item["output"], list) else []:
                    if part["type"] == "input_image":
                        check_image_url(part["image_url"])
                talk.result(item["call_id"], text_of(item["output"]))
            else:
                talk.user(text_of(item["content"]))
        require(not reply, "nothing to answer")
        for tool in body.get("tools", []):
            check_schema(tool["parameters"])
        return [tool["name"] for tool in body.get("tools", [])], system, talk.close()

    @staticmethod
    def stream(say, calls, input_tokens, output_tokens):
        def event(kind, **fields):
            return {"type": f"response.{kind}", "sequence_number": 0, **fields}

        response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-6.1-sol"}
        yield event("created", response=response | {"status": "in_progress", "output": []})
        output = []
        if say.thinking:
            item = {"type": "reasoning", "id": f"rs_{input_tokens}", "summary": []}
            yield event("output_item.added", output_index=0, item=item)
            where = {"item_id": item["id"], "output_index": 0, "summary_index": 0}
            part = {"type": "summary_text", "text": ""}
            yield event("reasoning_summary_part.added", part=part, **where)
            yield event("reasoning_summary_text.delta", delta=say.thinking, **where)
            raw = {"item_id": item["id"], "output_index": 0, "content_index": 0}
            yield event("reasoning_text.delta", delta=say.thinking, **raw)
            summary = [part | {"text": say.thinking}]
            output.append(item | {"summary": summary, "encrypted_content": "signed"})
            yield event("output_item.done", output_index=0, item=output[-1])
        if say.text:
            item = {"type": "message", "id": "msg_1", "role": "assistant", "content": []}
            index = len(output)
            yield event("output_item.added", output_index=index, item=item)
            for piece in halves(say.text):
                where = {"item_id": "msg_1", "output_index": index, "content_index": 0}
                yield event("output_text.delta", delta=piece, logprobs=[], **where)
            content = [{"type": "output_text", "text": say.text, "annotations": []}]
            output.append(item | {"content": content, "status": "completed"})
            yield event("output_item.done", output_index=index, item=output[-1])
        for id, name, arguments in calls:
            item = {"type": "function_call", "call_id": id, "name": name}
            item["id"] = f"fc_{id}_{len(output)}"
            where = {"output_index": len(output)}
            yield event("output_item.added", item=item | {"arguments": ""}, **where)
            for piece in halves(arguments):
                yield event(
                    "function_call_arguments.delta", item_id=item["id"], delta=piece, **where
                )
            output.append(item | {"arguments": arguments, "status": "completed"})
            yield event("output_item.done", item=output[-1], **where)
        response["output"] = output
        if say.usage:
            response["usage"] = {
                "input_tokens": input_tokens,
                "input_tokens_details": {"cached_tokens": input_tokens // 2},
                "output_tokens": output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": input_tokens + output_tokens,
            }
        endings = {"length": "max_output_tokens", "refusal": "content_filter", "stop": None}
        if reason := endings.get(say.finish, say.finish):
            ending = {"status": "incomplete", "incomplete_details": {"reason": reason}}
            yield event("incomplete", response=response | ending)
        else:
            yield event("completed", response=response | {"status": "completed"})
