"""Links on the way to a mount that is admitted only because it is read-only or masked."""

import pytest

from tests.support import specs
from tests.support.findings import ids
from tests.support.stand_in_host import Mounted

RO = ("rbind", "ro")
LINKS = {
    "var/run": "../run",
    "self": "/real/fs",
    "real/fs": "/real",
    "covered": "/v/link",
    "v/link": "/elsewhere",
    "dev/link": "/self",
    "../volume/link": "/self",
    "loop": "loop",
}
GUARDS = {
    "sysfs": ("/sys", RO, ""),
    "list": ("/usr", RO, 'gates.allow-ro-binds = "/usr"\ngates.allow-rw-binds = "VOLUME"'),
    "mask": ("/srv", ("rbind",), ""),
}


@pytest.fixture(autouse=True)
def links(rootfs):
    for path, target in LINKS.items():
        (rootfs / path).parent.mkdir(exist_ok=True)
        (rootfs / path).symlink_to(target)


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize(
    ("targets", "is_refused"),
    [
        ("[/host/sys]", False),
        ("[/var/run/sys]", False),
        ("/var/run/a /host [/host/a/b/c]", False),
        ("[/covered]", False),
        ("[/dev/link]", False),  # the image's /dev is covered by then
        ("[/loop]", False),
        ("[/self]", True),
        ("[/covered] /v", True),
        ("/a [/a/link]", True),
        ("/var/run/a [/run/a/link]", True),
        ("[/var/run/../m]", True),
    ],
)
def test_only_a_link_that_gets_covered_refuses(judge, tmp_path, guard, targets, is_refused):
    """The guarded mount is in brackets, and the others are of a volume."""
    (source, options, policy), spec = GUARDS[guard], specs.plain()
    spec["mounts"] = [mount for mount in spec["mounts"] if mount["destination"] != "/run"]
    for target in targets.split():
        if target.startswith("["):
            specs.with_bind(spec, source, target.strip("[]"), *options)
        else:
            specs.with_bind(spec, tmp_path / "volume", target)
    policy = policy.replace("VOLUME", f"{tmp_path}/volume")
    decision = judge(spec, policy, mounts=[Mounted("/srv/pts", "devpts")])
    assert ids(decision.found.violations) == ["gates.destination"] * is_refused


def test_a_mount_that_the_filter_removes_covers_nothing(judge):
    spec = specs.with_bind(
        specs.with_bind(specs.plain(), "/dev/pts", "/real"), "/sys", "/real/fs", *RO
    )
    assert ids(judge(spec).found.violations) == ["gates.destination"]


def test_an_unguarded_mount_is_not_looked_at(judge):
    assert judge(specs.with_bind(specs.plain(), "/usr", "/self", *RO)).found.violations == []
