"""OpenRouter and Ollama, which each speak Chat Completions in their own way."""

import json
import re

from tests.support.protocols import NO_SIGNATURE, Chat, check_breakpoints, require

_FORMATS = {"anthropic": "anthropic-claude-v1", "google": "google-gemini-v1"}


class OpenRouter(Chat):
    """It passes on what the model's own provider refuses."""

    @staticmethod
    def parse(body):
        maker, _, name = body["model"].partition("/")
        require(name, f"{maker} is not a valid model ID")
        effort = body.get("reasoning", {}).get("effort", "low")
        require(effort in ("minimal", "low", "medium", "high", "xhigh", "max"), "a bad effort")
        check_breakpoints(body)
        for message in body["messages"]:
            details, calls = message.get("reasoning_details", []), message.get("tool_calls", [])
            for detail in details:
                require(detail["format"] == _FORMATS.get(maker), "another model's reasoning")
                proof = detail.get("signature") or detail.get("data")
                require(proof in ("signed", NO_SIGNATURE), "an invalid signature")
            if maker == "google" and calls:
                signed = [d["id"] for d in details if d["type"] == "reasoning.encrypted"]
                require(signed == [calls[0]["id"]], "a function call lacks its thought_signature")
            if maker == "anthropic":
                require(all(re.fullmatch(r"[\w-]+", c["id"]) for c in calls), "a bad call id")
        return Chat.parse(body | {"model": "any"})

    @staticmethod
    def stream(say, calls, input_tokens, output_tokens):
        for chunk in Chat.stream(say, calls, input_tokens, output_tokens):
            for choice in [] if chunk == "[DONE]" else chunk["choices"]:
                delta, ending = choice["delta"], choice["finish_reason"]
                detail = {"type": "reasoning.text", "format": _FORMATS["anthropic"], "index": 0}
                if thought := delta.pop("reasoning_content", None):
                    delta |= {
                        "reasoning": thought,
                        "reasoning_details": [detail | {"text": thought}],
                    }
                if ending and say.thinking and (say.text or calls):
                    delta["reasoning_details"] = [detail | {"signature": "signed"}]
                if ending not in (None, "stop", "length", "tool_calls", "content_filter"):
                    choice |= {"finish_reason": "error", "native_finish_reason": ending}
                if ending == "content_filter":
                    choice["native_finish_reason"] = say.category
            if "usage" in chunk:
                cached = {"cached_tokens": input_tokens // 2}
                chunk["usage"] |= {"prompt_tokens_details": cached, "cost": say.cost}
            yield chunk

    @staticmethod
    def error(status, error):
        """Its own words are for a status. Those of the model's provider are passed on raw."""
        upstream = {"raw": json.dumps({"error": error}), "provider_name": "Upstream"}
        return {
            "error": {"code": status, "message": "Provider returned error", "metadata": upstream}
        }


class Ollama(Chat):
    """A server with one model. A conversation that outgrows the window loses its beginning."""

    DEFAULT_WINDOW = 4_096

    def __init__(self):
        self.trained_window, self.thinks, self.read_only = 262_144, True, False
        self.models = {"qwen3:latest": {}}
        """Each one's parameters."""

    def _parameters(self, name):
        return self.models.get(name if ":" in name else f"{name}:latest")

    def window(self, body):
        asked = self._parameters(body["model"]).get("num_ctx", self.DEFAULT_WINDOW)
        return min(asked, self.trained_window)

    def answer(self, path, body):
        """The status and the JSON, for anything but a chat with a model that it has."""
        name = body.get("from", body["model"])
        if (parameters := self._parameters(name)) is None:
            return 404, {"error": {"message": f"model '{name}' not found", "type": "api_error"}}
        if path.endswith("/api/show"):
            info = {"general.architecture": "qwen3", "qwen3.context_length": self.trained_window}
            listed = "\n".join(f"{key:<30} {value}" for key, value in parameters.items())
            return 200, {"parameters": listed, "model_info": info}
        if path.endswith("/api/create"):
            if self.read_only:
                return 403, {"error": "forbidden"}
            require(re.fullmatch(r"\w[\w.-]*:\w[\w.-]{0,79}", body["model"]), "invalid model name")
            self.models[body["model"]] = parameters | body["parameters"]
            return 200, {"status": "success"}
        if body.get("reasoning_effort") and not self.thinks:
            return 400, {"error": {"message": f'"{name}" does not support thinking'}}
        return None

    @staticmethod
    def parse(body):
        require("max_tokens" in body, "it would ignore any other limit")
        require("options" not in body, "it would ignore them")
        effort = body.get("reasoning_effort", "low")
        require(effort in ("none", "low", "medium", "high", "max"), "invalid reasoning value")
        return Chat.parse(body)

    @staticmethod
    def stream(say, calls, input_tokens, output_tokens):
        for chunk in Chat.stream(say, calls, input_tokens, output_tokens, pieces=lambda a: [a]):
            for choice in [] if chunk == "[DONE]" else chunk["choices"]:
                if thought := choice["delta"].pop("reasoning_content", None):
                    choice["delta"]["reasoning"] = thought
            yield chunk
