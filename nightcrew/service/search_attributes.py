"""The search attributes by which runs can be found in Temporal."""

import time
from datetime import timedelta

from temporalio.client import Client
from temporalio.common import SearchAttributeKey
from temporalio.service import RPCError

REPOSITORY = SearchAttributeKey.for_keyword("NightcrewRepository")
STATUS = SearchAttributeKey.for_keyword("NightcrewStatus")
NEEDS_PERSON = SearchAttributeKey.for_bool("NightcrewNeedsPerson")
_QUERY = f"{REPOSITORY.name} = '-' AND {STATUS.name} = '-' AND {NEEDS_PERSON.name} = true"
_CACHE_SECONDS = {True: 60, False: 5}


class Search:
    """Whether the server has the attributes. Setting one that it lacks would block a workflow."""

    def __init__(self) -> None:
        self._possible, self._until = False, 0.0

    async def is_possible(self, client: Client) -> bool:
        if time.monotonic() >= self._until:
            try:  # A query needs no more rights than a worker has, unlike the operator's API.
                await client.count_workflows(_QUERY, rpc_timeout=timedelta(seconds=5))
                self._possible = True
            except RPCError:
                self._possible = False
            self._until = time.monotonic() + _CACHE_SECONDS[self._possible]
        return self._possible
