"""Judging a submission: its criteria, its claims and its caveats."""
