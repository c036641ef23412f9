import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from upland.service import lifecycle
from upland.service.folder import Folder

CHECKOUT = Path(__file__).parents[2]


class Service:
    """A service started by the real command, from the checkout."""

    def __init__(self, path, flags, python=sys.executable, cwd=CHECKOUT):
        self.folder, self.flags, self.python, self.cwd = Folder.at(path), flags, python, cwd

    def upland(self, *arguments):
        command = [self.python, "-m", "upland", *map(str, arguments)]
        done = subprocess.run(command, cwd=self.cwd, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def up(self):
        self.printed = json.loads(
            self.upland("up", "--dir", self.folder.path, "--json", *self.flags)
        )
        self.url = self.printed["model"]
        return self

    def shell(self, line):
        """Run a line as a user would after `. DIR/env`."""
        path = f"{Path(self.python).parent}{os.pathsep}{os.environ['PATH']}"
        command = ["sh", "-c", f". '{self.printed['env']}' && {line}"]
        done = subprocess.run(
            command,
            cwd=self.cwd,
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
            timeout=400,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture(scope="module")
def services(tmp_path_factory, tiny_backbone):
    """Makes services, and takes them down after the module's last test."""
    made = []

    def make(*flags, **where):
        tiny = ["--backbone", tiny_backbone, "--size", 32, "--option", "width=256"]
        made.append(
            Service(tmp_path_factory.mktemp("service") / "a folder", [*tiny, *flags], **where)
        )
        return made[-1]

    yield make
    for service in reversed(made):
        lifecycle.down(service.folder)
