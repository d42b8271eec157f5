"""What agents are told of a repository before they look: its map and its guides."""
