"""Each wire protocol, against a server that refuses a malformed conversation."""

import pytest

from tests.support.model_server import SUBMIT, Say, bash, plays

pytestmark = pytest.mark.parametrize("provider", ["anthropic", "openai", "openai-chat"])


def test_completes_a_task(night, model, provider):
    first = Say([("read_file", {"path": "app.py"})], text="I will look.", thinking="Where is it?")
    model.respond = plays(first, bash("echo new > new.txt"), SUBMIT)

    status = night.run(model=model.settings(provider))

    assert night.delivered("new.txt") == "new\n"
    assert "VALUE = 1" in model.of("coder")[1].results[0]
    counted = sum(request.input_tokens + model.OUTPUT_TOKENS for request in model.requests)
    assert status["spent"]["tokens"] == counted
