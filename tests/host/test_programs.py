"""Starting another program."""

import os
import re
import signal
import subprocess
import threading

import pytest

from ociwrap.host import programs
from tests.support.programs import PROJECT


def test_no_python_runs_between_fork_and_exec():
    sources = (path for top in ("shim", "hooks") for path in (PROJECT / top).rglob("*.py"))
    assert [path for path in sources if re.search(r"preexec_fn\s*=", path.read_text())] == []


def test_a_program_gets_its_environment_and_nothing_of_the_starters():
    env = {b"PATH": os.defpath.encode(), b"ODD": b"a\nb"}
    assert programs.run(["env"], 30, env).stdout == f"PATH={os.defpath}\nODD=a\nb\n"
    for command in (["grep", "^Sig[IB]", "/proc/self/status"], ["ls", "/proc/self/fd"]):
        plain = subprocess.run(command, capture_output=True, text=True)
        assert programs.run(command, 30).stdout == plain.stdout


def test_a_program_that_does_not_start_is_told_from_one_that_fails():
    with pytest.raises(ChildProcessError, match=r"^No such file or directory$"):
        programs.run(["/no/program"], 30)
    with pytest.raises(programs.NotEntered, match="Invalid argument"):
        programs.run(["true"], 30, namespaces=[os.devnull])
    assert programs.run(["sh", "-c", "exit 127"], 30).returncode == 127


def test_a_program_ends_with_the_thread_that_started_it():
    children = []

    def start():
        children.append(programs.start(["sh", "-c", "echo; exec sleep 60"], stdout=subprocess.PIPE))
        children[0].stdout.readline()

    thread = threading.Thread(target=start)
    thread.start()
    thread.join()
    with children[0] as child:
        assert child.wait() == -signal.SIGKILL
