"""The morning page: the journal's views in a browser, and a way for a person to answer."""
