"""Files and commands: the sandbox, snapshots, and the way back to the repository."""
