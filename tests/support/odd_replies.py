"""What models and their servers really send, beside what they should."""

from tests.support.model_server import SUBMIT, Say, refuse


def append(word):
    return "bash", {"command": f"echo {word} >> log"}


ODD = {
    "broken JSON": Say([("bash", '{"command": "echo broken >> log')]),
    "not an object": Say([("bash", '["echo list >> log"]')]),
    "not a number": Say([("read_file", '{"path": "app.py", "start": NaN, "lines": 1e999}')]),
    "nested deep": Say([("bash", '{"command": ' + "[" * 2000 + "]" * 2000 + "}")]),
    "unknown tool": Say([("run shell!", {"command": "echo unknown >> log"})]),
    "wrong type": Say([("bash", {"command": 7})]),
    "empty": Say(),
    "blank": Say(text=" \n"),
    "only thinking": Say(thinking="Hmm."),
    "prose": Say(text="All done."),
    "cut off": Say([append("whole"), ("bash", '{"command": "echo ha')], finish="length"),
    "cut off prose": Say(text="Let me explain", finish="length"),
    "cut off thinking": Say(thinking="Let me see", finish="length"),
    # The padding puts the end of the stream's first piece between the two halves.
    "split pair": Say([("write_file", '{"path":"pair.txt","content":"\ud83d\ude00"}'.ljust(62))]),
    "surrogates": Say(
        [("write_file", {"path": "odd.txt", "content": "a\ud800b \U0001f600"})],
        text="\udc00 text",
        thinking="\ud800 thought",
    ),
    "one id": Say([append("one"), append("two")], call_id="same"),
    "the id again": Say([append("three")], call_id="same"),
    "several": Say([append("four"), *SUBMIT.calls, append("late")]),
}
UNPARSED = {"broken JSON", "not an object", "not a number", "nested deep"}
"""Gemini parses arguments itself, so it sends none of these."""

OVERFLOWS = {
    "anthropic": refuse(
        400, "prompt is too long: 9 tokens > 8 maximum", type="invalid_request_error"
    ),
    "openai": refuse(400, "It exceeds the context window.", code="context_length_exceeded"),
    "llama-server": refuse(
        400,
        "It exceeds the available context size. Try a larger one.",
        code=400,
        type="exceed_context_size_error",
    ),
    "vllm": refuse(400, "This model's maximum context length is 8 tokens.", type="BadRequestError"),
    "proxy": refuse(413, "Payload Too Large"),
    "tier": refuse(429, "Request too large for gpt-5 on tokens per min (TPM).", type="tokens"),
    "gemini": refuse(
        400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."
    ),
    "openrouter": refuse(400, "This endpoint's maximum context length is 8 tokens."),
    "vllm-prompt": refuse(
        400, "The decoder prompt (length 9) is longer than the maximum model length of 8."
    ),
    "vllm-input": refuse(400, "Input prompt (9 tokens) is too long and exceeds limit of 8"),
    "sglang": refuse(
        400, "The input (9 tokens) is longer than the model's context length (8 tokens)."
    ),
    "anthropic-output": refuse(
        400, "input length and `max_tokens` exceed context limit: 5 + 4 > 8"
    ),
    "bedrock": refuse(400, "Input is too long for requested model."),
    "xai": refuse(
        400, "This model's maximum prompt length is 8 but the request contains 9 tokens."
    ),
    "ollama": refuse(400, "the prompt is longer than the context length currently available"),
    "llama-server-late": refuse(500, "Context size has been exceeded."),
}
