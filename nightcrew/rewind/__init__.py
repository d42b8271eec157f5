"""Going back to a checkpoint: checkouts, forks, replays and bottles."""
