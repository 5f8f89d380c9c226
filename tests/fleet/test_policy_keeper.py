"""Which policy reaches a node. The installed program checks it, as the node's own would."""

import itertools

import pytest

from ociwrap.base.errors import Failure
from ociwrap.fleet import options, policy_keeper
from ociwrap.fleet.options import Options
from ociwrap.fleet.policy_keeper import PolicyKeeper
from ociwrap.fleet.status import Lapse
from ociwrap.fleet.store import Revision, Store
from tests.support import specs
from tests.support.programs import OCIWRAP

PROFILE = '{"defaultAction": "SCMP_ACT_ALLOW"}'
RULE = '[[rule]]\nname = "let the runtime team debug"\nmatch.pod = "a"\n'


class Node:
    def __init__(self, directory, runtime):
        self.directory, self.etc, self.runtime = directory, directory / "etc", runtime
        self.store = Store(str(directory / "state.json"))
        self.numbers = itertools.count()
        self.start()

    def start(self, **given):
        prefix = str(OCIWRAP.parent.parent)
        self.keeper = PolicyKeeper(Options("ociwrap", prefix, **given), self.store)

    def offer(self, text, veto=lambda *_: None, **files):
        """Change the ConfigMap as the kubelet does. Return why it was rejected, if it was."""
        text = text if "runtime =" in text else f'runtime = "{self.runtime}"\n{text}'
        (version := self.directory / f"..{next(self.numbers)}").mkdir()
        for name, data in {"policy.toml": text.replace("ETC", str(self.etc)), **files}.items():
            (version / name).write_text(data)
        (self.directory / "..data").unlink(missing_ok=True)
        (self.directory / "..data").symlink_to(version.name)
        self.keeper.follow("", veto)
        return self.keeper.rejection.text

    @property
    def files(self):
        found = (path for path in self.etc.rglob("*") if path.is_file())
        return {str(path.relative_to(self.etc)): path.read_text() for path in found}


@pytest.fixture
def node(tmp_path, monkeypatch, recorder):
    monkeypatch.setattr(policy_keeper, "MOUNTED_POLICY", str(tmp_path))
    monkeypatch.setattr(options, "CONFIG_DIRECTORY", str(tmp_path / "etc"))
    return Node(tmp_path, recorder)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mode = enforce", "etc/policy.toml:2: not valid TOML"),
        ('runtime = "/no/runtime"', "the runtime /no/runtime is missing"),
        ('defaults.seccomp = "/no/profile"', "/no/profile"),
        ('mode = "audit"\nforce.seccomp = "ETC/files/profile"', "etc/files/profile"),
        (RULE + 'force.seccomp = "/no/profile"', "/no/profile"),
        ('force.mounts = "/no/source:/a"', "mounts /no/source, which this host lacks"),
        (RULE + 'defaults.mounts = "ETC/files/ca.crt:/a"', "etc/files/ca.crt"),
        ('force.hooks = [{ stage = "poststop", path = "/no/hook" }]', "/no/hook"),
        ('devices.add = "/dev/no-device"', "/dev/no-device"),
        ('extends = "../etc/files/base.toml"', "give the whole path"),
    ],
)
def test_a_policy_that_would_fail_every_container_is_kept_from_the_node(node, text, cause):
    base = {"base.toml": "", "profile": PROFILE}
    assert node.offer("", **base) is None
    before = node.files
    assert cause in node.offer(text, **base | {"profile": "{"})
    assert node.files == before and node.keeper.facts("")["faults"] == []


@pytest.mark.parametrize(
    "text",
    [
        RULE + "gates.host-pid = true",
        RULE + 'force.mounts = "/on/other/nodes:/a"',
        'force.mounts = "/no/source:/a:optional"',
        'defaults.seccomp = "ETC/files/profile"',
        'extends = "ETC/files/base.toml"',
        'extends = "files/base.toml"',
    ],
)
def test_these_are_activated(node, text):
    assert node.offer(text, **{"profile": PROFILE, "base.toml": ""}) is None
    assert node.files.keys() == {"policy.toml", "files/profile", "files/base.toml"}
    assert node.keeper.facts("")["faults"] == []


def test_a_line_with_no_effect_keeps_out_a_new_policy_but_not_one_that_the_node_has(node):
    useless = 'gates.allow-capabilities = ["NET_BIND_SERVICE"]'
    node.offer("")
    assert "policy.toml:2: gates.allow-capabilities has no effect" in node.offer(useless)
    text = f'runtime = "{node.runtime}"\n{useless}'
    node.store.revision = Revision({"policy.toml": text.encode()}, False, 3)
    node.start(default=True)
    assert node.offer(useless) is None and node.store.revision.is_default
    assert node.keeper.facts("")["faults"] == []


class WaitingProgram:
    """A stand-in for the keeper of the program, with the installed one as its candidate."""

    candidate = str(OCIWRAP)

    def switch(self):
        self.candidate = None


def test_a_new_program_is_tried_even_with_the_same_policy(node):
    node.offer("")
    program, tried = WaitingProgram(), []

    def veto(path, revision, candidate):
        tried.append(candidate)
        raise Failure("vetoed")

    node.keeper.follow("", veto, program)
    assert node.keeper.rejection.text == "the new release is not activated: vetoed"
    assert tried == [program.candidate] == [str(OCIWRAP)]
    node.start()
    node.keeper.follow("", lambda *_: None, program)
    assert (program.candidate, node.keeper.rejection.text) == (None, None)


def test_every_audit_log_is_followed(node):
    node.offer(RULE + 'audit.file = "/var/log/other"')
    assert node.keeper.facts("")["logs"] == ["/var/log/ociwrap/audit.jsonl", "/var/log/other"]


def test_a_file_goes_with_its_revision_and_others_stay(node):
    node.offer("", a="1")
    (node.etc / "files/by-hand").write_text("2")
    node.offer("", b="3")
    assert node.files.keys() == {"policy.toml", "files/by-hand", "files/b"}


def test_with_no_good_policy_the_node_has_none(node):
    def veto(*_):
        raise Failure("vetoed")

    node.offer("", veto)
    with pytest.raises(Lapse, match="not activated: vetoed"):
        node.keeper.facts("")
    assert node.files == {}


def test_a_need_that_goes_away_is_noticed(node):
    (source := node.directory / "source").mkdir()
    node.offer(f'force.mounts = "{source}:/a"')
    assert node.keeper.facts("")["faults"] == []
    source.rmdir()
    assert "which this host lacks" in node.keeper.facts("")["faults"][0]


def test_under_the_chart_a_pod_takes_only_its_own_revision(node):
    node.offer("")
    before = node.files
    node.start(revision=node.store.revision.digest)
    text = f'runtime = "{node.runtime}"\ngates.min-uid = 1'
    release = {"helm-release": f"2 {Revision({'policy.toml': text.encode()}, False).digest}"}
    assert node.offer(text, **release) is None
    assert "edited by hand" in node.offer(text + "0", **release)
    assert node.files == before and node.keeper.has_own_revision
    node.start(revision="0" * 16)
    assert "does not hold this pod's revision" in node.offer(text, **release)
    assert not node.keeper.has_own_revision


@pytest.mark.parametrize("damage", ["chmod", "link", "text"])
def test_the_next_agent_restores_the_last_good_policy(node, damage):
    node.offer("", a="1")
    before, path = node.files, node.etc / "policy.toml"
    if damage == "chmod":
        path.chmod(0o666)
    elif damage == "link":
        path.symlink_to(path.rename(node.directory / "elsewhere"))
    else:
        path.write_text("")
    node.store = Store.load(str(node.directory))
    node.start()
    node.keeper.restore()
    assert node.files == before and path.lstat().st_mode == 0o100644


def test_a_stored_state_is_read(tmp_path):
    (tmp_path / "state.json").write_bytes((specs.DATA / "stored/agent-state-1.json").read_bytes())
    store = Store.load(str(tmp_path))
    assert store.revision == Revision({"policy.toml": b"version = 1\n", "a": b"\xff"}, True)
    assert (store.revision.number, store.restarts, store.hashes) == (7, 2, ["2ab03e32ee1dc61c"])


@pytest.mark.parametrize("text", ["", "[]", '{"version": 1}', '{"version": 2}', "\0" * 9])
def test_a_damaged_state_is_made_anew(tmp_path, text, capfd):
    (tmp_path / "state.json").write_text(text)
    assert Store.load(str(tmp_path)).revision is None and "made anew" in capfd.readouterr().err
