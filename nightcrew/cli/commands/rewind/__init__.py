"""Commands that go back to a checkpoint, or replay a run."""
