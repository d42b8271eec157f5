"""What a sandbox promises. Each kind says which it cannot keep, and `doctor` prints that."""

from collections.abc import Mapping
from typing import Literal

Promise = Literal["reads", "keys", "writes", "hosts", "service", "loopback", "survivors", "edits"]
Gaps = Mapping[Promise, str]
"""The promises that are not kept, each with what happens instead."""
