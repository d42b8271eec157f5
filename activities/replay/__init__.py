"""Living a run again: today's code, with the recording in the place of the world."""
