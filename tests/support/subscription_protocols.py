"""What the two subscriptions' servers are sent, and what they accept."""

from tests.support.protocols import Anthropic, Responses, require

PREFIX = "mcp__pydantic_ai__"
BARE = "bare:"
"""Put before a tool's name, it has the model leave out the prefix."""


class ClaudeCode(Anthropic):
    """Read as the conversation that nightcrew holds, without what the program adds."""

    @staticmethod
    def parse(body):
        names = [tool["name"] for tool in body.get("tools", [])]
        require(all(name.startswith(PREFIX) for name in names), f"another's tool among {names}")
        messages = [message for message in body["messages"] if message["role"] != "system"]
        for message in messages:
            if isinstance(blocks := message["content"], list):
                message["content"] = [
                    b for b in blocks if not b.get("text", "").startswith("<system-reminder>")
                ]
        ours = {"system": body["system"][-1:], "messages": messages}
        _, system, talk = Anthropic.parse(body | ours)
        return [name.removeprefix(PREFIX) for name in names], system, talk

    @staticmethod
    def stream(say, calls, input_tokens, output_tokens):
        named = [
            (id, (PREFIX + tool).removeprefix(PREFIX + BARE), args) for id, tool, args in calls
        ]
        for event in Anthropic.stream(say, named, input_tokens, output_tokens):
            if "message" in event:  # The program joins the messages that share an id.
                event["message"]["id"] = f"msg_{input_tokens}"
            yield event


class Codex(Responses):
    @staticmethod
    def parse(body):
        require(body.get("store") is False, "Store must be set to false")
        require(body.get("instructions"), "Instructions are required")
        roles = {item.get("role") for item in body["input"]}
        require("system" not in roles, "System messages are not allowed")
        unsupported = body.keys() & {"max_output_tokens", "temperature", "prompt_cache_options"}
        require(not unsupported, f"Unsupported parameter: {unsupported}")
        return Responses.parse(body | {"max_output_tokens": 1})
