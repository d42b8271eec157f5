"""The floor: a loop over the openai SDK that stores nothing."""

import json
from typing import Any

from openai import OpenAI
from shell import BRIEF, bash

PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}}
TOOL: Any = {"type": "function", "function": {"name": "bash", "parameters": PARAMETERS}}


def main() -> None:
    client = OpenAI()
    messages: list[Any] = [{"role": "user", "content": BRIEF}]
    while True:
        reply = client.chat.completions.create(model="scripted", messages=messages, tools=[TOOL])
        messages.append(said := reply.choices[0].message.model_dump(exclude_none=True))
        if "tool_calls" not in said:
            return
        for call in said["tool_calls"]:
            output = bash(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})


if __name__ == "__main__":
    main()
