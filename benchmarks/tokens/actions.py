"""What a model does in a repository, as one of nightcrew's tools and as a shell command."""

import re
import shlex

from benchmarks.model import Json
from nightcrew.core.values import Value

ToolCall = tuple[str, Json]


class Run(Value):
    run: str

    def tool(self) -> ToolCall:
        return "bash", {"command": self.run}

    def shell(self) -> str:
        return self.run


class Read(Value):
    read: str
    lines: tuple[int, int] | None = None
    """The first and the last."""

    def tool(self) -> ToolCall:
        if not self.lines:
            return "read_file", {"path": self.read}
        first, last = self.lines
        return "read_file", {"path": self.read, "start": first, "lines": last - first + 1}

    def shell(self) -> str:
        if not self.lines:
            return f"cat {self.read}"
        return f"nl -ba {self.read} | sed -n '{self.lines[0]},{self.lines[1]}p'"


class Edit(Value):
    edit: str
    old: str
    new: str

    def tool(self) -> ToolCall:
        return "edit_file", {"path": self.edit, "old": self.old, "new": self.new}

    def shell(self) -> str:
        if "\n" not in self.old + self.new:
            old = re.sub(r"[\\/.*[^$]", r"\\\g<0>", self.old)
            new = re.sub(r"[\\/&]", r"\\\g<0>", self.new)
            return f"sed -i {shlex.quote(f's/{old}/{new}/')} {self.edit}"
        old, new = (text.replace("\\", "\\\\") for text in (self.old, self.new))
        return (
            f"python3 - <<'EOF'\np = '{self.edit}'\ns = open(p).read()\n"
            f"open(p, 'w').write(s.replace('''{old}''', '''{new}'''))\nEOF"
        )


class Append(Value):
    append: str
    after: str
    """How the file ends, which `edit_file` needs and the shell does not."""
    text: str

    def tool(self) -> ToolCall:
        return Edit(edit=self.append, old=self.after, new=self.after + self.text).tool()

    def shell(self) -> str:
        return f"cat <<'EOF' >> {self.append}\n{self.text}EOF"


class Write(Value):
    write: str
    text: str

    def tool(self) -> ToolCall:
        return "write_file", {"path": self.write, "content": self.text}

    def shell(self) -> str:
        return f"cat <<'EOF' > {self.write}\n{self.text}EOF"


Action = Run | Read | Edit | Append | Write


def apply(action: Action, files: dict[str, str]) -> None:
    match action:
        case Edit(edit=path):
            files[path] = files[path].replace(action.old, action.new)
        case Append(append=path):
            files[path] += action.text
        case Write(write=path):
            files[path] = action.text
        case Run() | Read():
            pass
