"""Comparing what a release stored or showed with what today's code makes of it."""


def holds(now, then):
    """A later release may add to what it shows."""
    if isinstance(then, dict):
        return all(holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then
