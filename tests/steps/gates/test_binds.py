"""gates.allow-ro-binds and gates.allow-rw-binds."""

import pytest

from tests.support import specs
from tests.support.findings import everything
from tests.support.stand_in_host import Mounted

RO = ("rbind", "ro")


@pytest.fixture
def policy(tmp_path):
    for name in ("ro/deep", "rw", "rw2", "secret"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "rw" / "link").symlink_to("../secret")
    return f'[gates]\nallow-ro-binds = "{tmp_path}/ro"\nallow-rw-binds = "{tmp_path}/r[w]"'


@pytest.mark.parametrize(
    ("source", "options", "is_allowed"),
    [
        ("ro/deep", RO, True),
        ("ro/deep", (), False),
        ("ro/deep", (*RO, "rw"), False),
        ("rw", RO, True),
        ("rw", (), True),
        ("rw2", RO, False),
        ("rw/link", RO, False),
        ("rw/../secret", RO, False),
        (".", RO, False),
    ],
)
@pytest.mark.parametrize("is_relative", [False, True])
def test_sources_are_resolved(judge, policy, tmp_path, source, options, is_allowed, is_relative):
    spec = specs.with_bind(
        specs.plain(), source if is_relative else tmp_path / source, "/m", *options
    )
    assert everything(judge(spec, policy)) == ([] if is_allowed else ["gates.bind"])


@pytest.mark.parametrize("name", ["plain-container", "plain-sandbox"])
def test_a_pods_own_files_need_no_entry_and_another_pods_do(judge, name):
    spec, policy = specs.pod(name), "gates.allow-ro-binds = []"
    assert everything(judge(spec, policy)) == []
    spec["annotations"][specs.CRI + "sandbox-id"] = "sandboxes"
    assert set(everything(judge(spec, policy))) == {"gates.bind"}


@pytest.mark.parametrize(
    ("below", "options", "is_allowed"),
    [("rw", RO, False), ("ro", RO, True), ("rw", (*RO, "rro"), True), ("rw", ("bind", "ro"), True)],
)
def test_ro_must_cover_the_mounts_below(judge, policy, tmp_path, below, options, is_allowed):
    spec = specs.with_bind(specs.plain(), tmp_path / "ro", "/m", *options)
    mounts = [Mounted(tmp_path / "ro/a b", options=below)]
    messages = [found.message for found in judge(spec, policy, mounts=mounts).found.violations]
    assert ["ro/a b writable" in message for message in messages] == ([] if is_allowed else [True])


@pytest.mark.parametrize(
    ("origin", "findings"),
    [("/etc", ["gates.bind"]), ("/etc{}/volumes/v", ["gates.bind"]), ("{}/volumes/v/a", [])],
)
def test_a_sub_path_is_judged_by_where_it_came_from(judge, origin, findings):
    spec = specs.pod()
    own = specs.pods_directory(spec)
    specs.with_bind(spec, f"{own}/volume-subpaths/v/main/0", "/m")
    mounts = [Mounted(spec["mounts"][-1]["source"], root=origin.format(own), filesystem="8:1")]
    assert everything(judge(spec, "gates.allow-rw-binds = []", mounts=mounts)) == findings


LINKED = {
    "files": {"/usr/lib/os-release": "", "/usr/lib/modules/6/a": "", "/data/a": ""},
    "links": {"/etc/os-release": "../usr/lib/os-release", "/lib": "usr/lib", "/srv/a": "/data"},
}


@pytest.mark.parametrize(
    ("entry", "source", "is_allowed"),
    [
        ("/etc/os-release", "/etc/os-release", True),
        ("/etc/os-release", "/usr/lib/os-release", True),  # as containerd passes it on
        ("/lib/modules", "/usr/lib/modules/6", True),
        ("/lib/modules", "/usr/lib", False),
        ("/etc", "/etc/os-release", False),
        ("/srv/a", "/srv/a", False),  # a tenant may have made this link
    ],
)
def test_an_entry_leads_through_only_the_systems_links(judge, entry, source, is_allowed):
    spec = specs.with_bind(specs.plain(), source, "/m", *RO)
    decision = judge(spec, f'gates.allow-ro-binds = "{entry}"', **LINKED)
    assert everything(decision) == ([] if is_allowed else ["gates.bind"])


@pytest.mark.parametrize(
    ("policy", "source", "entry"),
    [
        ("gates.allow-rw-binds = []", "/lib/modules", "/lib/modules"),
        ("gates.allow-rw-binds = []", "/srv/a", "/data"),
        ("", "/lib/modules", "/lib/modules:rw"),
    ],
)
def test_a_remedy_keeps_only_the_systems_links(judge, policy, source, entry):
    spec = specs.with_bind(specs.plain(), source, "/m")
    assert [one.remedy.value for one in judge(spec, policy, **LINKED).found.violations] == [[entry]]
