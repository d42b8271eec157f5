"""`[mcp.NAME]`."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from nightcrew.core.settings.fields import Text, Variable, check_url
from nightcrew.core.values import Role, Value


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]+([_-][A-Za-z0-9]+)*", name) or len(name) > 30:
        raise ValueError(
            "must be up to 30 ASCII letters and digits, with single `-` or `_` between"
        )
    return name


ServerName = Annotated[str, AfterValidator(_check_name)]


class McpServer(Value):
    command: Text | None = None
    secrets: tuple[Variable, ...] = ()
    url: Annotated[Text, AfterValidator(check_url)] | None = None
    token_env: Variable | None = None
    roles: Annotated[tuple[Role, ...], Field(min_length=1)] = ("coder",)
    read_only: tuple[Text, ...] = ()
    """What a server says of its own tools is only a hint, so the user's list alone counts."""

    @model_validator(mode="after")
    def _is_reached_in_one_way(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("needs either `command`, for stdio, or `url`, for HTTP")
        if self.url and self.secrets:
            raise ValueError("`secrets` are for a `command`; a `url` is sent `token_env`")
        if self.command and self.token_env:
            raise ValueError("`token_env` is for a `url`; a `command` is given `secrets`")
        if "subagent" in self.roles and not self.read_only:
            raise ValueError("a subagent gets only the tools in `read_only`, which lists none")
        return self

    @property
    def variables(self) -> tuple[str, ...]:
        return (self.token_env,) if self.token_env else self.secrets
