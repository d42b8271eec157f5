"""Another install of nightcrew, whose code a test may change."""

import subprocess

from nightcrew.service.deploys.build import copy_install


class Install:
    def __init__(self, folder, cli):
        self.python, self._code, self._crew = copy_install(folder), folder / "code", cli

    def __call__(self, *args, code=0):
        command = [self.python, "-P", "-m", "nightcrew", *map(str, args)]
        done = subprocess.run(command, env=self._crew.env, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def append(self, name, line):
        with (self._code / name).open("a") as file:
            file.write(f"\n{line}\n")

    def replace(self, name, old, new):
        text = (self._code / name).read_text()
        assert old in text
        (self._code / name).write_text(text.replace(old, new))
