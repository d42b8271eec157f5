"""Commands that operate the service, the journal and schedules."""
