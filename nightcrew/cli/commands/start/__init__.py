"""Commands that set up and start a run."""
