"""The user's repository, the harness's mirror of it, and commits."""
