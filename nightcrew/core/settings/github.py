"""`[github]`."""

from nightcrew.core.settings.fields import Text, Variable
from nightcrew.core.values import Value


class GitHubSettings(Value):
    api_url: Text = "https://api.github.com"
    repository: Text | None = None
    """OWNER/NAME. Default: what the remote's address says."""
    remote: Text = "origin"
    token_env: Variable = "GITHUB_TOKEN"
