"""What package managers have downloaded for a repository, kept from one run to the next.

Only `setup` on the user's own commit writes to it. Other commands need `modules`, since Go and
Cargo build straight from there, and see it read-only or as a copy. `packages` are not needed
once they are installed.
"""

import uuid
from dataclasses import dataclass
from pathlib import Path

from nightcrew.host.files import locked

PARTS = ("packages", "modules")
LINKS = "downloads"
"""A workspace's folder of links to `PARTS`, for a sandbox that cannot mount them."""
_VARIABLES = {
    "PIP_CACHE_DIR": "packages/pip",
    "UV_CACHE_DIR": "packages/uv",
    "POETRY_CACHE_DIR": "packages/poetry",
    "npm_config_cache": "packages/npm",
    "pnpm_config_store_dir": "packages/pnpm",
    "GOMODCACHE": "modules/go",
    "COREPACK_HOME": "modules/corepack",
    "UV_PYTHON_INSTALL_DIR": "modules/python",
}
_CARGO_FOLDERS = ("registry", "git")
_CARGO_LOCKS = (".package-cache", ".package-cache-mutate")


@dataclass(frozen=True)
class Downloads:
    path: Path

    def stamp(self) -> str:
        """Create the cache if necessary, and return an id that changes when it is created again."""
        stamp = self.path / "stamp"
        if not stamp.is_symlink():
            for folder in ("packages", *(f"modules/cargo/{name}" for name in _CARGO_FOLDERS)):
                (self.path / folder).mkdir(parents=True, exist_ok=True)
            with locked(self.path / "lock"):
                if not stamp.is_symlink():
                    stamp.symlink_to(uuid.uuid4().hex)
        return str(stamp.readlink())

    def environment(self, home: str, inside: str) -> dict[str, str]:
        return {name: f"{inside}/{folder}" for name, folder in _VARIABLES.items()} | {
            "POETRY_VIRTUALENVS_PATH": f"{home}/.virtualenvs",  # Or they would lie in its cache.
            "UV_LINK_MODE": "copy",
        }

    def configure_home(self, home: Path, inside: str) -> None:
        """Configure a new home for the tools whose cache cannot be set by a variable."""
        (home / ".cargo").mkdir()  # CARGO_HOME would move its credentials too.
        for name in (*_CARGO_FOLDERS, *_CARGO_LOCKS):
            (home / ".cargo" / name).symlink_to(f"{inside}/modules/cargo/{name}")
        (home / ".config/pnpm").mkdir(parents=True)  # Until version 11.
        (home / ".config/pnpm/rc").write_text(f"store-dir={inside}/packages/pnpm\n")
