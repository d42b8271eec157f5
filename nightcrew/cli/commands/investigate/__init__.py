"""Commands that look into what a run did. They do not need Temporal."""
