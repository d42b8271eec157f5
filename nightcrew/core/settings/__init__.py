"""The settings of a run: `nightcrew.toml`, and the input of the `Run` workflow."""

from nightcrew.core.settings.commit import CommitSettings
from nightcrew.core.settings.fields import MAX_BRIEF_CHARACTERS, Count, TaskId, Text, Variable
from nightcrew.core.settings.follow import FollowSettings
from nightcrew.core.settings.forge import ForgeSettings
from nightcrew.core.settings.limits import Allowance, Budget, Detectors, Limits, Retry
from nightcrew.core.settings.mcp import McpServer
from nightcrew.core.settings.models import ModelSettings, Price
from nightcrew.core.settings.sandbox import SandboxSettings
from nightcrew.core.settings.tasks import MAX_TASKS, Issue, TaskSettings, check_backlog
from nightcrew.core.settings.top_level import MAX_SETTINGS_BYTES, EffectSettings, Gate, Settings

__all__ = [
    "MAX_BRIEF_CHARACTERS",
    "MAX_SETTINGS_BYTES",
    "MAX_TASKS",
    "Allowance",
    "Budget",
    "CommitSettings",
    "Count",
    "Detectors",
    "EffectSettings",
    "FollowSettings",
    "ForgeSettings",
    "Gate",
    "Issue",
    "Limits",
    "McpServer",
    "ModelSettings",
    "Price",
    "Retry",
    "SandboxSettings",
    "Settings",
    "TaskId",
    "TaskSettings",
    "Text",
    "Variable",
    "check_backlog",
]
