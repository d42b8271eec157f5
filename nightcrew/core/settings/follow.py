"""`[follow]`: staying with each pull request until it is merged or closed."""

from typing import Annotated

from pydantic import Field, StrictBool

from nightcrew.core.durations import Duration
from nightcrew.core.settings.fields import Count
from nightcrew.core.values import Value


class FollowSettings(Value):
    checks: StrictBool = True
    reviews: StrictBool = True
    rounds: Annotated[Count, Field(le=100)] = 3
    every: Duration = 120
    timeout: Duration = 14 * 86_400
    """From when the pull request was opened, or last revised."""
