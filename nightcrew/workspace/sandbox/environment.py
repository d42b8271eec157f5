"""The variables that a command gets, and those of the user's that hold secrets."""

import re
from collections.abc import Iterator, Mapping
from typing import Literal

from nightcrew.core.errors import BadInput
from nightcrew.core.redaction import in_urls
from nightcrew.core.settings import SandboxSettings
from nightcrew.host.platform import UTF8_LOCALE

Purpose = Literal["command", "file tool", "setup", "setup again"]
"""Why a command runs. Only `setup` runs on the user's own commit, so only it is trusted."""

CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"),
)
_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_INDEXES = (
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST", "UV_DEFAULT_INDEX", "UV_INDEX"),
    *("UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_NATIVE_TLS", "NPM_CONFIG_REGISTRY"),
    *("npm_config_registry", "COREPACK_NPM_REGISTRY", "GOPROXY", "GOPRIVATE", "GONOSUMDB"),
    "GOSUMDB",
)
NETWORK_VARIABLES = (*CERTIFICATES, *_PROXIES, *_INDEXES)
"""What `setup` is given of the user's environment, so that it can download as they can."""

_NON_INTERACTIVE = {
    "LANG": UTF8_LOCALE,
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "false",
    "GIT_EDITOR": "false",
    "GIT_TERMINAL_PROMPT": "0",
    "PIP_PROGRESS_BAR": "off",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "TQDM_DISABLE": "1",
    "COREPACK_ENABLE_DOWNLOAD_PROMPT": "0",
    "npm_config_update_notifier": "false",
    "PYTHONUNBUFFERED": "1",  # So that a command that is killed has shown its output.
}
# In a copy every file looks new, so `uv run` and `pnpm run` would first install all over again.
_INSTALLED = {"UV_NO_SYNC": "1", "pnpm_config_verify_deps_before_run": "false"}
# With no network, these use what they have or fail at once, rather than retry for minutes.
_OFFLINE = {
    "UV_OFFLINE": "1",
    "PIP_RETRIES": "0",
    "npm_config_offline": "true",
    "pnpm_config_offline": "true",
    "CARGO_NET_OFFLINE": "true",
    "GOPROXY": "off",
}


def logins(variables: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """The credentials in the user's proxy and index URLs."""
    for name in NETWORK_VARIABLES:
        yield from in_urls(name, variables.get(name, ""))


def check_setup_secrets(settings: SandboxSettings, variables: Mapping[str, str]) -> None:
    for name in settings.setup_secrets:
        if not variables.get(name):
            raise BadInput(f"`sandbox.setup_secrets`: {name} is not set. Export it.")


def environment_for(
    purpose: Purpose, settings: SandboxSettings, variables: Mapping[str, str]
) -> dict[str, str]:
    if purpose == "setup":
        given = (*NETWORK_VARIABLES, *settings.setup_secrets)
        return _NON_INTERACTIVE | {name: variables[name] for name in given if name in variables}
    env = _NON_INTERACTIVE | ({"UV_VENV_CLEAR": "1"} if purpose == "setup again" else _INSTALLED)
    if settings.allow_hosts or purpose == "setup again":
        given = (*CERTIFICATES, *_INDEXES) if settings.isolated else NETWORK_VARIABLES
        env |= {
            name: re.sub(r"://[^/\s]*@", "://", variables[name])
            for name in given
            if name in variables and name not in settings.setup_secrets
        }
    return env | _OFFLINE if settings.isolated and not settings.allow_hosts else env
