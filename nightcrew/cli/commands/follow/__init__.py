"""Commands that show a run's progress and results."""
