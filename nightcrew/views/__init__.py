"""Read-only views of the journal, for people and scripts. They do not need Temporal."""
