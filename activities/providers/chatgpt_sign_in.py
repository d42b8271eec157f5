"""Started by `nightcrew login`, as `nightcrew` imports no SDK.

Its argument is `browser` or `device`. It talks to the person, and exits 2 if it fails.
"""

import asyncio
import errno
import sys
import threading
import webbrowser
from dataclasses import asdict

import httpx2
from pydantic_ai.exceptions import AgentRunError, UserError
from pydantic_ai.providers.openai_codex import (
    OpenAICodexCredentials,
    OpenAICodexDeviceOAuthFlow,
    OpenAICodexOAuthFlow,
)

from nightcrew.core.text import one_line
from nightcrew.host import chatgpt_login
from nightcrew.host.home import Home

_PATIENCE = 15 * 60
_OR_DEVICE = "With --device you can sign in from any browser."


async def _by_browser() -> OpenAICodexCredentials:
    flow = OpenAICodexOAuthFlow()
    url = flow.authorization_url()
    print(f"Sign in with a browser on this machine. {_OR_DEVICE}\n\n{url}\n", flush=True)
    threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()  # It may block.
    return await flow.exchange_code_from_callback()


async def _by_device_code() -> OpenAICodexCredentials:
    flow = OpenAICodexDeviceOAuthFlow()
    asked = await flow.start()
    print(f"Open {asked.verification_uri} and enter {one_line(asked.user_code)}", flush=True)
    return await flow.wait_for_authorization()


def sign_in(way: str) -> str | None:
    """Why it failed, if it did."""
    flow = _by_device_code() if way == "device" else _by_browser()
    try:
        credentials = asyncio.run(asyncio.wait_for(flow, _PATIENCE))
    except TimeoutError:
        return "nobody signed in within 15 minutes."
    except httpx2.HTTPError as error:
        return f"cannot reach {error.request.url.host}: {error}"
    except (UserError, AgentRunError) as error:
        return str(error).partition(" Call `start()`")[0]
    except OSError as error:
        taken = error.errno == errno.EADDRINUSE
        return f"another program has port 1455. {_OR_DEVICE}" if taken else str(error)
    home = Home.from_environment()
    with chatgpt_login.exclusively(home):
        chatgpt_login.save(home, chatgpt_login.Login(**asdict(credentials)))
    return None


if __name__ == "__main__":
    try:
        if why := sign_in(sys.argv[1]):
            print(f"Not signed in: {one_line(why, 500)}", file=sys.stderr)
            sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
