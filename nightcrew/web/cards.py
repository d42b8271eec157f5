"""Laying out a request's card. `views.report.cards` decides what it says and offers."""

from dataclasses import dataclass, field

from nightcrew.core.limits.budgets import suggested_top_up
from nightcrew.core.settings import Allowance
from nightcrew.core.state.events import RequestOpened
from nightcrew.core.state.run import Run
from nightcrew.views.document import Block, Heading, Output
from nightcrew.views.report import revision
from nightcrew.views.report.cards import answer_lines

_TITLE = 200


@dataclass
class Section:
    title: str = ""
    blocks: list[Block] = field(default_factory=list)

    @property
    def is_revision(self) -> bool:
        return self.title == revision.TITLE

    @property
    def is_diff(self) -> bool:
        diffs = (isinstance(block, Output) and block.diff for block in self.blocks)
        return any(diffs) and not self.is_revision


@dataclass
class Choices:
    """What each answer on offer does."""

    top_up: Allowance
    buttons: dict[str, str]
    commands: list[tuple[str, str]]
    """Those that read a file, and so need a terminal."""


def sections(card: list[Block], request: RequestOpened) -> list[Section]:
    """The first has no title. The page has its own title, flags and way to answer."""
    found = [Section()]
    for block in card:
        if isinstance(block, Heading) and block.level == 2:
            found.append(Section(block.text))
        elif not (isinstance(block, Heading) and block.level == 1):
            found[-1].blocks.append(block)
    del found[0].blocks[1 : 1 + len(request.flags)]
    if request.question and len(request.summary) <= _TITLE:  # The page's title says it.
        del found[0].blocks[0]
    return [section for section in found if section.title != "Answers"]


def choices(run: Run, request: RequestOpened) -> Choices:
    lines = answer_lines(run, request)
    return Choices(
        top_up=suggested_top_up(request.shortfalls),
        buttons={answer: does for answer, (_, does) in lines.items()},
        commands=[lines["reload"]] if "reload" in lines else [],
    )
