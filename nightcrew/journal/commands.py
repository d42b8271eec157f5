"""Recording a person's command, whether it came from the CLI or as a raw signal."""

import json
from collections.abc import Sequence

from nightcrew.core.approvals.commands import parse_command
from nightcrew.core.approvals.decisions import decide
from nightcrew.core.errors import BadInput
from nightcrew.core.planning.pending_events import skip_passed_curfew
from nightcrew.core.state.events import CommandIgnored, CommandRecorded
from nightcrew.core.text import one_line
from nightcrew.journal.attempts import record_all_pending_events
from nightcrew.journal.store import Transaction


def record_command(
    tx: Transaction, id: str, name: str, payload: object, via: str, keys: Sequence[str] = ()
) -> str | None:
    """Apply the command, or record that it was ignored and return why."""
    try:
        command = parse_command(name, payload)
        tx.run(id).check_unpruned("changed")
        changes = decide(tx.run(id), command)
    except BadInput as refusal:
        by = payload.get("by") if isinstance(payload, dict) else None
        ignored = CommandIgnored(
            name=one_line(name),
            by=one_line(by) if isinstance(by, str) else None,
            via=via,
            payload=one_line(json.dumps(payload), 500),
            reason=one_line(str(refusal), 1_000),
            keys=tuple(keys),
        )
        tx.append(id, [ignored])
        return str(refusal)
    recorded = CommandRecorded(
        name=name,
        by=command.by,
        via=via,
        word=command.model_dump(mode="json", exclude_none=True, exclude={"by", "key"}),
        keys=(*keys, command.key) if command.key else tuple(keys),
    )
    tx.append(id, [recorded, *skip_passed_curfew(tx.run(id), tx.now), *changes])
    record_all_pending_events(tx, id)
    return None
