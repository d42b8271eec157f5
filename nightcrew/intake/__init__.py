"""From what a person wrote to a run in the journal."""
