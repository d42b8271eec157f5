"""The checks of `nightcrew doctor`, which run on the worker."""
