"""Kills, races, damaged state and oversized input."""

import fcntl
import json
import os
import resource
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from ociwrap.base.lean import digest
from tests.support import cdi_files, specs
from tests.support.effort import FACTOR
from tests.support.programs import OCIWRAP, PROJECT, compile_c
from tests.support.wrapper import recorded, refusal

pytestmark = pytest.mark.slow

TZ = 'defaults.env.TZ = "UTC"'


def test_a_kill_at_any_system_call_leaves_a_whole_config_and_admits_nothing_unjudged(wrapper):
    killer = compile_c(
        (PROJECT / "tests/support/kill_at.c").read_text(), wrapper.directory / "kill_at"
    )
    old, new = specs.plain(), specs.with_env(specs.plain(), "TZ=UTC")
    wrapper.set_policy(TZ)

    def create_killed_at(number):
        for directory in (wrapper.bundle, wrapper.state / "containers"):
            shutil.rmtree(directory)
        wrapper.set_spec(old)
        if wrapper.server:  # or the call might go cold, and make other system calls
            wrapper.server.workers()
        wrapper.program = killer
        result = wrapper(number, OCIWRAP, "create", "--bundle", wrapper.bundle, "c1")
        wrapper.program = OCIWRAP
        return result

    recorded(wrapper.create())
    total, seen = int(create_killed_at(0).stderr.split()[-1]), set()
    # Backwards, until it comes before anything has been written. A longer run goes to the start.
    for number in range(total, 0, -1):
        has_run = "argv" in create_killed_at(number).stdout
        assert wrapper.spec in ([new] if has_run else [old, new])
        seen.add(wrapper.spec == new)
        has_written = (wrapper.state / "containers").exists()
        recorded(wrapper("create", "--bundle", wrapper.bundle, "c1"))
        assert wrapper.spec == new
        if not has_written and True in seen and FACTOR == 1:
            break
    assert seen == {True, False}


def test_parallel_creates_each_see_one_whole_policy(wrapper):
    def replace_policy(generation):
        text = f'runtime = "{wrapper.runtime}"\nforce.env.FIRST = {generation}\n' + "#\n" * 3000
        wrapper.policy.with_suffix(".new").write_text(f"{text}force.env.LAST = {generation}")
        wrapper.policy.with_suffix(".new").replace(wrapper.policy)

    def keep_replacing():
        generation = 0
        while not is_done.wait(0.1):
            replace_policy(generation := generation + 1)

    def create(number):
        bundle = specs.write_bundle(wrapper.directory / f"b{number}", specs.plain())
        recorded(wrapper.as_containerd("create", "--bundle", bundle, f"c{number}", timeout=300))
        first, last = json.loads((bundle / "config.json").read_text())["process"]["env"][-2:]
        assert first.removeprefix("FIRST=") == last.removeprefix("LAST=")
        return first

    is_done = threading.Event()
    replace_policy(0)
    with ThreadPoolExecutor(201 if FACTOR > 1 else 25) as pool:
        replacing = pool.submit(keep_replacing)
        try:
            generations = set(pool.map(create, range(200)))
        finally:
            is_done.set()
    replacing.result()
    assert len(generations) > 1 and len(wrapper.audit_records) == 200
    replace_policy(1 << 20)
    assert create(200) == f"FIRST={1 << 20}"


def give_away(path):
    if os.geteuid() != 0:
        pytest.skip("only root can give a file away")
    os.chown(path, 1234, 1234)


DAMAGE = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "one byte": lambda path: path.write_bytes(path.read_bytes().replace(b"forged", b"forgeD")),
    "writable": lambda path: path.chmod(0o666),
    "foreign": give_away,
    "a FIFO": lambda path: (path.unlink(), os.mkfifo(path)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_cache_that_is_not_sound_is_not_believed(wrapper, damage):
    def variable():
        recorded(wrapper.create())
        return wrapper.spec["process"]["env"][-1]

    wrapper.set_policy('force.env.A = "honest"')
    variable()
    [path] = wrapper.state.glob("policies/*.cache")
    body = path.read_bytes().partition(b"\n")[2].replace(b"honest", b"forged")
    path.write_bytes(digest(body).encode() + b"\n" + body)
    assert variable() == "A=forged"  # the control: a sound one is
    DAMAGE[damage](path)
    assert variable() == "A=honest"


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (200 << 20, 200 << 20))


def huge(path):
    path.write_text(f'{{"kind": "{cdi_files.KIND}"')
    os.truncate(path, 4 << 30)


def deep(path):
    start = {"toml": "a = ", "yaml": f"kind: {cdi_files.KIND}\na: "}.get(path.suffix[1:], '{"a": ')
    path.write_text(start + "[" * 1_000_000)


@pytest.mark.parametrize(
    ("make", "cause"),
    [(huge, "larger than the limit of"), (deep, "nest"), (os.mkfifo, "not a regular file")],
)
@pytest.mark.parametrize(
    "name", ["bundle/config.json", "policy.toml", "cdi/a.yaml", "seccomp.json"]
)
def test_past_a_limit_the_refusal_is_clear_under_a_memory_cap(wrapper, name, make, cause):
    lines = {
        "cdi/a.yaml": f'cdi.spec-dirs = "{wrapper.directory}/cdi"\n'
        f'devices.add = "{cdi_files.KIND}=a"',
        "seccomp.json": f'force.seccomp = "{wrapper.directory}/seccomp.json"',
    }
    wrapper.set_policy(lines.get(name, ""))
    path = wrapper.directory / name
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    make(path)
    line = refusal(wrapper.create(preexec_fn=cap_memory))
    assert str(path) in line and cause in line


def test_running_out_of_memory_is_named_with_the_bundle(wrapper):
    wrapper.config.write_text(json.dumps(specs.plain() | {"future": [{}] * 3_900_000}))
    line = refusal(wrapper.create(preexec_fn=cap_memory))
    assert f"ran out of memory while judging this create of {wrapper.bundle}; raise" in line
    assert wrapper.audit_records[0]["error"] == line
    check = wrapper("spec", "--check", wrapper.bundle, preexec_fn=cap_memory)
    assert (check.returncode, check.stderr) == (2, "") and "ran out of memory" in check.stdout


def test_calls_that_share_a_bundle_never_lose_its_original(wrapper):
    given = wrapper.config.read_bytes()
    for number in range(3):
        (wrapper.directory / f"{number}.toml").write_text(
            f'runtime = "{wrapper.runtime}"\nforce.env.A = {number}'
        )

    def run(number):
        policy = wrapper.directory / f"{number % 3}.toml"
        recorded(wrapper("--policy", policy, "run", "--bundle", wrapper.bundle, f"c{number}"))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(run, range(96)))
    assert len(os.listdir(wrapper.bundle)) == 2
    recorded(wrapper.create())
    assert wrapper.config.read_bytes() == given


def test_a_wait_for_a_lock_ends_with_a_message(wrapper):
    wrapper.set_policy(TZ)
    fcntl.flock(fd := os.open(wrapper.bundle, os.O_RDONLY), fcntl.LOCK_EX)
    try:
        line = refusal(wrapper.create())
    finally:
        os.close(fd)
    assert line.startswith(f"waited 10 s for another call that is changing {wrapper.config};")


def test_a_python_with_no_room_to_start_is_not_blamed_on_the_installation(wrapper):
    for size in (6 << 20, 10_000 << 10):
        limit = partial(resource.setrlimit, resource.RLIMIT_AS, (size, size))
        assert "raise the memory limit" in refusal(wrapper.create(preexec_fn=limit))
