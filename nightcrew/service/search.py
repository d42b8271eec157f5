"""The search attributes by which runs can be found in Temporal."""

from datetime import timedelta

from temporalio.client import Client
from temporalio.common import SearchAttributeKey
from temporalio.service import RPCError

REPOSITORY = SearchAttributeKey.for_keyword("NightcrewRepository")
STATUS = SearchAttributeKey.for_keyword("NightcrewStatus")
NEEDS_PERSON = SearchAttributeKey.for_bool("NightcrewNeedsPerson")


async def has_search_attributes(client: Client) -> bool:
    """A query asks for no more rights than a worker has, unlike the operator's own API."""
    query = f"{REPOSITORY.name} = '-' AND {STATUS.name} = '-' AND {NEEDS_PERSON.name} = true"
    try:
        await client.count_workflows(query, rpc_timeout=timedelta(seconds=2))
    except RPCError:
        return False
    return True
