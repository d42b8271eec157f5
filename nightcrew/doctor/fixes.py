"""The fix that `doctor` suggests, chosen by what the model or the command reported."""

import re

from nightcrew.core.limits.resources import remedy
from nightcrew.core.state.events import Fault
from nightcrew.core.state.pins import Model

_MODEL_FIXES: dict[Fault, str] = {
    "account": "Check the key and its credit, the model's `name`, and `base_url`.",
    "rate_limit": "Try again later, or raise the account's rate limit.",
    "usage_limit": "Check again once it has reset. A run can be started before that.",
    "overflow": "Lower `max_output_tokens`, or give the server a larger context.",
    "permanent": "Check that the server accepts tools, this `effort` and `max_output_tokens`.",
    "refused": "Try again, or choose another model.",
}


def fix_for_model(model: Model, fault: Fault) -> str:
    if model.subscription and fault in ("account", "outage", "error"):
        return "Check the network, the login, and that your plan includes this model."
    return _MODEL_FIXES.get(fault, "Check that the server is up at `base_url`, and try again.")


_OFFLINE = (
    r"ENOTFOUND|EAI_AGAIN|ENETUNREACH|Network is unreachable|[Cc]ould(?: not|n't) resolve"
    r"|failure in name resolution|Name or service not known|dns error|dial tcp: lookup"
)
_NOT_FOUND = r"command not found|: not found$|^\S*sh: .*No such file or directory$"
_SETUP_SYMPTOMS = {
    _NOT_FOUND: "Install the missing program, and run this from a shell that has it on PATH.",
    r"ensurepip is not available": "Install Python's venv module: on Debian, python3-venv.",
    r"manage-package-manager-versions": (
        "pnpm could not switch to the version in `packageManager`. Install that version."
    ),
    r"\b(401|403|E401|E403)\b|Unauthorized": (
        "If the package index needs a token, name its variable in `sandbox.setup_secrets`."
    ),
    r"\bE404\b|FETCH_404|No matching distribution": (
        "The package index lacks what is named. For another index, export its variable, such as "
        "PIP_INDEX_URL or NPM_CONFIG_REGISTRY."
    ),
    _OFFLINE: "Check the network. `setup` gets your proxy and package-index variables.",
    r"Read-only file system|EROFS": "Install into the workspace, such as into a `.venv`.",
    r"requires a different Python|EBADENGINE|UNSUPPORTED_ENGINE|requires go >=|requires rustc": (
        "Put the version of the toolchain that the project asks for first on PATH."
    ),
}
NO_TEST_RAN = (
    "Have `test` find the tests, and give them what they skip for want of. If there are none, "
    'write `test = "true"`.'
)
_TEST_SYMPTOMS = {
    _NOT_FOUND: "Have `setup` install the missing program, or put it on PATH.",
    r"ModuleNotFoundError|No module named|Cannot find (module|package)": (
        "Have `setup` install the missing package. Your own environment is not copied."
    ),
    r"no tests ran|No test files found|No tests found": NO_TEST_RAN,
    _OFFLINE: (
        "Tests have no network. Download in `setup`, or name the host in `sandbox.allow_hosts`."
    ),
    r"ECONNREFUSED|[Cc]onnection refused": (
        "If the tests use a server on this machine, name its port in `sandbox.forward_ports`."
    ),
    r"Read-only file system|EROFS|Operation not permitted": (
        "Tests can write only to the workspace, $TMPDIR and their home."
    ),
}
_CHECK_SYMPTOMS = {
    r"no such command: `clippy`|clippy' is not installed": "Run `rustup component add clippy`.",
    rf"{_NOT_FOUND}|^Executable `.*` not found|No module named|Cannot find (module|package)": (
        "Have `setup` install what is missing. Your own environment is not copied."
    ),
    rf"{_OFFLINE}|(Initializing|Installing) environment for": (
        "Checks have no network. Download in `setup`, as `pre-commit install-hooks` does."
    ),
}


def fix_for_limit(ending: str) -> str | None:
    fix = remedy(ending)
    return fix and f"{fix.capitalize()}. It was stopped on its way, so it may need much more."


def fix_for_setup(output: str, timed_out: bool) -> str:
    if timed_out:
        return "Raise `timeouts.setup`, or take out what waits for an answer."
    return _by_symptom(_SETUP_SYMPTOMS, output) or (
        "Fix `setup`. It runs on a clean copy of the base commit: name any untracked file that "
        "it needs in `sandbox.copy_files`, and any token in `sandbox.setup_secrets`."
    )


def fix_for_tests(output: str, timed_out: bool, junit: bool = False) -> str:
    if timed_out:
        return "Raise `timeouts.test`, run fewer tests, or turn off the runner's watch mode."
    tolerated = (
        "Known failures are tolerated only in a report at `tests.junit` that shows passes too, "
        "and if they keep nothing from running, as with `-x` or a step after `&&`."
        if junit
        else "Or name a JUnit report of theirs in `tests.junit`, so that only new failures count."
    )
    return _by_symptom(_TEST_SYMPTOMS, output) or f"Fix the tests, or narrow `test`. {tolerated}"


def fix_for_check(output: str) -> str | None:
    """None unless the sandbox kept it from working."""
    return _by_symptom(_CHECK_SYMPTOMS, output)


def _by_symptom(fixes: dict[str, str], output: str) -> str | None:
    return next((fix for sign, fix in fixes.items() if re.search(sign, output, re.MULTILINE)), None)
