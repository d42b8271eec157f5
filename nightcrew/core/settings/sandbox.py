"""`[sandbox]`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from nightcrew.core.settings.fields import Text, Variable, number_as_text
from nightcrew.core.values import Value


class SandboxSettings(Value):
    kind: Literal["bubblewrap", "none"] = "bubblewrap"
    read: tuple[Text, ...] = ()
    env: dict[Variable, Annotated[str, BeforeValidator(number_as_text)]] = Field(default={})
    allow_hosts: tuple[Text, ...] = ()
    forward_ports: tuple[int, ...] = ()
    setup_secrets: tuple[Variable, ...] = ()
    copy_files: tuple[Text, ...] = ()
