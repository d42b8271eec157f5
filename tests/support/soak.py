"""Keeping `make test` short."""

import pytest


def first_in_ci(cases, count=1):
    """The cases of a costly test. Those after the first `count` run in `make soak`."""
    cases = list(cases)
    later = (case if isinstance(case, tuple) else (case,) for case in cases[count:])
    return [*cases[:count], *(pytest.param(*case, marks=pytest.mark.slow) for case in later)]
