"""What is particular to `ociwrap serve`. tests/verbs runs each verb's own tests through it too."""

import fcntl
import json
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from tests.support import specs
from tests.support.programs import PROJECT, compile_c, copy_installation
from tests.support.server import serving, wait_until
from tests.support.wrapper import handed, recorded, refusal

TZ = 'defaults.env.TZ = "UTC"'


@pytest.fixture
def server(wrapper):
    wrapper.set_policy(TZ)
    with serving(wrapper) as server:
        yield server


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def is_served(wrapper, server, **options):
    """Create a container, which must be edited either way. A worker that answers exits."""
    before = server.workers()
    wrapper.set_spec(specs.plain())
    recorded(wrapper.create(**options))
    assert wrapper.spec["process"]["env"][-1] == "TZ=UTC"
    return server.workers() != before


def test_each_worker_answers_one_call_and_the_record_names_the_launcher(wrapper, server):
    for _ in range(5):
        first = server.workers()[0]
        pid = recorded(wrapper.create())["pid"][0]
        wait_until(lambda: has_ended(first))  # noqa: B023
        [record] = wrapper.state.glob("containers/*/c1")
        assert json.loads(record.read_text().splitlines()[2])["maker"].split()[0] == pid
    assert server.log.read_text() == ""


def test_the_callers_directory_input_and_policy_count(wrapper, server):
    (wrapper.directory / "other.toml").write_text(f'runtime = "{wrapper.runtime}"\nforce.env.A = 1')
    before = server.workers()
    recorded(wrapper("--policy", "other.toml", "create", "--bundle", "bundle", "c1"))
    assert wrapper.spec["process"]["env"][-1] == "A=1" and server.workers() != before
    before, text = server.workers(), specs.captured_path("containerd-exec-process").read_text()
    result = wrapper("exec", "--process", "/dev/stdin", "c1", input=text)
    assert handed(result, "--process")["env"][-1] == "A=1" and server.workers() != before


@pytest.mark.parametrize(
    ("difference", "prefix"),
    [
        ("mnt namespace", ["unshare", "--mount"]),
        ("uts namespace", ["unshare", "--uts"]),
        ("user", ["setpriv", "--bounding-set=-sys_boot", "--inh-caps=-all"]),
        ("user", ["setpriv", "--regid=7", "--clear-groups"]),
        ("resource limit", ["prlimit", "--as=4000000000"]),
    ],
)
def test_a_server_that_differs_is_not_used_and_says_why_once(wrapper, difference, prefix):
    wrapper.set_policy(TZ)
    with serving(wrapper, prefix=[shutil.which(prefix[0]), *prefix[1:]]) as server:
        assert not is_served(wrapper, server) and not is_served(wrapper, server)
        [line] = server.log.read_text().splitlines()
        assert line.endswith(f"since it has another {difference}")


def test_a_caller_with_another_descriptor_or_release_is_not_served(wrapper, server):
    with wrapper.policy.open() as file:
        extra = fcntl.fcntl(file, fcntl.F_DUPFD, 20)
        assert not is_served(wrapper, server, pass_fds=[extra])
        os.close(extra)
    assert is_served(wrapper, server)
    wrapper.program = copy_installation(wrapper.directory / "other")
    assert not is_served(wrapper, server)


def test_the_first_free_descriptor_counts_too_unless_it_is_a_socket(wrapper, server):
    def is_served_with(source):
        launcher, wrapper.program = wrapper.program, wrapper.directory / "with-3"
        wrapper.program.write_text(f'#!/bin/sh\nexec {launcher} "$@" 3<&0 </dev/null\n')
        wrapper.program.chmod(0o755)
        before = server.workers()
        command = wrapper.program, "create", "--bundle", wrapper.bundle, "c1"
        subprocess.run(command, env=wrapper.env, stdin=source, capture_output=True, check=True)
        wrapper.program = launcher
        return server.workers() != before

    with socket.socket(socket.AF_UNIX) as leaked, wrapper.policy.open() as file:
        assert is_served_with(leaked) and not is_served_with(file)
    assert server.log.read_text().endswith("since it has another open file\n")


def test_a_worker_whose_writer_has_died_starts_another(wrapper, server):
    [writer] = server.workers()[0].children()
    writer.kill()
    wait_until(lambda: has_ended(writer))
    assert is_served(wrapper, server) and len(wrapper.audit_records) == 1


def test_a_directory_that_another_user_could_fill_is_not_used(wrapper, server):
    server.directory.chmod(0o777)
    assert not is_served(wrapper, server)


def test_a_socket_that_is_not_roots_is_told_nothing(wrapper):
    if os.geteuid() != 0:
        pytest.skip("only root is served")
    script = """if True:
        import os, socket
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        listener.bind("0"), os.setuid(1234), listener.listen(), print(flush=True)
        connection = listener.accept()[0]
        connection.send(b"y"), print(connection.recv(99))
    """
    (wrapper.state / "serve").mkdir(0o700, parents=True)
    options = {"cwd": wrapper.state / "serve", "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **options) as impostor:
        impostor.stdout.readline()
        recorded(wrapper.create())
        assert b"OCIWRAP" not in impostor.stdout.read()


def test_a_stopped_or_dead_server_delays_no_call_for_long(wrapper, server):
    workers = server.workers()
    for process in (server.process, *workers):
        process.suspend()
    for _ in range(4):
        recorded(wrapper.create())
    server.process.kill()
    for worker in workers:
        worker.resume()
    wait_until(lambda: all(map(has_ended, workers)))
    recorded(wrapper.create())
    assert len(wrapper.audit_records) == 5


def test_stuck_calls_block_no_other_and_their_workers_end_with_them(wrapper, server):
    recorded(wrapper.create())
    command = wrapper.program, "--root", wrapper.root, "exec", "--process", "/dev/stdin", "c1"
    stuck = []
    for _ in range(3):
        before = server.workers()
        stuck.append((subprocess.Popen(command, env=wrapper.env, stdin=subprocess.PIPE), before[0]))
        wait_until(lambda: server.workers() != before)  # noqa: B023
    assert is_served(wrapper, server) and not any(has_ended(worker) for _, worker in stuck)
    for call, worker in stuck:
        call.kill()
        wait_until(lambda: has_ended(worker))  # noqa: B023
        call.communicate()


def test_many_calls_at_once(wrapper, server):
    def create(number):
        bundle = specs.write_bundle(wrapper.directory / f"b{number}", specs.plain())
        recorded(wrapper.as_containerd("create", "--bundle", bundle, f"c{number}"))

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(create, range(60)))
    assert sorted(line["id"] for line in wrapper.audit_records) == sorted(
        f"c{n}" for n in range(60)
    )


def test_it_follows_an_upgrade_and_an_emptied_state_directory(wrapper):
    wrapper.set_policy(TZ)
    wrapper.program = copy_installation(wrapper.directory / "prefix")

    def upgrade():
        os.replace(shutil.copy(wrapper.program, f"{wrapper.program}.new"), wrapper.program)

    with serving(wrapper) as server:
        for change in (upgrade, lambda: shutil.rmtree(wrapper.state)):
            workers = server.workers()
            change()
            wait_until(lambda: all(map(has_ended, workers)))  # noqa: B023
            assert is_served(wrapper, server)


def test_a_second_server_waits_for_the_first(wrapper, server):
    command = wrapper.program, "serve"
    with subprocess.Popen(command, env=wrapper.env, stderr=subprocess.PIPE, text=True) as second:
        assert "takes over when that ends" in second.stderr.readline()
        assert is_served(wrapper, server)
        server.process.kill()
        wait_until(lambda: len(psutil.Process(second.pid).children()) == 4)
        second.kill()


def test_it_names_its_program_when_that_has_gone(wrapper):
    wrapper.program = copy_installation(wrapper.directory / "prefix")
    with serving(wrapper) as server:
        wrapper.program.unlink()
        wait_until(lambda: has_ended(server.process))
    assert f"cannot start {wrapper.program} again: No such file" in server.log.read_text()


@pytest.mark.skipif(os.geteuid() != 0, reason="a user's state directory is not the unit's")
def test_the_unit_keeps_another_state_directory(wrapper):
    wrapper.env["OCIWRAP_STATE_DIR"] = '/run/a "5%"'
    unit = wrapper("serve", "--print-unit").stdout
    assert '\nEnvironment="OCIWRAP_STATE_DIR=/run/a \\"5%%\\""\nRestart=' in unit


def test_a_bad_number_of_workers(wrapper):
    assert "give a number from 1" in refusal(wrapper("serve", "--workers=0"), 2)


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["create", "exec", "refused"])
def test_a_worker_killed_at_any_system_call_changes_no_decision(wrapper, server, verb):
    source = (PROJECT / "tests/support/kill_at.c").read_text()
    killer = compile_c(source, wrapper.directory / "kill_at")
    process = specs.captured_path("containerd-exec-process")
    recorded(wrapper.create())

    def call():
        if verb == "exec":
            shutil.rmtree(next(wrapper.state.glob("containers/*.admitted"), "/absent"), True)
            result = wrapper.as_containerd("exec", "--process", process, "c1")
            assert handed(result, "--process")["env"][-1] == "TZ=UTC"
        elif verb == "create":
            wrapper.set_spec(specs.plain())
            recorded(wrapper.create())
            assert wrapper.spec == specs.with_env(specs.plain(), "TZ=UTC")
        else:
            wrapper.set_spec(specs.without_namespace(specs.plain(), "pid"))
            assert "[gates.host-pid]" in refusal(wrapper.create())

    def killed_at(number):
        command = killer, str(number), "-p", str(server.workers()[0].pid)
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as tracer:
            tracer.stdout.readline()
            for _ in range(30):  # on a busy machine a call may pass a slow worker over
                call()
                with suppress(subprocess.TimeoutExpired):
                    return int(tracer.communicate(timeout=2)[1].split()[-1])
            tracer.kill()
        pytest.fail("no call reached the worker that was watched")

    total = killed_at(0)
    assert total > 20
    for number in range(1, total + 1):
        killed_at(number)
