"""Showing a long list a page at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Generic, TypeVar

Item = TypeVar("Item")


@dataclass(frozen=True)
class Page(Generic[Item]):
    items: Sequence[Item]
    number: int
    pages: int
    size: int


def page_of(items: Sequence[Item], number: int | None, size: int) -> Page[Item]:
    """The page nearest to `number`. With no number, the last, which has the newest items."""
    pages = max(ceil(len(items) / size), 1)
    number = pages if number is None else min(max(number, 1), pages)
    return Page(items[(number - 1) * size : number * size], number, pages, size)
