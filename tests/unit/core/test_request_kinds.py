"""Every kind of request that the journal can hold has a place in the registry."""

from typing import get_args

from nightcrew.core.approvals.kinds.registry import REQUEST_KINDS
from nightcrew.core.state.events import RequestKind


def test_every_stored_kind_is_registered():
    assert set(REQUEST_KINDS) == set(get_args(RequestKind))
