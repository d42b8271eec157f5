"""What the scripted coder does in one task, as a function of its conversation."""

import json
from dataclasses import dataclass, field

from nightcrew.chaos.evidence import Json

COMMENT = "Please add a last edit."


@dataclass(frozen=True)
class Move:
    tool: str
    arguments: Json
    cue: str = ""
    """It is made only once the conversation holds this."""


@dataclass
class Script:
    task: str
    moves: list[Move] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    """Of the task's file, when each command has run once."""

    def edit(self, pause: str, cue: str = "") -> None:
        self.moves.append(edit(self.task, number := len(self.lines) // 2 + 1, pause, cue))
        self.lines += [f"{number}a", f"{number}b"]

    def ask(self, turn: int, guess: bool) -> None:
        """With a guess the coder goes on, and the answer then sends it back."""
        question = {"question": "Which words?", "guess": "Any" if guess else ""}
        self.moves.insert(turn - 1, Move("ask", question))

    def revise(self, pause: str) -> None:
        """For a comment on its pull request."""
        self.edit(pause, COMMENT)
        self.moves.append(Move("reply", {"thread": 1, "text": "Added."}, COMMENT))

    def next_move(self, conversation: list[Json]) -> Move:
        """The first that is due and not yet made, so a repeated request is answered alike."""
        made = [json.loads(item["arguments"]) for item in conversation if "arguments" in item]
        said = json.dumps(conversation)
        due = (move for move in self.moves if move.arguments not in made and move.cue in said)
        return next(due, Move("submit", {"summary": f"Write {self.task}.txt"}))


def edit(task: str, number: int, pause: str, cue: str = "") -> Move:
    """Two edits that would show if they were made twice, and a child that would be left behind."""
    first, second = (f"echo {number}{half} >> {task}.txt" for half in "ab")
    command = f"sleep 3600 >/dev/null 2>&1 & {first}; {pause}; {second}"
    return Move("bash", {"command": command}, cue)
