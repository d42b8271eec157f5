"""Starting scheduled runs."""
