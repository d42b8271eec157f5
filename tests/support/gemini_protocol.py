"""Gemini's `streamGenerateContent`: what it accepts as a conversation, and how it replies."""

import base64
import json

from tests.support.protocols import NO_SIGNATURE, Conversation, check_image, halves, require

SIGNATURE = base64.b64encode(b"signed by Gemini").decode()
_ACCEPTED = (SIGNATURE, base64.b64encode(NO_SIGNATURE.encode()).decode())
_STATUSES = {400: "INVALID_ARGUMENT", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}


def _field(holder, name, spelling):
    """Protobuf's JSON takes either."""
    return holder.get(name, holder.get(spelling))


class Gemini:
    @staticmethod
    def parse(body):
        config = body["generationConfig"]
        talk = Conversation(config | {"stream": True}, "maxOutputTokens")
        level = _field(config.get("thinkingConfig", {}), "thinkingLevel", "thinking_level")
        require(level in (None, "LOW", "MEDIUM", "HIGH"), f"the thinking level {level}")
        for content in body["contents"]:
            require(content["parts"], "contents.parts must not be empty")
            read = {"model": Gemini._reply, "user": Gemini._request}[content["role"]]
            read(talk, content["parts"])
        tools = [f["name"] for tool in body.get("tools", []) for f in tool["functionDeclarations"]]
        system = "".join(part["text"] for part in body["systemInstruction"]["parts"])
        return tools, system, talk.close()

    @staticmethod
    def _reply(talk, parts):
        for part in parts:
            require(part.get("thoughtSignature", SIGNATURE) in _ACCEPTED, "a corrupted signature")
        made = [part for part in parts if "functionCall" in part]
        require(not made or "thoughtSignature" in made[0], "a call lacks its thought_signature")
        calls = [(c["id"], c["name"], c["args"]) for c in (p["functionCall"] for p in made)]
        talk.assistant("".join(p.get("text", "") for p in parts if not p.get("thought")), calls)

    @staticmethod
    def _request(talk, parts):
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        require(len(results) == len(talk.open), "each call needs its response in the next turn")
        for result in results:
            talk.result(result["id"], "".join(map(str, result["response"].values())))
        for part in [*parts, *(part for result in results for part in result.get("parts", []))]:
            if image := _field(part, "inlineData", "inline_data"):
                check_image(_field(image, "mimeType", "mime_type"), image["data"])
            elif "text" in part:
                talk.user(part["text"])

    @staticmethod
    def stream(say, calls, input_tokens, output_tokens):
        def chunk(*parts, **fields):
            candidate = {"content": {"role": "model", "parts": list(parts)}, **fields}
            return {"candidates": [candidate], "modelVersion": "gemini-3.8-flash"}

        yield from (chunk({"text": piece, "thought": True}) for piece in halves(say.thinking))
        yield from (chunk({"text": piece}) for piece in halves(say.text))
        reason = {"stop": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}.get(say.finish)
        for n, (id, name, arguments) in enumerate(calls):
            if (parsed := _as_struct(arguments)) is None:  # It sends no call that it cannot parse.
                reason = "MALFORMED_FUNCTION_CALL" if reason == "STOP" else reason
                break
            call = {"name": name, "args": parsed} | ({"id": id} if say.call_id else {})
            yield chunk({"functionCall": call} | ({} if n else {"thoughtSignature": SIGNATURE}))
        last = chunk({"text": ""}, finishReason=reason or say.finish)
        if reason == "SAFETY":
            last["candidates"][0]["safetyRatings"] = [{"category": say.category, "blocked": True}]
        if say.usage:
            last["usageMetadata"] = {
                "promptTokenCount": input_tokens,
                "cachedContentTokenCount": input_tokens // 2,
                "candidatesTokenCount": output_tokens // 2,
                "thoughtsTokenCount": output_tokens - output_tokens // 2,
            }
        yield last

    @staticmethod
    def error(status, error):
        named = _STATUSES.get(status, "UNKNOWN")
        return {"error": {"code": status, "message": error["message"], "status": named}}


def _as_struct(arguments):
    try:
        parsed = json.loads(arguments)
        json.dumps(parsed, allow_nan=False)
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) and arguments.count("[") < 100 else None
