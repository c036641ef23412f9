import os
import subprocess
import sys
import time

import pytest

from tests.making import eventually
from upland.service import processes
from upland.service.folder import Folder
from upland.service.programs import Program


@pytest.fixture
def folder(tmp_path):
    (folder := Folder.at(tmp_path)).prepare()
    yield folder
    processes.end(folder)
    folder.sockets.rmdir()


def test_the_children_of_a_killed_program_are_found_in_any_session(folder):
    grandchild = "import subprocess; subprocess.run(['sleep', '600'], start_new_session=True)"
    script = f'env -i {sys.executable} -c "{grandchild}" & wait'
    shell = processes.start(folder, "shell", Program(["sh", "-c", script], os.environ))
    eventually(lambda: len(processes.running(folder, "shell")) == 3)
    shell.kill()
    shell.wait()
    left = processes.running(folder)
    processes.end(folder, "shell")
    assert len(left) == 2
    eventually(lambda: not any(p.is_running() and p.status() != "zombie" for p in left))


def test_a_stranger_that_has_got_a_recorded_id_is_left_alone(folder):
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as stranger:
        folder.write(f"sessions/redis.{stranger.pid}", str(time.time() - 3600))
        found = processes.running(folder)
        stranger.kill()
    assert found == []
