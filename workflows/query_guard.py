"""Where the server is open, only the owner's queries may read the journal."""

from typing import Any

from temporalio import worker, workflow
from temporalio.exceptions import ApplicationError

from activities.runtime.signature_guard import UNSIGNED
from activities.runtime.this_worker import this_worker
from nightcrew.service.embedded.open_server import key_of
from nightcrew.service.embedded.signatures import QUERY_HEADER


class QueryGuard(worker.Interceptor):
    def workflow_interceptor_class(self, input: object) -> type[worker.WorkflowInboundInterceptor]:
        return _Queries


class _Queries(worker.WorkflowInboundInterceptor):
    async def handle_query(self, input: worker.HandleQueryInput) -> Any:
        info, header = workflow.info(), input.headers.get(QUERY_HEADER)
        if info.workflow_type == "Run" and not input.query.startswith("__"):
            signature = header.data.decode(errors="replace") if header else ""
            with workflow.unsafe.sandbox_unrestricted():  # A query is never replayed.
                key = key_of(this_worker().home) if this_worker().embedded else None
                if key and not key.verify(signature, "query", info.workflow_id):
                    raise ApplicationError(UNSIGNED, type="Unsigned")
        return await super().handle_query(input)
