"""Finding out who may push, which Gitea says outright only to a repository's admins.

Anyone may list the assignees. They are those who may push, and in an organisation also the members
of teams that may only read pull requests, or write something other than code. Where the token
cannot tell the two apart, the answer is no.
"""

from urllib.parse import quote

from pydantic import BaseModel

from nightcrew.forge.errors import ForgeError, IgnoreStatus
from nightcrew.forge.gitea.api import if_shown
from nightcrew.forge.gitea.payloads import Named, User
from nightcrew.forge.rest import RestClient

_WRITING = {"write", "admin", "owner"}


class _Team(BaseModel):
    id: int
    permission: str
    units_map: dict[str, str] | None = None

    @property
    def may_push(self) -> bool:
        code = (self.units_map or {}).get("repo.code")
        return code in _WRITING or self.permission in ("admin", "owner")


class _Permission(BaseModel):
    permission: str


class _Standing(BaseModel):
    is_owner: bool


def may_push(api: RestClient, repository: str, login: str) -> bool:
    path, owner, who = f"/repos/{repository}", repository.partition("/")[0], quote(login, safe="")
    if not _is_among(login, list(api.each(User, f"{path}/assignees"))):
        return False
    try:
        teams = if_shown(api, list[_Team], f"{path}/teams") or []
    except ForgeError as error:
        if error.status != 405:
            raise
        return True  # A person owns it, so there are no teams.
    # Every repository of an organisation has the owners' team, so a list without it is not whole.
    if any(team.permission == "owner" for team in teams) and all(t.may_push for t in teams):
        return True
    # This says `read` of a team's member who may push, unless the team may write everything.
    said = if_shown(api, _Permission, f"{path}/collaborators/{who}/permission")
    if said and said.permission in _WRITING:
        return True
    standing = if_shown(api, _Standing, f"/users/{who}/orgs/{owner}/permissions")
    return bool(
        (standing and standing.is_owner)
        or any(if_shown(api, User, f"/teams/{t.id}/members/{who}") for t in teams if t.may_push)
        or _is_outside(api, owner, login)
    )


def _is_outside(api: RestClient, organisation: str, login: str) -> bool:
    """And so in none of its teams. Only a member is shown all the other members."""
    ours = if_shown(api, list[Named], "/user/orgs?limit=50") or []
    if organisation.lower() not in (each.name.lower() for each in ours):
        return False
    with IgnoreStatus(404):
        api.get(object, f"/orgs/{organisation}/members/{quote(login, safe='')}")
        return False
    return True


def _is_among(login: str, users: list[User]) -> bool:
    return any(user.login.lower() == login.lower() for user in users)
