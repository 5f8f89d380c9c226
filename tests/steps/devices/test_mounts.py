"""Mounts that lead to devices."""

import pytest

from tests.support import specs
from tests.support.findings import everything, ids, where
from tests.support.specs import destinations, node_paths, rule, rules, with_bind
from tests.support.stand_in_host import Mounted

FUSE = 'devices.allow-bind = "/dev/fuse"'


def test_a_bind_of_a_node_is_stripped_or_refused(judge):
    spec = with_bind(specs.pod(), "/dev/fuse", "/data")
    found = [("devices.bind", f"mounts[{len(spec['mounts']) - 1}]")]
    stripped = judge(spec)
    assert (where(stripped.found.edits), stripped.spec) == (found, specs.pod())
    assert where(judge(spec, 'devices.on-violation = "refuse"').found.violations) == found


@pytest.mark.parametrize("source", ["{bundle}/link", "link", "absent/../link", "/dev/net/../fuse"])
def test_a_bind_is_followed_to_its_node(judge, tmp_path, source):
    (tmp_path / "link").symlink_to("/dev/fuse")
    spec = with_bind(specs.plain(), source.format(bundle=tmp_path), "/data")
    assert ids(judge(spec).found.edits) == ["devices.bind"]


def test_the_options_make_a_bind_whatever_the_type(judge):
    spec = with_bind(specs.plain(), "/dev/fuse", "/data", "bind")
    spec["mounts"][-1]["type"] = "tmpfs"
    assert ids(judge(spec).found.edits) == ["devices.bind"]


def test_a_bind_of_a_default_device_or_a_file_is_left(judge, tmp_path):
    spec = with_bind(with_bind(specs.pod(), "/dev/null", "/masked"), tmp_path / "a", "/data")
    assert everything(judge(spec)) == []


def test_allow_bind_adds_the_rule_only_where_there_is_a_bind(judge):
    decision = judge(with_bind(specs.pod(), "/dev/fuse", "/dev/fuse"), FUSE)
    assert rules(decision.spec)[1:] == [rule("c", 10, 229)]
    assert "/dev/fuse" in destinations(decision.spec)
    assert everything(judge(specs.pod(), FUSE)) == []


def test_allow_bind_swaps_a_root_only_node_for_one_that_the_user_can_open(judge):
    spec = with_bind(specs.pod(), "/dev/fuse", "/dev/fuse")
    spec["process"]["user"]["uid"] = 1000
    rewritten = judge(spec, FUSE).spec
    assert "/dev/fuse" not in destinations(rewritten) and node_paths(rewritten) == ["/dev/fuse"]


def test_a_bind_that_no_rule_opens_is_flagged(judge):
    decision = judge(
        with_bind(specs.pod(), "/dev/fuse", "/dev/fuse"), 'devices.allow = "/dev/fuse"'
    )
    assert everything(decision) == ["devices.bind-unusable"]


@pytest.mark.parametrize("source", ["/dev", "/dev/pts", "/dev/net"])
def test_a_directory_with_devices_that_no_rule_can_deny_is_stripped(judge, source):
    assert judge(with_bind(specs.pod(), source, "/host")).spec == specs.pod()


def test_a_directory_that_the_cgroup_guards_is_kept_with_a_warning(judge):
    decision = judge(with_bind(specs.pod(), "/dev/dri", "/dev/dri"))
    assert (decision.found.edits, ids(decision.found.warnings)) == ([], ["devices.bind-directory"])


def test_stripping_the_hosts_dev_restores_the_containers_own(judge):
    spec = specs.pod()
    spec["mounts"] = [m for m in spec["mounts"] if not m["destination"].startswith("/dev")]
    rewritten = judge(with_bind(spec, "/dev", "/dev")).spec
    assert destinations(rewritten)[-4:] == ["/dev", "/dev/pts", "/dev/shm", "/dev/mqueue"]
    assert specs.mount_at(rewritten, "/dev")["type"] == "tmpfs"


def test_the_hosts_root_is_kept_with_its_terminals_masked(judge):
    spec = with_bind(specs.pod(), "/", "/host", "rbind", "rprivate", "ro")
    decision = judge(spec, 'gates.allow-system-binds = "/:ro"')
    assert everything(decision) == [
        "gates.read-only-bind",
        "devices.mask",
        "devices.bind-directory",
    ]
    assert "/host/dev/pts" in decision.spec["linux"]["maskedPaths"]


def test_no_mask_is_laid_where_it_would_spread_to_the_host(judge):
    assert judge(with_bind(specs.pod(), "/", "/host", "rbind", "rshared", "ro")).spec == specs.pod()


@pytest.mark.parametrize(("kind", "source"), [("devtmpfs", "none"), ("ext4", "/dev/vdq")])
def test_a_filesystem_that_leads_to_devices_is_stripped(judge, kind, source):
    spec = specs.plain()
    spec["mounts"].append({"destination": "/mnt", "type": kind, "source": source})
    decision = judge(spec)
    assert (ids(decision.found.edits), decision.spec) == (["devices.mount"], specs.plain())


@pytest.fixture
def jail(tmp_path):
    """As `mount --rbind /dev srv/jail/dev` leaves it."""
    (dev := tmp_path / "srv/jail/dev").mkdir(parents=True)
    return [Mounted(dev, "devtmpfs"), Mounted(dev / "pts", "devpts")]


def masks_of(decision):
    return [path for path in decision.spec["linux"]["maskedPaths"] if path.startswith("/m")]


def test_devices_that_are_mounted_below_a_bind_are_masked(judge, tmp_path, jail):
    spec = with_bind(specs.pod(), tmp_path / "srv", "/m")
    expected = ["/m/jail/dev/pts", "/m/jail/dev/console", "/m/jail/dev/net/tun"]
    assert masks_of(judge(spec, mounts=jail)) == expected
    assert masks_of(judge(spec, 'devices.allow = "c 10:200"', mounts=jail)) == expected[:2]
    assert (
        everything(judge(with_bind(specs.pod(), tmp_path / "srv", "/m", "bind"), mounts=jail)) == []
    )


@pytest.mark.parametrize(
    ("root", "masks"), [("/net", ["/m/a/tun"]), ("/console", ["/m/a"]), ("/dri", [])]
)
def test_a_part_of_dev_is_masked_only_where_it_needs_it(judge, tmp_path, root, masks):
    mounts = [Mounted(tmp_path / "a", "devtmpfs", root=root)]
    assert masks_of(judge(with_bind(specs.pod(), tmp_path, "/m"), mounts=mounts)) == masks


def test_a_mount_that_another_hides_exposes_nothing(judge, tmp_path, jail):
    spec = with_bind(specs.pod(), tmp_path / "srv", "/m")
    for cover in ("srv/jail", "srv", "."):
        assert everything(judge(spec, mounts=[*jail, Mounted(tmp_path / cover)])) == []


def test_terminals_are_known_by_their_filesystem_wherever_they_are(judge, tmp_path):
    decision = judge(with_bind(specs.pod(), tmp_path, "/m"), mounts=[Mounted(tmp_path, "devpts")])
    assert (ids(decision.found.edits), decision.spec) == (["devices.bind"], specs.pod())


def test_a_bind_is_removed_if_no_mask_can_name_its_devices(judge, tmp_path):
    mounts = [Mounted(tmp_path / "caf\udce9", "devpts")]
    assert judge(with_bind(specs.pod(), tmp_path, "/m"), mounts=mounts).spec == specs.pod()
