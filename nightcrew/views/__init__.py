"""Functions of the journal, for people and scripts to read. They need no Temporal."""
