"""Code hosts: where issues come from and pull requests go."""
