"""The `[sandbox]` table of the settings."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from nightcrew.core.limits.network import Host
from nightcrew.core.limits.resources import RESOURCES, Amounts
from nightcrew.core.settings.fields import Text, Variable, number_as_text
from nightcrew.core.sizes import Size
from nightcrew.core.values import Value


def _check_port(port: int) -> int:
    if not 1024 <= port < 2**16:
        raise ValueError("must be from 1024 to 65535, since a sandbox cannot listen on a lower one")
    return port


def _check_copied(path: str) -> str:
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith(("/", "~")) or not parts or {"..", ".git"} & set(parts):
        raise ValueError('must be a file under the top of the repository, such as ".env.test"')
    return "/".join(parts)


HostEntry = Annotated[Text, AfterValidator(lambda text: str(Host.parse(text)))]
_Port = Annotated[int, Field(strict=True), AfterValidator(_check_port)]
_Processes = Annotated[int, Field(strict=True, ge=16, le=2**22)]
_Copied = Annotated[Text, AfterValidator(_check_copied)]

_ISOLATING = {"bubblewrap", "srt"}
"""A kind that is not listed here counts as no sandbox, and the operator's limits refuse it."""


class ResourceLimits(Value):
    # Left out when unset, since an older worker refuses a field that it does not know.
    memory: Size | None = Field(default=None, exclude_if=lambda size: size is None)
    processes: _Processes | None = Field(default=None, exclude_if=lambda count: count is None)
    disk: Size | None = Field(default=None, exclude_if=lambda size: size is None)

    @property
    def limits(self) -> Amounts:
        return {name: limit for name in RESOURCES if (limit := getattr(self, name))}

    def __repr_args__(self) -> Iterator[tuple[str | None, object]]:
        """Stored digests are made of this text, so it names only the limits that are set."""
        unset = set(RESOURCES) - self.limits.keys()
        return (pair for pair in super().__repr_args__() if pair[0] not in unset)


class SandboxSettings(ResourceLimits):
    kind: Literal["bubblewrap", "srt", "none"] = "bubblewrap"
    read: tuple[Text, ...] = ()
    env: dict[Variable, Annotated[str, BeforeValidator(number_as_text)]] = Field(default={})
    allow_hosts: Annotated[tuple[HostEntry, ...], Field(max_length=75)] = ()
    forward_ports: Annotated[tuple[_Port, ...], Field(max_length=50)] = ()
    setup_secrets: tuple[Variable, ...] = ()
    copy_files: Annotated[tuple[_Copied, ...], Field(max_length=50)] = ()

    @property
    def isolated(self) -> bool:
        """Whether commands are kept from the user's files and from the network."""
        return self.kind in _ISOLATING

    @model_validator(mode="after")
    def _can_be_enforced(self) -> Self:
        for name in ("allow_hosts", "forward_ports"):
            if not self.isolated and getattr(self, name):
                raise ValueError(
                    f'`{name}` cannot be enforced with `kind = "{self.kind}"`, where commands '
                    "reach all that you can; remove one of the two"
                )
        if both := sorted(self.env.keys() & set(self.setup_secrets)):
            raise ValueError(
                f"{both[0]} is in `setup_secrets` and in `env`, which every command sees; "
                "remove it from one"
            )
        return self
