"""Reading settings, backlogs and commands, and recording them in the journal."""
