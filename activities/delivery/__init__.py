"""Getting a task's change into the repository: a branch, a pull request or a merge."""
